//! Carrying a view of an element-wise result back to that op's inputs.

use crate::lower::kernel_graph::Access;
use crate::{Layout, Result};
use tensorport_core::merge_axes;

/// Views of `inputs` that line up with `view` as they themselves line up with the dense `result`,
/// or `None` if no strides can express that.
pub(super) fn through_view(
    view: &Layout,
    result: &Layout,
    inputs: &[Access],
) -> Result<Option<Vec<Access>>> {
    let carried = |input: &Access| {
        let layout = match view.is_dense() && view.numel() == result.numel() {
            true => input.layout.reshape(view.shape())?,
            false => compose(view, result.clone(), input.layout.clone())?,
        };
        Ok(layout.map(|layout| Access {
            value: input.value,
            layout,
        }))
    };
    inputs.iter().map(carried).collect()
}

/// It works when each axis of `view` moves along one axis of `result`, and never off its end.
fn compose(view: &Layout, mut result: Layout, mut input: Layout) -> Result<Option<Layout>> {
    let rank = result.rank();
    merge_axes(&mut [&mut result, &mut input], 0..rank);
    let axes = || result.shape().iter().zip(result.strides());
    let start =
        Vec::from_iter(axes().map(|(&size, &step)| view.offset() as isize / step % size as isize));
    let (mut lowest, mut highest) = (start.clone(), start.clone());

    let mut strides = Vec::new();
    for (&size, &stride) in view.shape().iter().zip(view.strides()) {
        let along = result
            .strides()
            .iter()
            .position(|&step| size > 1 && step <= stride.abs());
        let Some(axis) = along else {
            strides.push(0);
            continue;
        };
        if stride % result.strides()[axis] != 0 {
            return Ok(None);
        }
        let pace = stride / result.strides()[axis];
        *(if pace < 0 {
            &mut lowest[axis]
        } else {
            &mut highest[axis]
        }) += pace * (size as isize - 1);
        strides.push(pace.saturating_mul(input.strides()[axis]));
    }
    if lowest.iter().any(|&at| at < 0)
        || highest
            .iter()
            .zip(result.shape())
            .any(|(&at, &size)| at >= size as isize)
    {
        return Ok(None);
    }
    let shift = start
        .iter()
        .zip(input.strides())
        .map(|(at, stride)| at * stride)
        .sum();
    Layout::new(
        view.shape(),
        &strides,
        input.offset().wrapping_add_signed(shift),
    )
    .map(Some)
}
