//! Which ops went into each subgraph, and why the others did not.

use crate::{Device, Graph, Tensor};
use std::collections::BTreeMap;
use std::fmt;
use tensorport_core::graph::Operation;

/// What a plan keeps of its partition. It is empty if no device has a graph compiler.
#[derive(Default)]
pub(crate) struct Partition {
    subgraphs: Vec<Summary>,
    /// How many ops each device declined, by op and reason.
    unclaimed: BTreeMap<(String, String), usize>,
}

struct Summary {
    device: Device,
    ops: BTreeMap<String, usize>,
    /// The subgraph's kernel may go on reading their buffers.
    _parameters: Vec<Tensor>,
}

impl Partition {
    pub(super) fn add_subgraph(&mut self, device: &Device, graph: &Graph, parameters: Vec<Tensor>) {
        let mut ops = BTreeMap::new();
        for node in graph.nodes() {
            if !node.inputs.is_empty() && !matches!(node.operation, Operation::View(_)) {
                *ops.entry(name(&node.operation)).or_default() += 1;
            }
        }
        self.subgraphs.push(Summary {
            device: device.clone(),
            ops,
            _parameters: parameters,
        });
    }

    pub(super) fn add_unclaimed(&mut self, device: &Device, refusal: &str) {
        let key = (device.to_string(), refusal.into());
        *self.unclaimed.entry(key).or_default() += 1;
    }

    /// The device of each subgraph.
    pub(crate) fn devices(&self) -> impl ExactSizeIterator<Item = &Device> {
        self.subgraphs.iter().map(|it| &it.device)
    }

    /// Each op and reason, with how many nodes were declined for it.
    pub(crate) fn unclaimed(&self) -> impl Iterator<Item = (&str, usize)> {
        (self.unclaimed.iter()).map(|((_, refusal), &count)| (refusal.as_str(), count))
    }
}

/// An operation without its details.
pub(super) fn name(operation: &Operation) -> String {
    match operation {
        Operation::Compute(op, _) => op.name().into(),
        other => other.to_string().split('[').take(1).collect(),
    }
}

/// Each line starts with a line break.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, Summary { device, ops, .. }) in (1..).zip(&self.subgraphs) {
            let ops = Vec::from_iter(ops.iter().map(|(op, count)| format!("{count} {op}")));
            write!(
                f,
                "\nsubgraph {number}, which {device} claimed: {}",
                ops.join(", ")
            )?;
        }
        for ((device, refusal), count) in &self.unclaimed {
            write!(f, "\nunclaimed by {device}: {count} {refusal}")?;
        }
        Ok(())
    }
}
