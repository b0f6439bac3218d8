//! What flows along a model's edges.

mod host;
mod number;
pub(crate) mod sizes;

pub(crate) use host::Host;
pub(crate) use number::Number;

use std::sync::Arc;
use tensorport_runtime::graph::View;
use tensorport_runtime::{DType, Device, Dims, Error, Result, Tensor};

/// An input or an output of a model. An optional that has a value is that value.
#[derive(Clone, Debug)]
pub enum Value {
    /// A tensor.
    Tensor(Tensor),
    /// Tensors of one dtype, whose shapes may differ.
    Sequence(Vec<Tensor>),
    /// An optional with no value.
    None,
}

impl Value {
    /// The tensor, if it is one.
    pub fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<&Tensor> for Value {
    fn from(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.clone())
    }
}

impl From<Vec<Tensor>> for Value {
    fn from(tensors: Vec<Tensor>) -> Self {
        Self::Sequence(tensors)
    }
}

/// A [`Value`] inside a model, where a small tensor may be known on the host.
#[derive(Clone, Debug)]
pub(crate) enum Operand {
    Host(Host),
    /// It is on the model's device, unless it is a small input that came on a CPU.
    Tensor(Tensor),
    Sequence(Arc<Vec<Tensor>>),
    None,
}

impl Operand {
    /// The tensor, on `device`.
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        match self {
            Self::Host(host) => host.tensor(device),
            Self::Tensor(tensor) => tensor.to_device(device),
            _ => Err(self.unexpected("a tensor")),
        }
    }

    pub fn dims(&self) -> Result<Dims> {
        match self {
            Self::Host(host) => Ok(host.shape().iter().map(|&size| size.into()).collect()),
            Self::Tensor(tensor) => Ok(tensor.dims()),
            _ => Err(self.unexpected("a tensor")),
        }
    }

    pub fn dtype(&self) -> Result<DType> {
        match self {
            Self::Host(host) => Ok(host.dtype()),
            Self::Tensor(tensor) => Ok(tensor.dtype()),
            _ => Err(self.unexpected("a tensor")),
        }
    }

    pub fn into_sequence(self) -> Result<Arc<Vec<Tensor>>> {
        match self {
            Self::Sequence(tensors) => Ok(tensors),
            _ => Err(self.unexpected("a sequence")),
        }
    }

    pub fn into_value(self, device: &Device) -> Result<Value> {
        Ok(match self {
            Self::Host(_) | Self::Tensor(_) => Value::Tensor(self.tensor(device)?),
            Self::Sequence(tensors) => Value::Sequence(Arc::unwrap_or_clone(tensors)),
            Self::None => Value::None,
        })
    }

    /// A reshape, a broadcast, a permutation, a slice or a flip. It stays on the host if it can.
    pub fn view(&self, view: View, device: &Device) -> Result<Self> {
        if let Self::Host(host) = self
            && let Some(host) = host.view(&view)
        {
            return Ok(Self::Host(host));
        }
        let tensor = self.tensor(device)?;
        let result = match view {
            View::Reshape(dims) => tensor.reshape_symbolic(&dims),
            View::Broadcast(dims) => tensor.broadcast_symbolic(&dims),
            View::Permute(order) => tensor.permute(order),
            View::Flip(axis) => tensor.flip(axis),
            View::Slice(slice) => {
                let length = slice.end.checked_sub(&slice.start).unwrap_or(0.into());
                let part = tensor.narrow_symbolic(slice.axis, &slice.start, &length)?;
                match slice.step {
                    1 => Ok(part),
                    step => part.slice(slice.axis, .., step),
                }
            }
            other => Err(invalid(format!("no op takes the view {other}"))),
        };
        result.map(Self::Tensor)
    }

    /// Its elements in row-major order. A tensor's are downloaded, unless it is being traced.
    pub fn read(&self) -> Result<Vec<Number>> {
        match self {
            Self::Host(host) => Ok(host.elements().into()),
            Self::Tensor(tensor) if tensor.is_traced() => Err(GRAPH_BREAK),
            Self::Tensor(tensor) if tensor.numel() > MOST_READ => Err(invalid(format!(
                "sizes or settings may have {MOST_READ} elements, not {}",
                tensor.numel()
            ))),
            Self::Tensor(tensor) => Ok(Number::from_bytes(&tensor.to_bytes()?, tensor.dtype())),
            _ => Err(self.unexpected("a tensor")),
        }
    }

    fn unexpected(&self, expected: &str) -> Error {
        let found = match self {
            Self::Host(_) | Self::Tensor(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
            Self::None => "an empty optional",
        };
        invalid(format!("expected {expected}, found {found}"))
    }
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        match value {
            Value::Tensor(tensor) => Self::Tensor(tensor),
            Value::Sequence(tensors) => Self::Sequence(tensors.into()),
            Value::None => Self::None,
        }
    }
}

/// The most elements that are read on the host as sizes or settings.
const MOST_READ: usize = 1 << 20;

/// What a node gives that cannot be traced. Any other [`Error::Trace`] means the same.
pub(crate) const GRAPH_BREAK: Error = Error::Trace {
    op: "onnx",
    reason: "this node needs values on the host, so it cannot be traced",
};

pub(crate) fn invalid(reason: impl ToString) -> Error {
    Error::invalid_argument("onnx", reason)
}
