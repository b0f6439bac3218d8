//! A mixture of experts' linear layer, which is routed on the device. Quantised layers follow the
//! same routes, with one expert if they are plain.

mod bands;
mod gemm_tensor_cores;
mod gemv;
mod routing;

pub(super) use bands::Bands;
pub(super) use routing::{GEMV_TILE_M, Indices, IndicesArgs, Routes, Routing};

use super::layer::Layer;
use crate::plan::{Plan, Planned, decline};

/// The layer whose weights are floats.
pub(super) fn linear(plan: &mut Plan<'_>) -> Planned {
    let (layer, stack) = (Layer::of_experts(plan), plan.input(2));
    let experts = stack.shape()[0];
    let Some(rows) = stack.layout.reshape(&[experts * layer.n(), layer.k()])? else {
        return decline("its weight's rows are not evenly spaced");
    };
    let weight = stack.with_layout(rows);
    let is_grouped = Routing::shares_tiles(&layer, experts);
    if is_grouped && gemm_tensor_cores::suits(plan.target, &layer, &weight) {
        return gemm_tensor_cores::run(plan, &layer, &weight);
    }
    let parts = layer.parts(plan, usize::MAX)?;
    (parts.iter()).try_for_each(|part| gemv::run(plan, part, &weight))
}
