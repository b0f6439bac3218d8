//! Convolution and pooling, from views of sliding windows.

use crate::lower::{Call, run};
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
pub(super) fn conv(call: &Call<'_>, windows: &[Window], groups: usize) -> Result<Tensor> {
    let (inputs, shape) = (call.inputs, call.outputs[0].layout.shape());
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
        Some(&bias) => y.add(y.per_channel(Some(bias), 0)?),
        None => Ok(y),
    }
}

/// A plain convolution by the mirrored weight.
///
/// Where the stride divides the window it is a sub-pixel convolution: each phase of the output has
/// filters of its own, and the phases are then interleaved. On other axes the input is spread out with zeros.
pub(super) fn conv_transpose(call: &Call<'_>, windows: &[Window], groups: usize) -> Result<Tensor> {
    let (inputs, shape) = (call.inputs, call.outputs[0].layout.shape());
    let (mut x, axes) = (inputs[0].clone(), windows.len());
    let (mut plain, mut phases, mut counts, mut starts) = (vec![], vec![], vec![], vec![]);
    for (axis, &window) in (2..).zip(windows) {
        let size = window.size / window.stride;
        let count = x.shape()[axis] - 1 + size;
        let has_phases = window.dilation == 1
            && window.size.is_multiple_of(window.stride)
            && window.padding + shape[axis] <= count * window.stride;
        if has_phases {
            plain.push(Window {
                size,
                stride: 1,
                dilation: 1,
                padding: size - 1,
            });
        } else {
            x = spread(&x, inputs, axis, window, shape[axis])?;
            plain.push(Window {
                stride: 1,
                padding: 0,
                ..window
            });
        }
        phases.push(if has_phases { window.stride } else { 1 });
        counts.push(if has_phases { count } else { shape[axis] });
        starts.push(if has_phases { window.padding } else { 0 });
    }

    // `[groups, in, out, tap, phase, tap, phase..]` becomes `[groups × out × phases.., in, taps..]`.
    let (inward, all_phases) = (x.shape()[1] / groups, phases.iter().product::<usize>());
    let taps = Vec::from_iter(plain.iter().map(|window| window.size));
    let split = taps
        .iter()
        .zip(&phases)
        .flat_map(|(&taps, &phases)| [taps, phases]);
    let split = Vec::from_iter([groups, inward, shape[1] / groups].into_iter().chain(split));
    let every_other = |first: usize| Vec::from_iter((first..).step_by(2).take(axes));
    let weight = inputs[1].reshaped(&split)?.flip(every_other(3))?;
    let weight = weight.permute([vec![0, 2], every_other(4), vec![1], every_other(3)].concat())?;
    let weight = weight.reshaped(&[&[shape[1] * all_phases, inward], &taps[..]].concat())?;
    let bias = inputs
        .get(2)
        .map(|bias| bias.repeat_interleave(all_phases, 0))
        .transpose()?;

    let operands = Vec::from_iter([&x, &weight].into_iter().chain(&bias));
    let op = conv_op(plain, groups, &operands);
    let y = run(
        &op,
        &operands,
        &[],
        &[&[shape[0], shape[1] * all_phases], &counts[..]].concat(),
        x.dtype(),
    )?;
    let interleaved = (2..2 + axes).flat_map(|phase| [phase + axes, phase]);
    let y = y
        .reshaped(&[&shape[..2], &phases, &counts].concat())?
        .permute(Vec::from_iter((0..2).chain(interleaved)))?;
    let full = counts
        .iter()
        .zip(&phases)
        .map(|(count, phases)| count * phases);
    let y = y.reshaped(&Vec::from_iter(shape[..2].iter().copied().chain(full)))?;
    (2..)
        .zip(starts)
        .try_fold(y, |y, (axis, start)| y.narrow(axis, start, shape[axis]))
}

/// `x` with zeros between and around the elements of `axis`, so that `outputs` windows fit.
fn spread(
    x: &Tensor,
    inputs: &[&Tensor],
    axis: usize,
    window: Window,
    outputs: usize,
) -> Result<Tensor> {
    let (lead, needed) = (window.extent() - 1, outputs + window.extent() - 1);
    let end = lead + (x.shape()[axis] - 1) * window.stride + 1;
    let mut sizes = x.shape().to_vec();
    sizes[axis] = end.max(window.padding + needed);
    let zeros = Tensor::unfilled(&sizes, x.dtype(), x.device(), inputs.iter().copied())?;
    let zeros = zeros.copy_from(&Tensor::zeros([], x.dtype(), x.device())?)?;
    zeros
        .slice_scatter(x, axis, lead..end, window.stride)?
        .narrow(axis, window.padding, needed)
}

/// A convolution of `operands`, with no epilogue but the bias that they may have.
pub(super) fn conv_op(windows: Vec<Window>, groups: usize, operands: &[&Tensor]) -> Op {
    Op::Conv {
        windows,
        groups,
        bias: operands.len() > 2,
        residual: false,
        activation: None,
    }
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
