//! Where a launch's operands lie.

use crate::memory::Ptr;
use smallvec::SmallVec;
use tensorport_core::{Buffer, DType, Error, Launch, Operand, Result};

/// The first element of each operand: the inputs, and then the outputs.
#[inline]
pub fn operands(launch: &Launch<'_>) -> Result<SmallVec<[Ptr; 6]>> {
    let mut firsts = SmallVec::new();
    let buffers = launch.inputs().iter().chain(launch.outputs());
    for (buffer, operand) in buffers.zip(launch.request().operands()) {
        firsts.push(first_element(buffer, operand)?);
    }
    Ok(firsts)
}

#[inline]
pub fn first_element(buffer: &Buffer, operand: &Operand) -> Result<Ptr> {
    Ok(Ptr::start_of(buffer)?.skip(operand.layout.offset()))
}

/// The second input's indices in row-major order, or an error for the first outside `0..size`.
///
/// # Safety
/// That input is indices, written.
pub unsafe fn read_indices(
    launch: &Launch<'_>,
    op: &'static str,
    size: usize,
) -> Result<Vec<usize>> {
    let (request, start) = (launch.request(), Ptr::start_of(launch.inputs()[1])?);
    let read = |position: usize| {
        let at = start.skip(position);
        // SAFETY: the buffer holds this position, and indices have one of these three dtypes.
        let index: i64 = unsafe {
            match at.dtype {
                DType::I32 => at.cast::<i32>().read().into(),
                DType::U32 => at.cast::<u32>().read().into(),
                _ => at.cast::<i64>().read(),
            }
        };
        let checked = usize::try_from(index).ok().filter(|&index| index < size);
        checked.ok_or_else(|| Error::index_out_of_range(op, index, size))
    };
    request.inputs[1].layout.positions().map(read).collect()
}

/// The values that `values` ends with, preceded by as many `padding`s as make up `N`.
pub fn last<T: Copy, const N: usize>(values: &[T], padding: T) -> [T; N] {
    std::array::from_fn(|at| {
        (values.len() + at)
            .checked_sub(N)
            .map_or(padding, |at| values[at])
    })
}
