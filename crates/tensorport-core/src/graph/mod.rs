//! A function of tensors as plain data, before a device or a size is chosen.

mod call_site;
mod display;
mod node;
mod stored;
mod view;

pub use call_site::CallSite;
pub use node::{Node, Operation, ValueId};
pub use view::{Slice, View};

use crate::{Bindings, Dim, Error, Result, TensorFact};
use serde::{Deserialize, Serialize};
use stored::{FORMAT_VERSION, Stored};

/// Logical ops over values whose dims may be symbols. Composites are still whole.
///
/// The runtime makes one by tracing, and runs one on any device. It prints as text, and goes through
/// serde. Each value is defined once, before it is used, and never changes.
///
/// ```
/// use tensorport_core::graph::{Graph, Node, Operation, View};
///
/// let mut graph = Graph::new();
/// let x = graph.push(Node::new(Operation::Input("x".into()), []), ["n,3,f32".parse()?])?[0];
/// let swap = Operation::View(View::Permute(vec![1, 0]));
/// let y = graph.push(Node::new(swap, [x]), ["3,n,f32".parse()?])?[0];
/// graph.set_outputs(vec![y])?;
/// assert_eq!(graph.to_string(), "%0: n,3,f32 = input x\n%1: 3,n,f32 = permute[1, 0] %0\nreturn %1");
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Graph {
    values: Vec<TensorFact>,
    nodes: Vec<Node>,
    outputs: Vec<ValueId>,
    guards: Vec<Dim>,
}

impl Graph {
    /// A graph with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node whose results have these facts, and gives their ids.
    ///
    /// Whether the facts suit the operation is checked when the graph's symbols are bound.
    pub fn push(
        &mut self,
        mut node: Node,
        results: impl IntoIterator<Item = TensorFact>,
    ) -> Result<&[ValueId]> {
        let (results, at) = (Vec::from_iter(results), self.nodes.len());
        self.expect_defined(&node.inputs)?;
        if !node.has_arity(results.len()) {
            let reason = format!("node {at} has the wrong number of inputs or results");
            return Err(Error::invalid_argument("graph", reason));
        }
        node.outputs = (self.values.len()..).take(results.len()).collect();
        self.values.extend(results);
        self.nodes.push(node);
        Ok(&self.nodes[at].outputs)
    }

    /// Says which values a call returns.
    pub fn set_outputs(&mut self, outputs: Vec<ValueId>) -> Result<()> {
        self.expect_defined(&outputs)?;
        self.outputs = outputs;
        Ok(())
    }

    /// Limits the graph to the sizes at which none of `guards` is negative.
    pub fn set_guards(&mut self, guards: Vec<Dim>) {
        self.guards = guards;
    }

    /// The polynomials that must not be negative, for the graph to hold.
    pub fn guards(&self) -> &[Dim] {
        &self.guards
    }

    /// The first of its [guards](Self::guards) that these sizes fail.
    pub fn failed_guard(&self, bindings: &Bindings) -> Option<&Dim> {
        self.guards.iter().find(|guard| !holds(guard, bindings))
    }

    fn expect_defined(&self, values: &[ValueId]) -> Result<()> {
        match values.iter().find(|&&value| value >= self.values.len()) {
            Some(value) => Err(Error::invalid_argument(
                "graph",
                format!("%{value} is undefined"),
            )),
            None => Ok(()),
        }
    }

    /// The fact of each value.
    pub fn values(&self) -> &[TensorFact] {
        &self.values
    }

    /// The nodes, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The values that a call returns.
    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// The name and the fact of each input, in the order in which a call gives them.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &TensorFact)> {
        self.nodes.iter().filter_map(|node| match &node.operation {
            Operation::Input(name) => Some((name.as_str(), &self.values[node.outputs[0]])),
            _ => None,
        })
    }

    /// The name and the fact of each parameter.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &TensorFact)> {
        self.nodes.iter().filter_map(|node| match &node.operation {
            Operation::Parameter(name) => Some((name.as_str(), &self.values[node.outputs[0]])),
            _ => None,
        })
    }

    /// Replaces the symbols that `bindings` has with their sizes.
    pub fn specialize(&mut self, bindings: &Bindings) {
        self.values
            .iter_mut()
            .for_each(|fact| *fact = fact.resolved(bindings));
        for guard in &mut self.guards {
            *guard = bindings.resolve(guard);
        }
        self.guards.retain(|guard| !holds(guard, Bindings::NONE));
        for node in &mut self.nodes {
            match &mut node.operation {
                Operation::Size(size) => *size = bindings.resolve(size),
                Operation::View(view) => *view = view.resolved(bindings),
                Operation::Assign(part) => {
                    part.iter_mut().for_each(|it| *it = it.resolved(bindings))
                }
                _ => {}
            }
        }
    }

    /// A graph made by `visit`, which is given each node and the facts of its results. The node's
    /// inputs are renumbered, and its outputs are not. `visit` gives the new graph's values for
    /// those outputs, or `None` to drop a node that no kept one reads.
    pub fn rebuild(
        &self,
        mut visit: impl FnMut(&mut Self, Node, &[TensorFact]) -> Result<Option<Vec<ValueId>>>,
    ) -> Result<Self> {
        let (mut graph, mut moved) = (Self::new(), Vec::<ValueId>::new());
        graph.guards = self.guards.clone();
        for node in &self.nodes {
            let facts = &self.values[moved.len()..][..node.outputs.len()];
            let inputs = node.inputs.iter().map(|&value| moved[value]).collect();
            let results = visit(
                &mut graph,
                Node {
                    inputs,
                    ..node.clone()
                },
                facts,
            )?;
            let results = results
                .into_iter()
                .flatten()
                .chain(std::iter::repeat(ValueId::MAX));
            moved.extend(results.take(facts.len()));
        }
        graph.set_outputs(self.outputs.iter().map(|&value| moved[value]).collect())?;
        Ok(graph)
    }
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

/// A guard that was resolved to a negative number has become `usize::MAX`.
fn holds(guard: &Dim, bindings: &Bindings) -> bool {
    guard.evaluate(bindings).is_some_and(|it| it != usize::MAX)
}
