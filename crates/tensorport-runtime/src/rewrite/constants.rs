//! Constant folding: splits off the work that is the same at every call and every size.

use super::dead_code;
use crate::{Content, Graph, Result, TensorFact};
use tensorport_core::Op;
use tensorport_core::graph::{Node, Operation, ValueId};

/// A graph in two parts.
pub(crate) struct Folding {
    /// It has no input, and runs once.
    pub(crate) constants: Graph,
    /// What `rest` calls the outputs of that, which are among its parameters.
    pub(crate) names: Vec<String>,
    pub(crate) rest: Graph,
}

/// `None` if there is nothing to fold, as in most traces, whose constants were computed as they ran.
pub(crate) fn fold_constants(graph: &Graph) -> Result<Option<Folding>> {
    let is_constant = constant_values(graph);
    let is_folded = |node: &Node| {
        is_constant[node.outputs[0]] && !matches!(node.operation, Operation::Parameter(_))
    };
    if !graph.nodes().iter().any(is_folded) {
        return Ok(None);
    }
    let mut is_read = vec![false; is_constant.len()];
    let readers = graph.nodes().iter().filter(|node| !is_folded(node));
    readers
        .flat_map(|node| &node.inputs)
        .chain(graph.outputs())
        .for_each(|&it| is_read[it] = true);
    let folded = graph
        .nodes()
        .iter()
        .filter(|node| is_folded(node))
        .flat_map(|node| &node.outputs);
    let needed: Vec<ValueId> = folded.copied().filter(|&value| is_read[value]).collect();

    let mut whole = graph.clone();
    whole.set_outputs(needed.clone())?;
    let constants = whole.rebuild(|graph, node, facts| match is_constant[node.outputs[0]] {
        true => Ok(Some(graph.push(node, facts.iter().cloned())?.to_vec())),
        false => Ok(None),
    })?;
    let rest = graph.rebuild(|graph, node, facts| {
        if !is_folded(&node) {
            return Ok(Some(graph.push(node, facts.iter().cloned())?.to_vec()));
        }
        let parameter = |(&value, fact): (&ValueId, &TensorFact)| {
            let parameter = Node::new(Operation::Parameter(name(value)), []).on(node.device);
            Ok(graph.push(parameter, [fact.clone().with_content(Content::Constant)])?[0])
        };
        node.outputs
            .iter()
            .zip(facts)
            .map(parameter)
            .collect::<Result<_>>()
            .map(Some)
    })?;
    let constants = dead_code::run(&constants, |_| false)?;
    let rest = dead_code::run(&rest, |it| !matches!(it, Operation::Parameter(_)))?;
    Ok(Some(Folding {
        constants,
        names: needed.into_iter().map(name).collect(),
        rest,
    }))
}

/// The NUL keeps it apart from the names in any file.
fn name(value: ValueId) -> String {
    format!("\0folded.{value}")
}

pub(super) fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut known = Vec::with_capacity(graph.values().len());
    for node in graph.nodes() {
        let facts = &graph.values()[known.len()..][..node.outputs.len()];
        let verdict = is_constant(node, facts, |value| known[value]);
        known.extend(facts.iter().map(|_| verdict));
    }
    known
}

/// Whether a node's results, which have these `facts`, can be folded. `input` says so of its inputs.
pub(super) fn is_constant(
    node: &Node,
    facts: &[TensorFact],
    input: impl Fn(ValueId) -> bool,
) -> bool {
    let verdict = match node.operation {
        Operation::Input(_) | Operation::RandomKey(_) => false,
        // Folding it would keep the floats of a quantised weight.
        Operation::Compute(Op::Dequantize(_), _) => false,
        Operation::Parameter(_) => facts.iter().all(|fact| fact.content() != Content::Unknown),
        _ => node.inputs.iter().all(|&value| input(value)),
    };
    let mut dims = facts
        .iter()
        .flat_map(TensorFact::dims)
        .chain(node.operation.dims());
    verdict && dims.all(|dim| dim.fixed().is_some())
}
