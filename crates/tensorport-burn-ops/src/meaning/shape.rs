//! Burn's slices, repeats and windows.

use std::ops::Range;
use tensorport_runtime::{Result, Tensor};

/// Every `step`th element of a range. A negative step starts from the range's end.
pub struct Stepped {
    /// Within the axis.
    pub range: Range<usize>,
    /// Never 0.
    pub step: isize,
}

impl Stepped {
    /// The same elements, in rising order.
    fn rising(&self) -> (Range<usize>, usize) {
        let (range, step) = (self.range.clone(), self.step.unsigned_abs());
        match range.len() {
            0 => (0..0, step),
            len if self.step < 0 => (range.start + (len - 1) % step..range.end, step),
            _ => (range, step),
        }
    }
}

fn reversed_axes(slices: &[Stepped]) -> Vec<usize> {
    (0..slices.len())
        .filter(|&axis| slices[axis].step < 0)
        .collect()
}

/// The part of `x` that `slices` pick on its first axes.
pub fn slice(slices: &[Stepped], mut x: Tensor) -> Result<Tensor> {
    for (axis, (range, step)) in slices.iter().map(Stepped::rising).enumerate() {
        x = x.slice(axis, range, step)?;
    }
    x.flip(reversed_axes(slices))
}

/// `x`, with `value` in place of that part.
pub fn slice_assign(slices: &[Stepped], x: Tensor, value: &Tensor) -> Result<Tensor> {
    let parts = slices.iter().map(Stepped::rising).collect();
    assign(x, parts, &value.flip(reversed_axes(slices))?)
}

/// The runtime steps along one axis at a time, so each that has a step is taken out and put back.
fn assign(x: Tensor, mut parts: Vec<(Range<usize>, usize)>, value: &Tensor) -> Result<Tensor> {
    let Some(axis) = parts.iter().position(|(_, step)| *step != 1) else {
        return x.slice_assign(&Vec::from_iter(parts.into_iter().map(|part| part.0)), value);
    };
    let (range, step) = parts[axis].clone();
    let part = x.slice(axis, range.clone(), step)?;
    parts[axis] = (0..part.size(axis)?, 1);
    let part = assign(part, parts, value)?;
    x.slice_scatter(&part, axis, range, step)
}

/// `x`, tiled along one axis.
pub fn repeat(x: &Tensor, axis: usize, times: usize) -> Result<Tensor> {
    x.size(axis)?;
    x.repeat(Vec::from_iter(
        (0..x.rank()).map(|other| if other == axis { times } else { 1 }),
    ))
}

/// An axis that is shorter than a window has none, and is no error.
pub fn unfold(x: &Tensor, axis: usize, size: usize, step: usize) -> Result<Tensor> {
    if size <= x.size(axis)? {
        return x.unfold(axis, size, step);
    }
    let mut shape = [x.shape(), &[size]].concat();
    shape[axis] = 0;
    Tensor::zeros(shape, x.dtype(), x.device())
}
