//! Weights that are slices of a larger tensor, such as one of three projections stored side by side.
//!
//! Packing replaces a whole storage, so a slice that a kernel would pack first gets its own.

use crate::lower::kernel_graph::{KernelGraph, Provenance};
use crate::tensor::covers;
use crate::{Module, Result, Tensor};
use std::cmp::Reverse;
use std::sync::Arc;

/// Copies each such parameter, unless its device has a memory limit. `lower` gives the kernels.
pub(super) fn detach(
    module: &mut Module,
    lower: impl FnOnce(&Module) -> Result<KernelGraph>,
) -> Result<()> {
    if !module.parameters.values().any(is_slice) {
        return Ok(());
    }
    let kernels = lower(module)?;
    for weight in module.parameters.values_mut() {
        if is_slice(weight) && would_pack(&kernels, weight) {
            *weight = copy_in_order(weight)?;
        }
    }
    Ok(())
}

fn is_slice(weight: &Tensor) -> bool {
    let (layout, may_copy) = (&weight.layout, !weight.device().has_memory_limit());
    let is_part = |len| !layout.may_overlap() && covers(layout, len).is_ok_and(|it| !it);
    (may_copy && layout.rank() > 1 && !weight.is_shared())
        && (weight.memory("compile")).is_ok_and(|it| is_part(it.contents.len()))
}

fn would_pack(graph: &KernelGraph, weight: &Tensor) -> bool {
    graph.nodes.iter().any(|node| {
        node.inputs.iter().enumerate().any(|(at, input)| {
            let is_weight = matches!(&graph.values[input.value].provenance,
                Provenance::Constant(it) if Arc::ptr_eq(&it.storage, &weight.storage));
            (is_weight && input.layout.span() == weight.layout.span())
                && node.kernel().is_some_and(|it| it.packing(at).is_some())
        })
    })
}

/// A copy whose axes lie in memory in the same order, so that it gets the same kernel.
fn copy_in_order(weight: &Tensor) -> Result<Tensor> {
    let mut order = Vec::from_iter(0..weight.rank());
    order.sort_by_key(|&axis| Reverse(weight.layout.strides()[axis].unsigned_abs()));
    let mut inverse = Vec::from_iter(0..weight.rank());
    inverse.sort_by_key(|&axis| order[axis]);
    let copy = weight.permute(&order[..])?.copy()?;
    copy.with_lineage((weight.lineage(), &weight.layout))
        .permute(&inverse[..])
}
