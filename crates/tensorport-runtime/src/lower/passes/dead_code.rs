//! Drops work that no result needs.

use crate::Result;
use crate::lower::kernel_graph::KernelGraph;

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let mut needed = vec![false; graph.values.len()];
    graph
        .outputs
        .iter()
        .for_each(|output| needed[output.value] = true);
    let mut dead = vec![true; graph.nodes.len()];
    for (at, node) in graph.nodes.iter().enumerate().rev() {
        if node.outputs.iter().any(|output| needed[output.value]) {
            dead[at] = false;
            node.reads().for_each(|value| needed[value] = true);
        }
    }
    graph.remove_nodes(&dead);
    Ok(())
}
