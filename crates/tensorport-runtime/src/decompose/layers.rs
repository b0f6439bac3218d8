//! Softmax, norms and variance. Halves are computed in f32 and rounded at the end.

use crate::args::Arg;
use crate::formula::Formula;
use crate::lower::Call;
use crate::ops::{map, map_reduce};
use crate::{ReduceOp, Result, Scalar, Tensor};

pub(super) fn softmax(x: &Tensor, log: bool) -> Result<Tensor> {
    let (last, wide) = (&[x.rank() - 1], x.dtype().compute_dtype());
    let largest = x.reduce(ReduceOp::Max, last, x.dtype())?;
    let args = [x.into(), (&largest).into()];
    let sum = map_reduce(ReduceOp::Sum, last, &args, wide, |x| (x[0] - x[1]).exp())?;
    let args = [args[0], args[1], (&sum).into()];
    match log {
        true => map(&args, x.dtype(), |x| x[0] - x[1] - x[2].log()),
        false => map(&args, x.dtype(), |x| (x[0] - x[1]).exp() / x[2]),
    }
}

pub(super) fn norm(call: &Call<'_>, centered: bool, has_weight: bool) -> Result<Tensor> {
    let (inputs, x, epsilon) = (call.inputs, call.inputs[0], call.scalars[0]);
    let (last, wide) = (&[x.rank() - 1], x.dtype().compute_dtype());
    let mean = match centered {
        true => x.mean_as(last, wide)?,
        false => Tensor::zeros([], wide, x.device())?,
    };
    let args = [x.into(), (&mean).into()];
    let squares = map_reduce(ReduceOp::Sum, last, &args, wide, |x| {
        (x[0] - x[1]) * (x[0] - x[1])
    })?;
    let args = [
        (&squares).into(),
        x.number(x.size(-1)? as f64),
        Arg::Scalar(epsilon),
    ];
    let scale = map(&args, wide, |x| (x[0] / x[1] + x[2]).sqrt().recip())?;

    let weight = if has_weight {
        inputs[1].into()
    } else {
        x.number(1)
    };
    let bias = inputs
        .get(1 + usize::from(has_weight))
        .map_or(x.number(0), |&bias| bias.into());
    let args = [x.into(), (&mean).into(), (&scale).into(), weight, bias];
    map(&args, x.dtype(), |x| (x[0] - x[1]) * x[2] * x[3] + x[4])
}

/// Two passes over the values, because the mean of the squares cancels badly.
pub(super) fn variance(x: &Tensor, axes: usize, root: bool, divisor: Scalar) -> Result<Tensor> {
    let axes = Vec::from_iter(x.rank() - axes..x.rank());
    let mean = x.mean_as(&axes, x.dtype().compute_dtype())?;
    let args = [x.into(), (&mean).into()];
    let squares = map_reduce(ReduceOp::Sum, &axes, &args, mean.dtype(), |x| {
        (x[0] - x[1]) * (x[0] - x[1])
    })?;
    let finish: Formula = if root {
        |x| (x[0] / x[1]).sqrt()
    } else {
        |x| x[0] / x[1]
    };
    map(
        &[(&squares).into(), Arg::Scalar(divisor)],
        x.dtype(),
        finish,
    )
}
