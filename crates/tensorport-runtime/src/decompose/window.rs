//! Convolution and pooling, from views of sliding windows.

use crate::lower::run;
use crate::{ReduceOp, Result, Scalar, Tensor};
use tensorport_core::Op;
use tensorport_core::op::{PoolOp, Window};

/// `[n, c, space..]` as `[n, c, counts.., taps..]`, with `filler` beyond its edges.
fn windowed(x: &Tensor, windows: &[Window], counts: &[usize], filler: Scalar) -> Result<Tensor> {
    let reach = |axis: usize| (counts[axis] - 1) * windows[axis].stride + windows[axis].extent();
    let padding = |(axis, window): (usize, &Window)| {
        (
            window.padding,
            reach(axis).saturating_sub(window.padding + x.shape()[2 + axis]),
        )
    };
    let mut view = x.pad(
        &Vec::from_iter(windows.iter().enumerate().map(padding)),
        filler,
    )?;
    for (axis, window) in windows.iter().enumerate() {
        view = view.narrow(2 + axis, 0, reach(axis))?.unfold(
            2 + axis,
            window.extent(),
            window.stride,
        )?;
        view = view.slice(-1, .., window.dilation)?;
    }
    Ok(view)
}

/// im2col, and then a matmul.
pub(super) fn conv(
    inputs: &[&Tensor],
    windows: &[Window],
    groups: usize,
    shape: &[usize],
) -> Result<Tensor> {
    let (x, weight, axes) = (inputs[0], inputs[1], windows.len());
    let k = weight.shape()[1..].iter().product();
    let taps_first = Vec::from_iter((0..2).chain(2 + axes..2 + 2 * axes).chain(2..2 + axes));
    let columns = windowed(x, windows, &shape[2..], 0.into())?.permute(taps_first)?;
    let columns = columns.reshaped(&[shape[0], groups, k, shape[2..].iter().product()])?;
    let y = weight
        .reshaped(&[groups, shape[1] / groups, k])?
        .matmul(&columns)?
        .reshaped(shape)?;
    match inputs.get(2) {
        Some(&bias) => y.add(y.per_channel("conv", Some(bias), 0)?),
        None => Ok(y),
    }
}

/// A plain convolution of the input, spread out with zeros, by the mirrored weight.
pub(super) fn conv_transpose(
    inputs: &[&Tensor],
    windows: &[Window],
    groups: usize,
    shape: &[usize],
) -> Result<Tensor> {
    let (x, weight) = (inputs[0], inputs[1]);
    let mut spread = x.clone();
    for (axis, window) in (2..).zip(windows) {
        let (lead, needed) = (window.extent() - 1, shape[axis] + window.extent() - 1);
        let end = lead + (x.shape()[axis] - 1) * window.stride + 1;
        let mut sizes = spread.shape().to_vec();
        sizes[axis] = end.max(window.padding + needed);
        let zeros = Tensor::unfilled(&sizes, x.dtype(), x.device(), inputs.iter().copied())?;
        let zeros = zeros.copy_from(&Tensor::zeros([], x.dtype(), x.device())?)?;
        spread = zeros
            .slice_scatter(&spread, axis, lead..end, window.stride)?
            .narrow(axis, window.padding, needed)?;
    }

    let (inward, taps) = (x.shape()[1] / groups, &weight.shape()[2..]);
    let mirrored = weight.flip(Vec::from_iter(2..weight.rank()))?;
    let mirrored = mirrored
        .reshaped(&[&[groups, inward, shape[1] / groups], taps].concat())?
        .transpose(1, 2)?;
    let mirrored = mirrored.reshaped(&[&[shape[1], inward], taps].concat())?;
    let operands = [&[&spread, &mirrored], &inputs[2..]].concat();
    let windows = windows
        .iter()
        .map(|&window| Window {
            stride: 1,
            padding: 0,
            ..window
        })
        .collect();
    let op = Op::Conv {
        windows,
        groups,
        bias: inputs.len() > 2,
        residual: false,
        activation: None,
    };
    run(&op, &operands, &[], shape, x.dtype())
}

pub(super) fn pool(x: &Tensor, op: PoolOp, windows: &[Window], shape: &[usize]) -> Result<Tensor> {
    let taps = Vec::from_iter(shape.len()..shape.len() + windows.len());
    let reduce = |x: &Tensor, windows, op: ReduceOp, dtype| {
        windowed(x, windows, &shape[2..], op.identity(x.dtype()))?
            .reduce(op, &taps, dtype)?
            .squeeze(&taps)
    };
    let PoolOp::Average { count_include_pad } = op else {
        return reduce(x, windows, ReduceOp::Max, x.dtype());
    };
    // A window's divisor is its sum over ones that lie wherever taps count.
    let (mut region, mut over_ones) = ([&[1, 1], &x.shape()[2..]].concat(), windows.to_vec());
    for (size, window) in region[2..]
        .iter_mut()
        .zip(&mut over_ones)
        .filter(|_| count_include_pad)
    {
        *size += 2 * std::mem::take(&mut window.padding);
    }
    let wide = x.dtype().compute_dtype();
    let counts = reduce(
        &Tensor::ones(region, wide, x.device())?,
        &over_ones,
        ReduceOp::Sum,
        wide,
    )?;
    reduce(x, windows, ReduceOp::Sum, wide)?
        .div(&counts)?
        .to_dtype(x.dtype())
}
