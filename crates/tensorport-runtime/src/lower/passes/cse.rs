//! Common subexpression elimination: a kernel that repeats an earlier one gives way to it.

use crate::Result;
use crate::lower::kernel_graph::{KernelGraph, Provenance, ValueId, Work};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use std::sync::Arc;
use tensorport_core::Op;

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let KernelGraph {
        values,
        nodes,
        outputs,
        ..
    } = graph;
    // The earliest value on the same device that each one equals. Any two unfilled ones of a size
    // are as good as equal, which lets the updates of them be seen to repeat.
    let mut unfilled = FxHashMap::default();
    let mut earliest: Vec<ValueId> =
        Vec::from_iter(values.iter().enumerate().map(|(id, value)| {
            match value.provenance {
                Provenance::Unfilled => *unfilled
                    .entry((&value.device, value.dtype, value.len))
                    .or_insert(id),
                _ => id,
            }
        }));
    let mut done = FxHashMap::with_capacity_and_hasher(nodes.len(), FxBuildHasher);

    nodes.retain_mut(|node| {
        node.inputs
            .iter_mut()
            .for_each(|input| input.value = earliest[input.value]);
        node.base = node.base.map(|base| earliest[base]);
        // Sharing the slabs of a quantised weight would keep all of their floats at once.
        if let Some(Op::Dequantize(_)) = node.op() {
            return true;
        }
        // The device keeps one answer to each request, which so stands for the op and the layouts.
        let kernel = match &node.work {
            Work::Kernel { prepared, scalars } => Some((Arc::as_ptr(prepared), scalars.clone())),
            Work::Transfer(_) => None,
        };
        let (first, reads) = (
            node.outputs[0].value,
            SmallVec::<[_; 4]>::from_iter(node.reads()),
        );
        let known = *done
            .entry((kernel, &values[first].device, reads))
            .or_insert(first);
        // A node's results are numbered in a row.
        node.outputs
            .iter()
            .zip(known..)
            .for_each(|(it, known)| earliest[it.value] = known);
        known == first
    });
    outputs
        .iter_mut()
        .for_each(|output| output.value = earliest[output.value]);
    Ok(())
}
