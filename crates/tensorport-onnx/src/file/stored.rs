//! A `.pb` file, which holds one input or output of a model.

use super::initializer::Initializer;
use super::proto::{ContainerProto, TensorProto};
use super::source::{Checked, ModelBytes};
use super::tensors::TensorReader;
use super::types::Type;
use crate::error::{Error, Result};
use std::path::Path;

/// A value in a file. An optional that has a value is that value.
#[derive(Clone, Debug)]
pub enum Stored {
    Tensor(Initializer),
    Sequence(Vec<Initializer>),
    None,
}

impl Stored {
    /// Nothing in the file says which message it is, so the `declared` type does.
    pub fn open(path: &Path, declared: &Type) -> Result<Self> {
        let read = |source: ModelBytes| {
            let reader = TensorReader::new(&source);
            match declared {
                Type::Sequence(_) => sequence(&source.decode("sequence")?, &reader),
                Type::Optional(_) => optional(&source.decode("optional")?, &reader),
                Type::Map => Err("maps are not supported".into()),
                _ => Ok(Self::Tensor(
                    reader.dense(&source.decode::<TensorProto>("tensor")?)?,
                )),
            }
        };
        (ModelBytes::open(path).and_then(read)).map_err(|reason| Error::file(path, reason))
    }
}

fn sequence(proto: &ContainerProto, reader: &TensorReader) -> Checked<Stored> {
    if !proto.sequences.is_empty() || !proto.optionals.is_empty() {
        return Err("a sequence may hold only tensors".into());
    }
    let tensors = proto.tensors.iter().map(|tensor| reader.dense(tensor));
    tensors.collect::<Checked<_>>().map(Stored::Sequence)
}

fn optional(proto: &ContainerProto, reader: &TensorReader) -> Checked<Stored> {
    match (&proto.tensors[..], &proto.sequences[..]) {
        ([tensor], _) => reader.dense(tensor).map(Stored::Tensor),
        (_, [inner]) => sequence(inner, reader),
        _ => Ok(Stored::None),
    }
}
