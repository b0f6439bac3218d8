//! What a Burn tensor holds, and how ops that return a `Result` serve Burn's, which do not.

mod data;
mod hollow;

pub(crate) use data::execution_error;

use crate::{Device, dtype};
use burn_backend::{Shape, TensorMetadata};
use std::fmt;
use std::sync::Arc;
use tensorport_runtime::{self as runtime, Error, Result, Tensor, untraced};

/// What a float, integer or `bool` Burn tensor holds: one of ours, or the failure that left it
/// without values.
#[derive(Clone)]
pub struct Primitive {
    /// After a failure, a hollow tensor of the right shape and dtype.
    tensor: Tensor,
    failure: Option<Arc<Failure>>,
}

struct Failure {
    error: Error,
    /// Where the values should have been.
    device: runtime::Device,
}

impl Failure {
    /// Panics unless `error` is the device's doing.
    fn new(error: Error, device: &runtime::Device) -> Arc<Self> {
        match error {
            Error::OutOfMemory { .. }
            | Error::Backend { .. }
            | Error::DeviceLost { .. }
            | Error::Unsupported { .. } => Arc::new(Self {
                error,
                device: device.clone(),
            }),
            _ => misuse(error),
        }
    }
}

/// Burn expects a wrong call to panic.
pub(crate) fn misuse<T>(error: Error) -> T {
    panic!("{error}")
}

type Op<'a> = &'a dyn Fn(&runtime::Device, Vec<Tensor>) -> Result<Vec<Tensor>>;

/// Runs `op`, or if the device fails or an input has failed, learns what it would have given.
fn run(device: &runtime::Device, inputs: Vec<Primitive>, op: Op<'_>) -> Vec<Primitive> {
    // The op takes the tensors themselves, so that it can update one in place.
    let facts: Vec<_> = inputs
        .iter()
        .map(|input| (input.tensor.layout().clone(), input.tensor.dtype()))
        .collect();
    let failure = match inputs.iter().find_map(|input| input.failure.as_ref()) {
        Some(failure) => Failure::new(failure.error.clone(), device),
        None => match op(
            device,
            inputs.into_iter().map(|input| input.tensor).collect(),
        ) {
            Ok(outputs) => return outputs.into_iter().map(Primitive::new).collect(),
            Err(error) => Failure::new(error, device),
        },
    };
    let outputs = untraced(|| {
        let inputs = facts
            .iter()
            .map(|(layout, dtype)| hollow::tensor(layout.shape(), *dtype));
        op(&hollow::DEVICE, inputs.collect::<Result<_>>()?)
    });
    let failed = |tensor| Primitive {
        tensor,
        failure: Some(failure.clone()),
    };
    outputs
        .unwrap_or_else(misuse)
        .into_iter()
        .map(failed)
        .collect()
}

fn array<T, const N: usize>(items: Vec<T>) -> [T; N] {
    items
        .try_into()
        .unwrap_or_else(|_| unreachable!("an op keeps the number of its tensors"))
}

/// Applies an op with any number of inputs and outputs.
pub(crate) fn apply_many(
    inputs: Vec<Primitive>,
    op: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Vec<Primitive> {
    let first = inputs
        .first()
        .unwrap_or_else(|| misuse(Error::invalid_argument("op", "it needs a tensor")));
    run(&first.device().0, inputs, &|_, tensors| op(tensors))
}

/// Applies an op with one output.
pub(crate) fn apply<const N: usize>(
    inputs: [Primitive; N],
    op: impl Fn([Tensor; N]) -> Result<Tensor>,
) -> Primitive {
    apply_list(inputs.into(), |tensors| op(array(tensors)))
}

/// Applies an op with one output to a list.
pub(crate) fn apply_list(
    inputs: Vec<Primitive>,
    op: impl Fn(Vec<Tensor>) -> Result<Tensor>,
) -> Primitive {
    apply_many(inputs, |tensors| Ok(vec![op(tensors)?])).remove(0)
}

/// Applies an op with one output, whose last input may be absent.
pub(crate) fn apply_optional<const N: usize>(
    inputs: [Primitive; N],
    last: Option<Primitive>,
    op: impl Fn([Tensor; N], Option<&Tensor>) -> Result<Tensor>,
) -> Primitive {
    apply_list(inputs.into_iter().chain(last).collect(), |mut tensors| {
        let last = tensors.drain(N..).next();
        op(array(tensors), last.as_ref())
    })
}

impl Primitive {
    pub(crate) fn new(tensor: Tensor) -> Self {
        Self {
            tensor,
            failure: None,
        }
    }

    /// A tensor that `op` makes from nothing.
    pub(crate) fn create(device: &Device, op: impl Fn(&runtime::Device) -> Result<Tensor>) -> Self {
        run(&device.0, Vec::new(), &|device, _| Ok(vec![op(device)?])).remove(0)
    }

    /// Applies an op with two outputs.
    pub(crate) fn pair(self, op: impl Fn(&Tensor) -> Result<(Tensor, Tensor)>) -> (Self, Self) {
        array(apply_many(vec![self], |tensors| {
            Ok(<[_; 2]>::from(op(&tensors[0])?).into())
        }))
        .into()
    }

    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        self.failure
            .map_or(Ok(self.tensor), |failure| Err(failure.error.clone()))
    }

    pub(crate) fn device(&self) -> Device {
        Device(
            self.failure
                .as_ref()
                .map_or(self.tensor.device(), |it| &it.device)
                .clone(),
        )
    }

    pub(crate) fn move_to(self, device: &Device) -> Self {
        run(&device.0, vec![self], &|device, tensors| {
            Ok(vec![tensors[0].to_device(device)?])
        })
        .remove(0)
    }
}

impl TensorMetadata for Primitive {
    fn dtype(&self) -> burn_backend::DType {
        dtype::burns(self.tensor.dtype()).unwrap_or_else(misuse)
    }

    fn shape(&self) -> Shape {
        self.tensor.shape().into()
    }

    fn rank(&self) -> usize {
        self.tensor.rank()
    }
}

impl fmt::Debug for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Primitive({} on {}", self.tensor.fact(), self.device())?;
        match &self.failure {
            Some(failure) => write!(f, ": {})", failure.error),
            None => write!(f, ")"),
        }
    }
}
