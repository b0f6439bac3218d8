//! What a loaded model keeps of a node.

use crate::file::{self, Attribute, ElementType, Initializer, ValueId};
use crate::value::{Host, Number, Operand};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::any::Any;
use std::sync::Arc;
use tensorport_runtime::{Device, Result};

/// A node with its constants loaded. It refers to nothing in the file.
pub(crate) struct Definition {
    /// What errors call it.
    pub label: String,
    pub op_type: String,
    pub opset: i64,
    pub inputs: Vec<Input>,
    /// `None` for one that nothing reads.
    pub outputs: Vec<Option<ValueId>>,
    /// The file's type for each input that is an initialiser or an input of its graph, or has under 8 bits.
    pub declared_types: Vec<Option<ElementType>>,
    /// Those that are neither tensors nor graphs.
    pub attributes: Vec<(String, Attribute)>,
    pub tensor_attributes: Vec<(String, Operand)>,
    /// What was made of constant inputs, by their positions.
    pub prepared: Mutex<FxHashMap<Vec<usize>, Arc<dyn Any + Send + Sync>>>,
}

/// Where a value comes from.
pub(crate) enum Input {
    Absent,
    /// An input of the graph, or the output of a node that runs.
    Variable(ValueId),
    /// It is gone once it has been [prepared](super::Node::prepared).
    Constant(Mutex<Option<Operand>>),
}

impl Definition {
    pub fn new(
        node: &file::Node,
        inputs: Vec<Input>,
        declared_types: Vec<Option<ElementType>>,
        outputs: Vec<Option<ValueId>>,
        device: &Device,
    ) -> Result<Self> {
        let (mut attributes, mut tensor_attributes) = (Vec::new(), Vec::new());
        for (name, attribute) in &node.attributes {
            match attribute {
                Attribute::Tensor(it) => tensor_attributes.push((name.clone(), load(it, device)?)),
                Attribute::Graph(_) => {}
                plain => attributes.push((name.clone(), plain.clone())),
            }
        }
        Ok(Self {
            label: node.to_string(),
            op_type: node.op_type.clone(),
            opset: node.opset,
            inputs,
            outputs,
            declared_types,
            attributes,
            tensor_attributes,
            prepared: Mutex::default(),
        })
    }
}

/// A small initialiser stays on the host until a tensor op needs it.
pub(crate) fn load(initializer: &Initializer, device: &Device) -> Result<Operand> {
    if !Host::fits(initializer.shape()) {
        return initializer.load(device).map(Operand::Tensor);
    }
    let dtype = initializer.dtype()?;
    let elements = Number::from_bytes(&initializer.unpacked_bytes()?, dtype);
    Ok(Operand::Host(Host::new(
        dtype,
        initializer.shape(),
        elements,
    )))
}

impl Input {
    pub fn variable(&self) -> Option<ValueId> {
        match self {
            Self::Variable(id) => Some(*id),
            _ => None,
        }
    }
}
