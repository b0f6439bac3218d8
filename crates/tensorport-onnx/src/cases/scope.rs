//! The cases that are out of scope.

use crate::file::{Attribute, Document, ElementType, Node};

/// Why a case may be left out.
pub enum Exclusion {
    /// It may be refused, but may not give a wrong result.
    Unsupported(String),
    /// Its expected values are random draws.
    Random(String),
}

impl Exclusion {
    pub fn of(document: &Document) -> Option<Self> {
        let graph = &document.graph;
        let uses = |test: fn(&Node) -> bool| graph.all_nodes().any(test);
        if uses(|node| node.domain.ends_with(".training")) {
            Some(Self::Unsupported("training".into()))
        } else if uses(has_training_mode) {
            Some(Self::Random("training".into()))
        } else {
            let ports = graph.inputs.iter().chain(&graph.outputs);
            let lacking = (ports.filter_map(|port| port.ty.element()))
                .chain(graph.all_nodes().filter_map(cast_target))
                .find(|element| element.0 != 0 && element.dtype().is_none());
            lacking.map(|element| Self::Unsupported(format!("the type {element}")))
        }
    }
}

fn has_training_mode(node: &Node) -> bool {
    node.op_type == "Dropout" && matches!(node.inputs.get(2), Some(Some(_)))
}

fn cast_target(node: &Node) -> Option<ElementType> {
    match (&*node.op_type, node.attribute("to")?) {
        ("Cast", &Attribute::Int(to)) => Some(ElementType(to.try_into().ok()?)),
        _ => None,
    }
}
