//! Dead code elimination: drops the nodes that no output needs.

use crate::{Graph, Result};
use tensorport_core::graph::Operation;

/// A call still gives an unused input, and an unused draw still moves its generator on.
pub(crate) fn is_observable(operation: &Operation) -> bool {
    matches!(operation, Operation::Input(_) | Operation::RandomKey(_))
}

/// For each node, whether its operation `is_kept`, or an output or such a node needs it.
pub(crate) fn live_nodes(graph: &Graph, is_kept: fn(&Operation) -> bool) -> Vec<bool> {
    let mut is_needed = vec![false; graph.values().len()];
    graph.outputs().iter().for_each(|&it| is_needed[it] = true);
    let mut is_live = vec![false; graph.nodes().len()];
    for (at, node) in graph.nodes().iter().enumerate().rev() {
        is_live[at] = is_kept(&node.operation) || node.outputs.iter().any(|&it| is_needed[it]);
        if is_live[at] {
            node.inputs.iter().for_each(|&it| is_needed[it] = true);
        }
    }
    is_live
}

/// A node whose operation `is_kept` stays in any case.
pub(super) fn run(graph: &Graph, is_kept: fn(&Operation) -> bool) -> Result<Graph> {
    let mut is_live = live_nodes(graph, is_kept).into_iter();
    graph.rebuild(|graph, node, facts| match is_live.next() {
        Some(true) => Ok(Some(graph.push(node, facts.iter().cloned())?.to_vec())),
        _ => Ok(None),
    })
}
