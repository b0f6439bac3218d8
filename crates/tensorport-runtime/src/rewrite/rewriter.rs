//! Applies rules to each node in turn, in one pass.
//!
//! A rule looks back from a node's result, and may add nodes that give the same value. It sees what
//! earlier rules made, so a norm can be found first and take its weight and its bias later.

use super::constants::is_constant;
use crate::graph::{CallSite, Node, Operation, ValueId, View};
use crate::{DType, Dim, Graph, Layout, Module, Result, Scalar, Tensor, TensorFact};
use std::cell::OnceCell;
use tensorport_core::Op;

/// Gives a value to stand in for this one. The nodes that a rule adds in vain are dropped.
pub(super) type Rule = fn(&mut Rewriter<'_>, ValueId) -> Option<ValueId>;

/// A graph under construction. It may come from a file, so nothing in it is trusted.
pub(super) struct Rewriter<'a> {
    module: &'a Module,
    graph: Graph,
    values: Vec<Value>,
    /// Those of the node that the rules are looking at.
    device: usize,
    site: CallSite,
}

struct Value {
    node: usize,
    /// How often it is read or returned. At 0 its node is dead.
    readers: usize,
    is_constant: bool,
    number: OnceCell<Option<f64>>,
}

/// `graph`, whose parameters `module` has, after `rules`. It is `None` if they changed nothing.
pub(super) fn apply(graph: &Graph, module: &Module, rules: &[Rule]) -> Result<Option<Graph>> {
    let mut readers = vec![0; graph.values().len()];
    let reads = graph.nodes().iter().flat_map(|node| &node.inputs);
    reads
        .chain(graph.outputs())
        .for_each(|&it| readers[it] += 1);
    let mut rewriter = Rewriter {
        module,
        graph: Graph::new(),
        values: Vec::with_capacity(readers.len()),
        device: 0,
        site: CallSite::default(),
    };
    let (mut moved, mut is_changed) = (Vec::with_capacity(readers.len()), false);
    for node in graph.nodes() {
        (rewriter.device, rewriter.site) = (node.device, node.site);
        let mut copy = node.clone();
        copy.inputs.iter_mut().for_each(|it| *it = moved[*it]);
        let facts = &graph.values()[moved.len()..][..node.outputs.len()];
        for (mut value, &old) in (rewriter.push(copy, facts)?..).zip(&node.outputs) {
            // Whether a value that nothing ever read is dropped is for another pass to say.
            rewriter.values[value].readers = readers[old].max(1);
            for &rule in rules {
                if let Some(new) = rewriter.replace(value, rule) {
                    (value, is_changed) = (new, true);
                }
            }
            moved.push(value);
        }
    }
    if !is_changed {
        return Ok(None);
    }
    let outputs = graph.outputs().iter().map(|&it| moved[it]);
    rewriter.graph.set_outputs(outputs.collect())?;
    rewriter.graph.set_guards(graph.guards().to_vec());
    let is_kept = |node: &Node| {
        matches!(node.operation, Operation::Input(_)) || rewriter.is_read(&node.outputs)
    };
    let live = rewriter
        .graph
        .rebuild(|graph, node, facts| match is_kept(&node) {
            true => Ok(Some(graph.push(node, facts.iter().cloned())?.to_vec())),
            false => Ok(None),
        });
    live.map(Some)
}

impl Rewriter<'_> {
    /// Gives the first of the node's results.
    fn push(&mut self, node: Node, facts: &[TensorFact]) -> Result<ValueId> {
        let is_constant = is_constant(&node, facts, |it| self.values[it].is_constant);
        let at = self.graph.nodes().len();
        let first = self.graph.push(node, facts.iter().cloned())?[0];
        self.values.extend(facts.iter().map(|_| Value {
            node: at,
            readers: 0,
            is_constant,
            number: OnceCell::new(),
        }));
        Ok(first)
    }

    /// Moves the readers of `old` to what `rule` gives for it.
    fn replace(&mut self, old: ValueId, rule: Rule) -> Option<ValueId> {
        let first_added = self.values.len();
        let new = rule(self, old)?;
        if self.dims(new) != self.dims(old) || self.dtype(new) != self.dtype(old) {
            return None;
        }
        self.values[new].readers += std::mem::take(&mut self.values[old].readers);
        for added in (first_added..self.values.len()).rev() {
            let Value { node, readers, .. } = self.values[added];
            let inputs = self.graph.nodes()[node].inputs.iter();
            (inputs.filter(|_| readers > 0)).for_each(|&it| self.values[it].readers += 1);
        }
        let mut unread = vec![old];
        while let Some(value) = unread.pop() {
            let node = &self.graph.nodes()[self.values[value].node];
            if !self.is_read(&node.outputs) {
                for &input in &node.inputs {
                    self.values[input].readers -= 1;
                    unread.extend(Some(input).filter(|&it| self.values[it].readers == 0));
                }
            }
        }
        Some(new)
    }

    /// A node with several results is never dropped.
    fn is_read(&self, results: &[ValueId]) -> bool {
        results.len() > 1 || self.readers(results[0]) > 0
    }

    /// Adds a node with one result.
    pub(super) fn add(
        &mut self,
        operation: Operation,
        inputs: &[ValueId],
        fact: TensorFact,
    ) -> Option<ValueId> {
        let mut node = Node::new(operation, inputs).on(self.device);
        node.site = self.site;
        self.push(node, &[fact]).ok()
    }

    pub(super) fn fact(&self, value: ValueId) -> TensorFact {
        TensorFact::new(self.dims(value), self.dtype(value))
    }

    pub(super) fn dims(&self, value: ValueId) -> &[Dim] {
        self.graph.values()[value].dims()
    }

    pub(super) fn dtype(&self, value: ValueId) -> DType {
        self.graph.values()[value].dtype()
    }

    pub(super) fn readers(&self, value: ValueId) -> usize {
        self.values[value].readers
    }

    /// Whether a rule that replaces its one reader also spares the work of computing it.
    pub(super) fn is_private(&self, value: ValueId) -> bool {
        self.readers(value) <= 1
    }

    /// Whether it is the same at every call, so that work on it alone is done once.
    pub(super) fn is_constant(&self, value: ValueId) -> bool {
        self.values[value].is_constant
    }

    /// The node that gives only `value`, unless it is on another device.
    pub(super) fn node(&self, value: ValueId) -> Option<&Node> {
        let node = &self.graph.nodes()[self.values[value].node];
        (node.device == self.device && node.outputs.len() == 1).then_some(node)
    }

    /// The view that gives `value`, and its input.
    pub(super) fn view_of(&self, value: ValueId) -> Option<(&View, ValueId)> {
        let node = self.node(value)?;
        match &node.operation {
            Operation::View(view) => Some((view, node.inputs[0])),
            _ => None,
        }
    }

    /// The op that gives `value`, its scalars and its inputs.
    pub(super) fn op_of(&self, value: ValueId) -> Option<(&Op, &[Scalar], &[ValueId])> {
        let node = self.node(value)?;
        match &node.operation {
            Operation::Compute(op, scalars) => Some((op, scalars, &node.inputs)),
            _ => None,
        }
    }

    /// The tensor of a parameter.
    pub(super) fn parameter(&self, value: ValueId) -> Option<&Tensor> {
        match &self.node(value)?.operation {
            Operation::Parameter(name) => self.module.parameters.get(name),
            _ => None,
        }
    }

    /// The tensor of a parameter that nobody can write.
    pub(super) fn constant(&self, value: ValueId) -> Option<&Tensor> {
        (self.parameter(value)).filter(|tensor| self.is_constant(value) && !tensor.is_shared())
    }

    /// The value of a constant that has one float, or is broadcast from one.
    pub(super) fn number(&self, value: ValueId) -> Option<f64> {
        let tensor = self.constant(value)?;
        *self.values[value].number.get_or_init(|| {
            if tensor.layout.span().len() != 1 || tensor.dtype().compute_dtype() != DType::F32 {
                return None;
            }
            let one = tensor.view(Layout::new(&[], &[], tensor.layout.offset()).ok()?);
            let number = one.to_dtype(DType::F32).and_then(|it| it.item::<f32>());
            number.ok().map(f64::from)
        })
    }
}
