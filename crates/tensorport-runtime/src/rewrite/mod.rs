//! The second stage: simplifying a graph, once for all devices and sizes.

mod constants;
mod cse;
mod dead_code;

pub(crate) use constants::{Folding, fold_constants};

use crate::graph::Operation;
use crate::{Graph, Pass, Result};

pub(crate) fn rewrite(graph: &Graph, disabled: &[Pass]) -> Result<Graph> {
    let graph = match disabled.contains(&Pass::Repeats) {
        true => graph.clone(),
        false => cse::run(graph)?,
    };
    if disabled.contains(&Pass::DeadCode) {
        return Ok(graph);
    }
    // A call still gives an unused input, and an unused draw still moves its generator on.
    dead_code::run(&graph, |it| {
        matches!(it, Operation::Input(_) | Operation::RandomKey(_))
    })
}
