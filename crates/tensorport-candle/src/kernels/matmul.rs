//! Matmul and convolutions.

use super::array::Array;
use super::value;
use candle_core::{Result, Tensor};
use tensorport_core::op::Window;

pub(super) fn matmul(lhs: &Array<'_>, rhs: &Array<'_>) -> Result<Tensor> {
    let batch_axes = rhs.layout.rank() - 2;
    let (inner, columns) = (rhs.shape()[batch_axes], rhs.shape()[batch_axes + 1]);
    let distinct = rhs.distinct_values()?;
    if distinct.dims()[..batch_axes].iter().any(|&size| size > 1) {
        return matrices(&lhs.values()?)?.matmul(&matrices(&rhs.values()?)?);
    }
    // With one rhs for all, the batch is more rows of the lhs.
    let shared = distinct.broadcast_as([&vec![1; batch_axes][..], &[inner, columns]].concat())?;
    let rows = lhs
        .wide_values()?
        .reshape((1, lhs.layout.numel() / inner, inner))?;
    rows.matmul(&matrices(&shared)?)
}

/// One batch axis of dense matrices, transposed or not: all that candle's BLAS paths take.
fn matrices(x: &Tensor) -> Result<Tensor> {
    let dense = |x: &Tensor| {
        let (rows, columns) = (x.dims()[x.rank() - 2], x.dims()[x.rank() - 1]);
        value::widen_half(x)?.reshape((x.elem_count() / (rows * columns), rows, columns))
    };
    let transposed = x.t()?;
    if transposed.is_contiguous() && !x.is_contiguous() {
        dense(&transposed)?.t()
    } else {
        dense(x)
    }
}

pub(super) fn conv(inputs: &[Array<'_>], windows: &[Window], groups: usize) -> Result<Tensor> {
    // Unlike `contiguous`, this also gives the usual strides to axes of size 1.
    let dense = |input: &Array<'_>| input.wide_values()?.reshape(input.shape());
    let (x, weight) = (dense(&inputs[0])?, dense(&inputs[1])?);
    let Window {
        stride,
        dilation,
        padding,
        ..
    } = windows[0];
    let result = match windows.len() {
        1 => x.conv1d(&weight, padding, stride, dilation, groups)?,
        _ => x.conv2d(&weight, padding, stride, dilation, groups)?,
    };
    let Some(bias) = inputs.get(2) else {
        return Ok(result);
    };
    let per_channel = [bias.shape(), &vec![1; windows.len()]].concat();
    result.broadcast_add(&bias.wide_values()?.reshape(per_channel)?)
}
