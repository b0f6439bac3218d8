//! The rules on the operands of the ops whose weights may be quantised.

use crate::linear_op::LinearOp;
use crate::tensor::DTypes;
use crate::{BlockFormat, DType, Tensor};
use smallvec::SmallVec;
use tensorport_core::Op;

/// Whether `op` is a linear layer or a lookup that gives `out` and `dtype` from these inputs.
pub(super) fn reads_weights(op: &Op, inputs: &[&Tensor], out: &[usize], dtype: DType) -> bool {
    let holds = |weight: &Tensor, format: Option<BlockFormat>, leading: &[usize], k: usize| {
        let (stored, row) = format.map_or((dtype, Some(k)), |it| (DType::U8, it.row_bytes(k)));
        weight.dtype() == stored
            && (weight.shape().split_last())
                .is_some_and(|(&last, rest)| (Some(last), rest) == (row, leading))
    };
    let are_indices =
        |it: &Tensor, shape: &[usize]| it.expect(DTypes::Indices).is_ok() && it.shape() == shape;
    // The size of the last axis of floats that lead as the output does.
    let width = |x: &Tensor| {
        let (&k, rows) = x.shape().split_last()?;
        (x.dtype() == dtype && rows == out.split_last()?.1).then_some(k)
    };
    let count = |weights: &Tensor| weights.shape().first().copied().unwrap_or(0);
    dtype.is_float()
        && match (op, LinearOp::of(op), inputs, out) {
            (_, Some(layer), [x, weight, rest @ ..], &[_, n]) => {
                let shapes = SmallVec::<[_; 2]>::from_iter(rest.iter().map(|it| it.shape()));
                width(x).is_some_and(|k| holds(weight, layer.format, &[n], k))
                    && rest.iter().all(|it| it.dtype() == dtype)
                    && are(&shapes, [(layer.bias, &[n]), (layer.residual, out)])
            }
            (&Op::Dequantize(format), _, [bytes], &[rows, k]) => {
                holds(bytes, Some(format), &[rows], k)
            }
            (&Op::QuantizedRows(format), _, [table, indices], &[m, k]) => {
                holds(table, Some(format), &[count(table)], k) && are_indices(indices, &[m])
            }
            (&Op::GatedLinear { format, .. }, _, [x, gate, up], &[_, n]) => {
                width(x).is_some_and(|k| holds(gate, format, &[n], k) && holds(up, format, &[n], k))
            }
            (&Op::ExpertLinear { format }, _, [x, experts, weights], &[tokens, slots, n]) => {
                width(x).is_some_and(|k| holds(weights, format, &[count(weights), n], k))
                    && are_indices(experts, &[tokens, slots])
            }
            _ => false,
        }
}

/// Whether `shapes` are those of the optional operands whose flag is set, in order.
pub(super) fn are<const N: usize>(shapes: &[&[usize]], optional: [(bool, &[usize]); N]) -> bool {
    shapes
        .iter()
        .copied()
        .eq(optional.into_iter().filter(|it| it.0).map(|it| it.1))
}
