//! Linear layers, with float or quantised weights.

use super::dequantize::expanded;
use super::slabs::by_slabs;
use crate::linear_op::LinearOp;
use crate::lower::run;
use crate::{Activation, BlockFormat, Result, Scalar, Tensor};
use tensorport_core::Op;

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
        (Some(format), false) => {
            let (weight, k) = (weight.deferred_beside(inputs)?, x.size_at(1));
            by_slabs(1, weight.size_at(0), k, |start, rows| {
                let slab = expanded(&weight.narrow(0, start, rows)?, format, k, x.dtype())?;
                x.linear(&slab, None)
            })
        }
    }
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
