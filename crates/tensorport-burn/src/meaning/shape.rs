//! Burn's slices, repeats and windows.

use burn_backend::Slice;
use std::ops::Range;
use tensorport_runtime::{Result, Tensor};

/// The elements that a slice picks, in rising order. A negative step starts from the range's end.
fn picked(slice: &Slice, size: usize) -> (Range<usize>, usize) {
    let (range, step) = (slice.to_range(size), slice.step.unsigned_abs());
    match range.len() {
        0 => (0..0, step),
        len if slice.is_reversed() => (range.start + (len - 1) % step..range.end, step),
        _ => (range, step),
    }
}

fn reversed_axes(slices: &[Slice]) -> Vec<usize> {
    (0..slices.len())
        .filter(|&axis| slices[axis].is_reversed())
        .collect()
}

pub(crate) fn slice(mut x: Tensor, slices: &[Slice]) -> Result<Tensor> {
    for (axis, slice) in slices.iter().enumerate() {
        let (range, step) = picked(slice, x.size(axis)?);
        x = x.slice(axis, range, step)?;
    }
    x.flip(reversed_axes(slices))
}

pub(crate) fn slice_assign(x: Tensor, slices: &[Slice], value: &Tensor) -> Result<Tensor> {
    let parts = slices
        .iter()
        .enumerate()
        .map(|(axis, slice)| Ok(picked(slice, x.size(axis)?)));
    let parts = parts.collect::<Result<_>>()?;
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

pub(crate) fn repeat(x: &Tensor, axis: usize, times: usize) -> Result<Tensor> {
    x.size(axis)?;
    x.repeat(Vec::from_iter(
        (0..x.rank()).map(|other| if other == axis { times } else { 1 }),
    ))
}

/// An axis that is shorter than a window has none, and is no error.
pub(crate) fn unfold(x: &Tensor, axis: usize, size: usize, step: usize) -> Result<Tensor> {
    if size <= x.size(axis)? {
        return x.unfold(axis, size, step);
    }
    let mut shape = [x.shape(), &[size]].concat();
    shape[axis] = 0;
    Tensor::zeros(shape, x.dtype(), x.device())
}
