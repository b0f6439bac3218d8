//! Dead code elimination: drops the nodes that no output needs.

use crate::{Graph, Result};
use tensorport_core::graph::{Node, Operation};

/// A node whose operation `is_kept` stays in any case.
pub(super) fn run(graph: &Graph, is_kept: fn(&Operation) -> bool) -> Result<Graph> {
    let mut needed = vec![false; graph.values().len()];
    graph
        .outputs()
        .iter()
        .for_each(|&value| needed[value] = true);
    let is_live = |node: &Node, needed: &[bool]| {
        is_kept(&node.operation) || node.outputs.iter().any(|&value| needed[value])
    };
    for node in graph.nodes().iter().rev() {
        if is_live(node, &needed) {
            node.inputs.iter().for_each(|&value| needed[value] = true);
        }
    }
    graph.rebuild(|graph, node, facts| match is_live(&node, &needed) {
        true => Ok(Some(graph.push(node, facts.iter().cloned())?.to_vec())),
        false => Ok(None),
    })
}
