//! Dead code elimination: drops the nodes that no output needs.

use crate::{Graph, Result};
use tensorport_core::graph::{Node, Operation};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let mut needed = vec![false; graph.values().len()];
    graph.outputs().iter().for_each(|&value| needed[value] = true);
    // A call still gives an unused input, and an unused draw still moves its generator on.
    let is_live = |node: &Node, needed: &[bool]| {
        matches!(node.operation, Operation::Input(_) | Operation::RandomKey(_))
            || node.outputs.iter().any(|&value| needed[value])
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
