//! Common subexpression elimination: a kernel that repeats an earlier one gives way to it.

use crate::Result;
use crate::lower::kernel_graph::{KernelGraph, Provenance, ValueId};
use rustc_hash::FxHashMap;

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let KernelGraph { values, nodes, outputs } = graph;
    // The earliest value on the same device that each one equals. Any two unfilled ones of a size
    // are as good as equal, which lets the updates of them be seen to repeat.
    let mut unfilled = FxHashMap::default();
    let mut earliest: Vec<ValueId> =
        Vec::from_iter(values.iter().enumerate().map(|(id, value)| match value.provenance {
            Provenance::Unfilled => {
                *unfilled.entry((&value.device, value.dtype, value.len)).or_insert(id)
            }
            _ => id,
        }));
    let mut done = FxHashMap::default();

    nodes.retain_mut(|node| {
        node.inputs.iter_mut().for_each(|input| input.value = earliest[input.value]);
        node.base = node.base.map(|base| earliest[base]);
        let results = Vec::from_iter(node.outputs.iter().map(|output| output.value));
        let layouts = Vec::from_iter(node.outputs.iter().map(|output| output.layout.clone()));
        let device = &values[results[0]].device;
        let key = (node.work.clone(), device, node.inputs.clone(), layouts, node.base);
        let known = done.entry(key).or_insert_with(|| results.clone()).clone();
        results.iter().zip(&known).for_each(|(&result, &known)| earliest[result] = known);
        known == results
    });
    outputs.iter_mut().for_each(|output| output.value = earliest[output.value]);
    Ok(())
}
