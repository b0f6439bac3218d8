//! A graph as it goes through serde.

use super::{Graph, Node, ValueId};
use crate::{Dim, Error, Result, TensorFact};
use serde::{Deserialize, Serialize};

/// The version of the serialised form. A release reads its own and every earlier one.
const FORMAT_VERSION: u32 = 1;

/// The serialised form, which is checked as it is read.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    version: u32,
    values: Vec<TensorFact>,
    nodes: Vec<Node>,
    outputs: Vec<ValueId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    guards: Vec<Dim>,
}

impl From<Graph> for Stored {
    fn from(
        Graph {
            values,
            nodes,
            outputs,
            guards,
        }: Graph,
    ) -> Self {
        Self {
            version: FORMAT_VERSION,
            values,
            nodes,
            outputs,
            guards,
        }
    }
}

impl TryFrom<Stored> for Graph {
    type Error = Error;

    fn try_from(
        Stored {
            version,
            values,
            nodes,
            outputs,
            guards,
        }: Stored,
    ) -> Result<Self> {
        let invalid = |reason| Error::invalid_argument("graph", reason);
        if version != FORMAT_VERSION {
            return Err(invalid(format!(
                "its format is version {version}, not {FORMAT_VERSION}"
            )));
        }
        let (mut graph, mut facts) = (Self::new(), values.into_iter());
        for (at, node) in nodes.into_iter().enumerate() {
            let stated = node.outputs.clone();
            if graph.push(node, facts.by_ref().take(stated.len()))? != stated {
                return Err(invalid(format!(
                    "node {at} does not define the next values in order"
                )));
            }
        }
        graph.set_outputs(outputs)?;
        graph.set_guards(guards);
        Ok(graph)
    }
}
