//! Block-quantised weights: which kernel suits a layer.

mod activations;
mod block;
mod dequantize;
mod gemm;
mod gemm_tensor_cores;
mod gemv;
mod prologue;
mod runs;
mod tiles;
mod weight;

pub(super) use dequantize::{dequantize, rows};

use super::epilogue::Terms;
use super::experts::{GEMV_TILE_M, Routing};
use super::layer::Layer;
use super::ptx;
use crate::plan::{Plan, Planned, decline};
use runs::RunScratch;
use tensorport_core::{BlockFormat, Op};
use tiles::Tiles;

/// Up to this many rows, decoding the weight for each tile costs less than expanding it once.
const FEW_ROWS: usize = 48;
/// A larger weight is not dequantised whole for the tensor cores.
const MOST_DEQUANTIZED: usize = 1 << 28;

/// Whether the op is a linear layer with quantised weights.
pub(super) fn is_linear(op: &Op) -> bool {
    match op {
        Op::Normed(op) => is_linear(op),
        Op::GatedLinear { format, .. } => format.is_some(),
        _ => matches!(op, Op::QuantizedLinear { .. }),
    }
}

/// A layer that [`is_linear`], with its norm, its gate or its terms.
pub(super) fn linear(plan: &mut Plan<'_>) -> Planned {
    let (op, norm) = match &plan.request.op {
        Op::Normed(op) => (&**op, plan.inputs().pop()),
        op => (op, None),
    };
    let mut terms = Terms::default();
    let (format, count) = match *op {
        Op::QuantizedLinear {
            format,
            bias,
            activation,
            residual,
        } => {
            terms.bias = bias.then(|| plan.input(2));
            terms.residual = residual.then(|| plan.input(2 + usize::from(bias)));
            terms.activation = activation;
            (format, 1)
        }
        Op::GatedLinear {
            format: Some(format),
            activation,
        } => {
            terms.activation = Some(activation);
            (format, 2)
        }
        _ => return decline("its weights are not quantised"),
    };
    let layer = Layer::linear(plan, norm, terms)?;
    let rows = layer.rows();
    if rows > 1 && layer.norm.is_some() {
        return decline("it norms only one row");
    }
    let may_dequantize = rows > FEW_ROWS && layer.n() * layer.k() <= MOST_DEQUANTIZED;
    if may_dequantize && ptx::has_mma(plan.target, layer.x.dtype) {
        return decline("tensor cores are faster on the dequantised weight");
    }
    let is_gemm = rows > FEW_ROWS && !ptx::has_tensor_cores(plan.target);
    if is_gemm && count > 1 {
        return decline("its GEMM has no gate");
    }
    let weights = (1..=count).map(|input| Tiles::packed(plan, input, format));
    let weights = weights.collect::<Planned<Vec<_>>>()?;
    match is_gemm {
        true => gemm::run(plan, &parts(plan, &layer)?, &weights[0]),
        false => decode_in_registers(plan, &layer, &weights),
    }
}

pub(super) fn expert_linear(plan: &mut Plan<'_>, format: BlockFormat) -> Planned {
    let (layer, weights) = (Layer::of_experts(plan), [Tiles::packed(plan, 2, format)?]);
    decode_in_registers(plan, &layer, &weights)
}

/// Runs a kernel that multiplies the packed weights as it reads them.
fn decode_in_registers(plan: &mut Plan<'_>, layer: &Layer, weights: &[Tiles]) -> Planned {
    let shares_tiles = Routing::shares_tiles(layer, weights[0].rows.len() / layer.n());
    if shares_tiles && ptx::has_tensor_cores(plan.target) {
        return gemm_tensor_cores::run(plan, layer, weights);
    }
    let parts = parts(plan, layer)?;
    (parts.iter()).try_for_each(|part| gemv::run(plan, part, weights))
}

/// Parts whose quantised activations fit a binding.
fn parts(plan: &Plan<'_>, layer: &Layer) -> Planned<Vec<Layer>> {
    // Each expert has a spare tile, and there are fewer experts than sorted rows.
    let padding = if layer.experts.is_some() {
        1 + GEMV_TILE_M
    } else {
        1
    };
    layer.parts(plan, RunScratch::most_rows(plan, layer.k()) / padding)
}
