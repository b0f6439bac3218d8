//! Common subexpression elimination: a node that repeats an earlier one gives way to it.

use crate::{Graph, Result};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use tensorport_core::graph::{Operation, ValueId};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let mut seen = FxHashMap::<_, Vec<ValueId>>::default();
    graph.rebuild(|graph, node, facts| {
        let is_unique = matches!(
            node.operation,
            Operation::Input(_) | Operation::RandomKey(_)
        );
        let key = (
            node.operation.clone(),
            node.inputs.clone(),
            node.device,
            facts.to_vec(),
        );
        let results = match seen.entry(key) {
            Entry::Occupied(earlier) if !is_unique => earlier.get().clone(),
            entry => {
                let results = graph.push(node, facts.iter().cloned())?;
                entry.insert_entry(results.to_vec()).get().clone()
            }
        };
        Ok(Some(results))
    })
}
