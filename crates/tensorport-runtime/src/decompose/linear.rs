//! Linear layers, with float or quantised weights.

use super::dequantize::expanded;
use super::slabs::by_slabs;
use crate::linear_op::LinearOp;
use crate::lower::run;
use crate::{Activation, BlockFormat, DType, Layout, Result, Scalar, Tensor};
use tensorport_core::{Op, Operand};

/// Takes off one part at a time, so that a plugin's kernel can still do the rest.
pub(super) fn linear(inputs: &[&Tensor], mut layer: LinearOp) -> Result<Tensor> {
    let (x, weight) = (inputs[0], inputs[1]);
    let (rest, last) = inputs.split_at(inputs.len() - 1);
    if std::mem::take(&mut layer.residual) {
        return apply(layer, rest)?.add(last[0]);
    }
    if let Some(activation) = layer.activation.take() {
        return apply(layer, inputs)?.activate(activation);
    }
    match (layer.format, layer.bias) {
        (None, false) => x.matmul(&weight.t()?),
        (None, true) => x.matmul(&weight.t()?)?.add(last[0]),
        (Some(_), true) => apply(LinearOp::plain(layer.format), rest)?.add(last[0]),
        (Some(format), false) => quantized(x, &weight.deferred_beside(inputs)?, format),
    }
}

fn quantized(x: &Tensor, weight: &Tensor, format: BlockFormat) -> Result<Tensor> {
    let (n, k, dtype) = (weight.size_at(0), x.size_at(1), x.dtype());
    let times = |slab: &Tensor| x.linear(&expanded(slab, format, k, dtype)?, None);
    if expands_whole(weight, format, k, dtype)? {
        return times(weight);
    }
    by_slabs(1, n, k, |start, rows| {
        times(&weight.narrow(0, start, rows)?)
    })
}

/// A device's own kernel needs no memory but its output, and a weight stays packed only while it
/// is read whole.
fn expands_whole(weight: &Tensor, format: BlockFormat, k: usize, dtype: DType) -> Result<bool> {
    const MOST_BYTES: usize = 512 << 20;
    let floats = Layout::dense(&[weight.size_at(0), k])?;
    if dtype.bytes_for(floats.numel()) > MOST_BYTES {
        return Ok(false);
    }
    let (inputs, outputs) = ([(DType::U8, &weight.layout)], [Operand::new(dtype, floats)]);
    let op = Op::Dequantize(format);
    let prepared = weight
        .device()
        .prepare(&op, inputs.into_iter(), &outputs, None)?;
    Ok(prepared.kernel.is_ok())
}

pub(super) fn gated(
    inputs: &[&Tensor],
    format: Option<BlockFormat>,
    activation: Activation,
) -> Result<Tensor> {
    let up = LinearOp::plain(format);
    let gate = LinearOp {
        activation: Some(activation),
        ..up
    };
    apply(gate, &inputs[..2])?.mul(apply(up, &[inputs[0], inputs[2]])?)
}

pub(super) fn normed(inputs: &[&Tensor], layer: &Op, epsilon: Scalar) -> Result<Tensor> {
    let (x, last) = (inputs[0], inputs.len() - 1);
    let normal = x.rms_norm(Some(inputs[last]), epsilon.get())?;
    run_layer(layer, &[&[&normal], &inputs[1..last]].concat())
}

fn apply(layer: LinearOp, inputs: &[&Tensor]) -> Result<Tensor> {
    run_layer(&layer.op(), inputs)
}

fn run_layer(op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
    let (x, weight) = (inputs[0], inputs[1]);
    let shape = [x.size_at(0), weight.size_at(0)];
    run(op, inputs, &[], &shape, x.dtype())
}
