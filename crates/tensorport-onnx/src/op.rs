//! A line of the op table.

use crate::node::Node;
use crate::value::Operand;
use tensorport_runtime::{Result, Tensor};

#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub name: &'static str,
    /// The first opset that this line serves. A line with a later one takes over from it.
    pub since: i64,
    /// Whether it runs once, as the model loads, if its inputs are constant.
    pub folds: bool,
    /// Whether it ties a trace to the sizes of its inputs. Once those change, it runs eagerly, so
    /// that the nodes around it need no trace for each size.
    pub reads_sizes: bool,
    pub import: Import,
}

#[derive(Clone, Copy)]
pub(crate) enum Import {
    One(fn(&Node) -> Result<Tensor>),
    Many(fn(&Node) -> Result<Vec<Tensor>>),
    /// The outputs may be sequences, optionals or values on the host.
    Operands(fn(&mut Node) -> Result<Vec<Operand>>),
    /// It has subgraphs, which the interpreter runs.
    Control(Control),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Control {
    FlexAttention,
    If,
    Loop,
    Scan,
    SequenceMap,
}

/// An op with one output.
pub(crate) const fn one(name: &'static str, import: fn(&Node) -> Result<Tensor>) -> Op {
    Op::new(name, Import::One(import))
}

/// An op with several outputs.
pub(crate) const fn many(name: &'static str, import: fn(&Node) -> Result<Vec<Tensor>>) -> Op {
    Op::new(name, Import::Many(import))
}

/// An op that works on more than a device's tensors.
pub(crate) const fn operands(
    name: &'static str,
    import: fn(&mut Node) -> Result<Vec<Operand>>,
) -> Op {
    Op::new(name, Import::Operands(import))
}

impl Op {
    pub const fn new(name: &'static str, import: Import) -> Self {
        Self {
            name,
            since: 1,
            folds: true,
            reads_sizes: false,
            import,
        }
    }

    pub const fn since(self, since: i64) -> Self {
        Self { since, ..self }
    }

    pub const fn reads_sizes(self) -> Self {
        Self {
            reads_sizes: true,
            ..self
        }
    }

    /// For an op that draws random numbers, or whose result is far larger than its inputs.
    pub const fn never_folded(self) -> Self {
        Self {
            folds: false,
            ..self
        }
    }
}
