//! Where a launch's operands lie.

use crate::memory::Ptr;
use smallvec::SmallVec;
use tensorport_core::{Buffer, Launch, Operand, Result};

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

/// The values that `values` ends with, preceded by as many `padding`s as make up `N`.
pub fn last<T: Copy, const N: usize>(values: &[T], padding: T) -> [T; N] {
    std::array::from_fn(|at| {
        (values.len() + at)
            .checked_sub(N)
            .map_or(padding, |at| values[at])
    })
}
