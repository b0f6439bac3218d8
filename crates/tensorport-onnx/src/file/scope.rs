//! What names mean at one place in a file.

use super::graph::ValueId;
use super::proto::{AttributeProto, OperatorSetIdProto};
use super::source::Checked;
use std::collections::HashMap;

/// The names of a graph, or of one call of a function.
pub struct Scope<'a> {
    /// `None` is a function's input that the call leaves out.
    pub values: HashMap<&'a str, Option<ValueId>>,
    /// The graph around a subgraph. A function sees nothing of its caller.
    pub outer: Option<&'a Scope<'a>>,
    pub opsets: &'a Opsets<'a>,
    /// The attributes of the call, within a function.
    pub arguments: Option<&'a Arguments<'a>>,
}

/// The version of each domain.
pub type Opsets<'a> = HashMap<&'a str, i64>;

/// Each attribute, with the scope in which it was written, where its graph's names are looked up.
pub type Arguments<'a> = HashMap<&'a str, (&'a AttributeProto, &'a Scope<'a>)>;

impl<'a> Scope<'a> {
    pub fn new(opsets: &'a Opsets<'a>, arguments: Option<&'a Arguments<'a>>) -> Self {
        Self {
            values: HashMap::new(),
            outer: None,
            opsets,
            arguments,
        }
    }

    pub fn inner(&'a self) -> Self {
        Self {
            outer: Some(self),
            ..Self::new(self.opsets, self.arguments)
        }
    }

    pub fn define(&mut self, name: &'a str, id: Option<ValueId>) -> Checked<()> {
        match self.values.insert(name, id) {
            Some(_) => Err(format!("the value `{name}` is defined twice")),
            None => Ok(()),
        }
    }

    /// `None` for an optional value that is left out.
    pub fn value(&self, name: &str) -> Checked<Option<ValueId>> {
        match (self.values.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&id), _) => Ok(id),
            (None, Some(outer)) => outer.value(name),
            (None, None) => Err(format!("nothing defines the value `{name}`")),
        }
    }

    pub fn values(&self, names: &[String]) -> Checked<Vec<Option<ValueId>>> {
        names.iter().map(|name| self.value(name)).collect()
    }

    /// The attribute itself, or the one that it refers to, unless the call leaves that out.
    pub fn attribute(
        &'a self,
        proto: &'a AttributeProto,
    ) -> Option<(&'a AttributeProto, &'a Self)> {
        match proto.ref_attr_name.as_str() {
            "" => Some((proto, self)),
            name => self.arguments?.get(name).copied(),
        }
    }
}

pub fn opsets(imports: &[OperatorSetIdProto]) -> Opsets<'_> {
    (imports.iter())
        .map(|import| (domain(&import.domain), import.version))
        .collect()
}

/// ONNX's own domain has two names.
pub fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}
