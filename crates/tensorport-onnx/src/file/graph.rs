//! A checked graph: its names are resolved, its functions inlined and its nodes in order.

use super::initializer::Initializer;
use super::types::Type;
use std::fmt;
use std::sync::Arc;

/// A value. No two in a model share an id, whatever their graphs and names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

/// A model's graph, or a subgraph.
#[derive(Clone, Debug)]
pub struct Graph {
    /// The inputs that must be given.
    pub inputs: Vec<Port>,
    /// The inputs that default to an initialiser. Old files list every initialiser so.
    pub overridable: Vec<Port>,
    /// An output may be an input, an initialiser, a capture or another output.
    pub outputs: Vec<Port>,
    pub initializers: Vec<(ValueId, Initializer)>,
    /// Each comes after the nodes whose outputs it [reads](Node::reads).
    pub nodes: Vec<Node>,
    /// The values of outer graphs that this one or its subgraphs read.
    pub captures: Vec<ValueId>,
}

/// An input or an output of a graph.
#[derive(Clone, Debug)]
pub struct Port {
    pub id: ValueId,
    pub name: String,
    pub ty: Type,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// Its own name, or else that of its first output.
    pub name: String,
    /// Empty for ONNX's own ops.
    pub domain: String,
    pub op_type: String,
    /// The version of its domain.
    pub opset: i64,
    /// `None` stands for an optional one that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Vec<(String, Attribute)>,
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    String(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    /// A dense tensor, or a sparse one that was made dense.
    Tensor(Initializer),
    Graph(Arc<Graph>),
    Type(Type),
    /// A list of tensors, graphs or types, which no op takes.
    Other,
}

impl Graph {
    /// This graph, and its subgraphs at every depth.
    pub fn with_subgraphs(&self) -> Vec<&Graph> {
        let (mut graphs, mut next) = (vec![self], 0);
        while let Some(&graph) = graphs.get(next) {
            graphs.extend(graph.nodes.iter().flat_map(Node::subgraphs));
            next += 1;
        }
        graphs
    }

    /// Its nodes, and those of its subgraphs at every depth.
    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        (self.with_subgraphs().into_iter()).flat_map(|graph| &graph.nodes)
    }
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let found = self.attributes.iter().find(|(key, _)| key == name);
        found.map(|(_, attribute)| attribute)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        (self.attributes.iter()).filter_map(|(_, attribute)| match attribute {
            Attribute::Graph(graph) => Some(&**graph),
            _ => None,
        })
    }

    /// Its inputs, and what its subgraphs capture.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> {
        let captures = self.subgraphs().flat_map(|graph| &graph.captures);
        self.inputs.iter().flatten().chain(captures).copied()
    }

    /// Its domain as people write it, where ONNX's own is `ai.onnx`.
    pub fn domain_name(&self) -> &str {
        match self.domain.as_str() {
            "" => "ai.onnx",
            domain => domain,
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} node `{}`", self.op_type, self.name)
    }
}
