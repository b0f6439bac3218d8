//! A graph's nodes, and what each can do.

use super::{CallSite, Slice, View};
use crate::{Dim, Op, Scalar};
use serde::{Deserialize, Serialize};

/// A position in [`Graph::values`](super::Graph::values).
pub type ValueId = usize;

/// One operation, with the values that it reads and defines.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// What it does.
    pub operation: Operation,
    /// The values that it reads.
    pub inputs: Vec<ValueId>,
    /// The values that it defines. [`Graph::push`](super::Graph::push) sets them.
    pub outputs: Vec<ValueId>,
    /// Which of the graph's devices its results are on. Most graphs have only device 0.
    #[serde(default)]
    pub device: usize,
    /// The call that it was traced from.
    #[serde(skip)]
    pub site: CallSite,
}

/// What a [`Node`] does. The shape and dtype of its results are in their facts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Operation {
    /// The caller's next tensor, with its name.
    Input(String),
    /// A tensor that is the same at every call, by its name.
    Parameter(String),
    /// Two `u32`, drawn anew at each call from this one of the graph's generators.
    RandomKey(usize),
    /// This size, as a tensor with no axes.
    Size(Dim),
    /// The input's elements in another arrangement, with no copy where that is possible.
    View(View),
    /// An op and its scalars. A scatter's last input is the tensor that it gives an update of.
    Compute(Op, Vec<Scalar>),
    /// The first input, with the second in place of this part of it.
    Assign(Vec<Slice>),
    /// The inputs, joined along this axis.
    Concat(usize),
    /// The input, with its elements side by side in row-major order.
    Contiguous,
    /// The input, on this node's device.
    Transfer,
}

impl Operation {
    /// The dims that it names.
    pub fn dims(&self) -> impl Iterator<Item = &Dim> {
        let (view, part, size) = match self {
            Self::View(view) => (Some(view), &[][..], None),
            Self::Assign(part) => (None, &part[..], None),
            Self::Size(size) => (None, &[][..], Some(size)),
            _ => (None, &[][..], None),
        };
        view.into_iter()
            .flat_map(View::dims)
            .chain(size)
            .chain(part.iter().flat_map(|it| [&it.start, &it.end]))
    }
}

impl Node {
    /// A node on device 0.
    pub fn new(operation: Operation, inputs: impl Into<Vec<ValueId>>) -> Self {
        let site = CallSite::default();
        Self {
            operation,
            inputs: inputs.into(),
            outputs: Vec::new(),
            device: 0,
            site,
        }
    }

    /// The same node on another of the graph's devices.
    pub fn on(self, device: usize) -> Self {
        Self { device, ..self }
    }

    /// Whether it has as many inputs as its operation takes, and `results` results.
    pub(super) fn has_arity(&self, results: usize) -> bool {
        let inputs = self.inputs.len();
        match self.operation {
            Operation::Compute(..) => results > 0,
            Operation::Input(_)
            | Operation::Parameter(_)
            | Operation::RandomKey(_)
            | Operation::Size(_) => (inputs, results) == (0, 1),
            Operation::View(_) | Operation::Contiguous | Operation::Transfer => {
                (inputs, results) == (1, 1)
            }
            Operation::Assign(_) => (inputs, results) == (2, 1),
            Operation::Concat(_) => inputs > 0 && results == 1,
        }
    }
}
