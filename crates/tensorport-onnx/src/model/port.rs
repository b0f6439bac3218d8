//! A model's inputs and outputs, as its file declares them.

use crate::error::{Error, Result};
use crate::file::{self, Size, Type};
use crate::value::{Host, Value};
use std::fmt;
use tensorport_runtime::{Device, DeviceClass, Dim, Dims, Tensor, TensorFact};

/// An input or an output of a model. It prints as `input_ids: i64[batch, sequence]`.
#[derive(Clone, Debug)]
pub struct Port(pub(super) file::Port);

impl Port {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its dims and its dtype, if the file declares a tensor of known rank.
    ///
    /// A size that varies is a symbol. That has the file's name for it, with `_` in place of any
    /// character that a symbol cannot have, or else the name of the port and the number of the axis.
    pub fn fact(&self) -> Option<TensorFact> {
        let dtype = self.0.ty.element()?.unpacked()?;
        let dims = self.dims(|axis| format!("{}_{axis}", self.name()))?;
        Some(TensorFact::new(dims, dtype))
    }

    /// Its type in the file.
    #[doc(hidden)]
    pub fn declared(&self) -> &Type {
        &self.0.ty
    }

    pub(super) fn dims(&self, unnamed: impl Fn(usize) -> String) -> Option<Dims> {
        let Type::Tensor {
            dims: Some(dims), ..
        } = &self.0.ty
        else {
            return None;
        };
        let dim = |(axis, size): (usize, &Size)| match size {
            Size::Fixed(size) => Some(Dim::from(*size)),
            Size::Named(name) => symbol(name),
            Size::Unknown => symbol(&unnamed(axis)),
        };
        dims.iter().enumerate().map(dim).collect()
    }

    /// `value`, ready for `device`, or an error if it is not what the file declares. As in ONNX Runtime,
    /// axes that have one name may differ in size.
    pub(super) fn accept(&self, value: Option<Value>, device: &Device) -> Result<Value> {
        let value = match value {
            None if matches!(self.0.ty, Type::Optional(_)) => Value::None,
            None => return Err(self.refuse("no such input".into())),
            Some(value) if !fits(&value, &self.0.ty) => return Err(self.refuse(describe(&value))),
            Some(value) => value,
        };
        let placed = |tensor: Tensor| tensor.to_device(device);
        Ok(match value {
            // A node may read it, which from a GPU would mean a wait.
            Value::Tensor(tensor) if is_at_hand(&tensor) => Value::Tensor(tensor),
            Value::Tensor(tensor) => Value::Tensor(placed(tensor)?),
            Value::Sequence(all) => {
                Value::Sequence(all.into_iter().map(placed).collect::<Result<_, _>>()?)
            }
            Value::None => Value::None,
        })
    }

    pub(super) fn refuse(&self, found: String) -> Error {
        let (name, expected) = (self.name().into(), self.0.ty.to_string());
        Error::Input {
            name,
            expected,
            found,
        }
    }
}

fn is_at_hand(tensor: &Tensor) -> bool {
    tensor.device().info().class == DeviceClass::Cpu
        && !tensor.is_traced()
        && Host::fits(tensor.shape())
}

fn symbol(name: &str) -> Option<Dim> {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    let lead = if name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        ""
    } else {
        "_"
    };
    format!("{lead}{name}").parse().ok()
}

fn fits(value: &Value, declared: &Type) -> bool {
    let has_element = |tensor: &Tensor| {
        // Type 0 is undefined.
        (declared.element()).is_none_or(|it| it.0 == 0 || it.unpacked() == Some(tensor.dtype()))
    };
    match (declared, value) {
        (Type::Unknown, _) | (Type::Optional(_), Value::None) => true,
        (Type::Optional(inner), _) => fits(value, inner),
        (Type::Sequence(_), Value::Sequence(tensors)) => tensors.iter().all(has_element),
        (Type::Tensor { dims, .. }, Value::Tensor(tensor)) => {
            let has_size = |(axis, size): (usize, &Size)| match size {
                Size::Fixed(size) => tensor.size(axis) == Ok(*size),
                _ => true,
            };
            has_element(tensor)
                && dims.as_ref().is_none_or(|dims| {
                    dims.len() == tensor.rank() && dims.iter().enumerate().all(has_size)
                })
        }
        _ => false,
    }
}

pub(super) fn describe(value: &Value) -> String {
    let of = |tensor: &Tensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
    match value {
        Value::Tensor(tensor) => of(tensor),
        Value::Sequence(all) => {
            format!(
                "a sequence ({})",
                Vec::from_iter(all.iter().map(of)).join(", ")
            )
        }
        Value::None => "an empty optional".into(),
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.name, self.0.ty)
    }
}
