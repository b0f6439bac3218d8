//! Rules on operands that several ops share.

use crate::lower::Call;
use crate::ops::window_counts;
use crate::{DType, ReduceOp};
use tensorport_core::Op;
use tensorport_core::op::{Program, Step, Window};

/// Whether reducing axes of these sizes has a result. No numbers have no largest or smallest.
pub(super) fn has_result(op: ReduceOp, dtype: DType, reduced: &[usize]) -> bool {
    !(matches!(op, ReduceOp::Max | ReduceOp::Min) && dtype != DType::Bool && reduced.contains(&0))
}

/// Whether the call has what `program` reads, over `shape`, and takes what it gives.
pub(super) fn runs_program(call: &Call<'_>, program: &Program, shape: &[usize]) -> bool {
    let has = |&(step, dtype): &(Step, DType)| match step {
        Step::Input(at) => call.inputs.get(at).map(|it| it.dtype()) == Some(dtype),
        Step::Scalar(at) => call.scalars.get(at).is_some_and(|it| it.dtype() == dtype),
        Step::Index => {
            let fits =
                dtype == DType::I64 || u32::try_from(shape.iter().product::<usize>()).is_ok();
            fits && matches!(call.op, Op::Map(_))
        }
        _ => true,
    };
    // `arange` would wrap around.
    let overflows = matches!(
        program.steps(),
        [(Step::Index, _), (Step::Cast(_), DType::I32)]
    ) && shape.iter().product::<usize>() > 1 << 31;
    !overflows && program.dtype() == call.outputs[0].dtype && program.steps().iter().all(has)
}

/// Whether a convolution of `x` by `weight` has the shape `y`. Its transpose goes from `y` to `x`,
/// which may have some output padding.
pub(super) fn convolves(
    [x, weight, y]: [&[usize]; 3],
    windows: &[Window],
    groups: usize,
    transposed: bool,
) -> bool {
    let slides = |(axis, window): (usize, &Window)| {
        let (padded, step) = (x[axis].saturating_add(2 * window.padding), window.stride);
        let needed = (y[axis] - 1)
            .saturating_mul(step)
            .saturating_add(window.extent());
        let most_spare = if transposed {
            step.max(window.dilation)
        } else {
            step
        };
        weight[axis] == window.size && padded.checked_sub(needed).is_some_and(|it| it < most_spare)
    };
    are_images(&[x, weight, y], windows)
        && (groups > 0 && weight[0].is_multiple_of(groups))
        && [x[0], x[1], y[1]] == [y[0], weight[1].saturating_mul(groups), weight[0]]
        && (2..).zip(windows).all(slides)
}

/// Whether pooling `x` has the shape `y`, with or without `ceil_mode`.
pub(super) fn pools(x: &[usize], y: &[usize], windows: &[Window]) -> bool {
    let gives = |ceil_mode| window_counts(x, windows, ceil_mode).is_ok_and(|it| *it == y[2..]);
    are_images(&[x, y], windows) && x[..2] == y[..2] && (gives(false) || gives(true))
}

/// Whether each shape has a spatial axis for each window, none empty, and the windows are sane.
fn are_images(shapes: &[&[usize]], windows: &[Window]) -> bool {
    const MOST: usize = i32::MAX as usize;
    let is_sane = |it: &Window| {
        it.padding <= MOST
            && [it.size, it.stride, it.dilation]
                .iter()
                .all(|n| (1..=MOST).contains(n))
    };
    (1..=3).contains(&windows.len())
        && windows.iter().all(is_sane)
        && shapes
            .iter()
            .all(|shape| shape.len() == windows.len() + 2 && !shape[2..].contains(&0))
}
