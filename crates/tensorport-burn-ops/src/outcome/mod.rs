//! What a Burn tensor holds, and how ops that return a `Result` serve Burn's, which do not.

mod hollow;

use std::fmt;
use std::sync::Arc;
use tensorport_runtime::{DType, Device, Error, Result, Tensor, untraced};

/// One of our tensors, or the failure that left it without values.
#[derive(Clone)]
pub struct Outcome {
    /// After a failure, a hollow tensor of the right shape and dtype. If those are unknown it has
    /// no axes, which no tensor of Burn's can have.
    tensor: Tensor,
    failure: Option<Arc<Failure>>,
}

struct Failure {
    error: Error,
    /// Where the values should have been.
    device: Device,
}

/// An adapter's type around an [`Outcome`], for which it implements Burn's traits.
pub trait Wrapper: From<Outcome> + Into<Outcome> {
    /// Whether a misuse panics. If not, it travels with the tensor as a device's failure does.
    const PANICS: bool;
}

/// Burn expects a wrong call to panic.
pub fn misuse<T>(error: Error) -> T {
    panic!("{error}")
}

fn is_misuse(error: &Error) -> bool {
    !matches!(
        error,
        Error::OutOfMemory { .. }
            | Error::Backend { .. }
            | Error::DeviceLost { .. }
            | Error::Unsupported { .. }
    )
}

type Op<'a> = &'a dyn Fn(&Device, Vec<Tensor>) -> Result<Vec<Tensor>>;

/// An op with a known number of outputs.
struct Call<'a> {
    op: Op<'a>,
    outputs: usize,
    panics: bool,
}

impl Call<'_> {
    /// Runs the op, or if it fails or an input has failed, learns what it would have given.
    fn run(&self, device: &Device, inputs: Vec<Outcome>) -> Vec<Outcome> {
        // The op takes the tensors themselves, so that it can update one in place.
        let facts: Vec<_> = inputs
            .iter()
            .map(|input| (input.tensor.layout().clone(), input.dtype()))
            .collect();
        let error = match inputs.iter().find_map(|input| input.failure.as_ref()) {
            Some(failure) => failure.error.clone(),
            None => match (self.op)(device, inputs.into_iter().map(|it| it.tensor).collect()) {
                Ok(outputs) => return outputs.into_iter().map(Outcome::from).collect(),
                Err(error) if self.panics && is_misuse(&error) => misuse(error),
                Err(error) => error,
            },
        };
        let outputs = untraced(|| {
            let inputs = facts
                .iter()
                .map(|(layout, dtype)| hollow::tensor(layout.shape(), *dtype));
            (self.op)(&hollow::DEVICE, inputs.collect::<Result<_>>()?)
        });
        let outputs = match outputs {
            Ok(outputs) => outputs,
            Err(error) if self.panics => misuse(error),
            Err(_) => vec![hollow::tensor(&[], DType::F32).unwrap_or_else(misuse); self.outputs],
        };
        let failure = Arc::new(Failure {
            error,
            device: device.clone(),
        });
        let failed = |tensor| Outcome {
            tensor,
            failure: Some(failure.clone()),
        };
        outputs.into_iter().map(failed).collect()
    }
}

/// Runs `op` on `device`, or where its first input is.
fn run<W: Wrapper>(device: Option<Device>, inputs: Vec<W>, outputs: usize, op: Op<'_>) -> Vec<W> {
    let inputs: Vec<Outcome> = inputs.into_iter().map(W::into).collect();
    let device = device
        .or_else(|| Some(inputs.first()?.device().clone()))
        .unwrap_or_else(|| misuse(Error::invalid_argument("op", "it needs a tensor")));
    let call = Call {
        op,
        outputs,
        panics: W::PANICS,
    };
    call.run(&device, inputs).into_iter().map(W::from).collect()
}

fn array<T, const N: usize>(items: Vec<T>) -> [T; N] {
    items
        .try_into()
        .unwrap_or_else(|_| unreachable!("an op keeps the number of its tensors"))
}

/// Applies an op with any number of inputs and `outputs`.
pub fn apply_many<W: Wrapper>(
    inputs: Vec<W>,
    outputs: usize,
    op: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Vec<W> {
    run(None, inputs, outputs, &|_, tensors| op(tensors))
}

/// Applies an op with one output.
pub fn apply<W: Wrapper, const N: usize>(
    inputs: [W; N],
    op: impl Fn([Tensor; N]) -> Result<Tensor>,
) -> W {
    apply_list(inputs.into(), |tensors| op(array(tensors)))
}

/// Applies an op with one output to a list.
pub fn apply_list<W: Wrapper>(inputs: Vec<W>, op: impl Fn(Vec<Tensor>) -> Result<Tensor>) -> W {
    run(None, inputs, 1, &|_, tensors| Ok(vec![op(tensors)?])).remove(0)
}

/// Applies an op with one output, whose last input may be absent.
pub fn apply_optional<W: Wrapper, const N: usize>(
    inputs: [W; N],
    last: Option<W>,
    op: impl Fn([Tensor; N], Option<&Tensor>) -> Result<Tensor>,
) -> W {
    apply_list(inputs.into_iter().chain(last).collect(), |mut tensors| {
        let last = tensors.drain(N..).next();
        op(array(tensors), last.as_ref())
    })
}

/// Applies an op with two outputs.
pub fn apply_pair<W: Wrapper>(x: W, op: impl Fn(&Tensor) -> Result<(Tensor, Tensor)>) -> (W, W) {
    array(apply_many(vec![x], 2, |tensors| {
        Ok(<[_; 2]>::from(op(&tensors[0])?).into())
    }))
    .into()
}

/// A tensor that `op` makes from nothing.
pub fn create<W: Wrapper>(device: Device, op: impl Fn(&Device) -> Result<Tensor>) -> W {
    run(Some(device), Vec::new(), 1, &|on, _| Ok(vec![op(on)?])).remove(0)
}

/// The tensor on another device.
pub fn move_to<W: Wrapper>(x: W, device: Device) -> W {
    let op = |to: &Device, tensors: Vec<Tensor>| Ok(vec![tensors[0].to_device(to)?]);
    run(Some(device), vec![x], 1, &op).remove(0)
}

impl Outcome {
    /// The tensor, or its failure.
    pub fn into_tensor(self) -> Result<Tensor> {
        self.failure
            .map_or(Ok(self.tensor), |failure| Err(failure.error.clone()))
    }

    /// Its sizes.
    pub fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    /// Its dtype.
    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// Where its values are, or should have been.
    pub fn device(&self) -> &Device {
        self.failure
            .as_ref()
            .map_or(self.tensor.device(), |failure| &failure.device)
    }

    /// Gives a shape and a dtype to a result that a misuse left without them.
    pub fn or_declared(mut self, shape: &[usize], dtype: DType) -> Self {
        if self.failure.is_some() && self.shape().is_empty() {
            self.tensor = hollow::tensor(shape, dtype).unwrap_or(self.tensor);
        }
        self
    }
}

impl From<Tensor> for Outcome {
    fn from(tensor: Tensor) -> Self {
        Self {
            tensor,
            failure: None,
        }
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.tensor.fact(), self.device())?;
        match &self.failure {
            Some(failure) => write!(f, ": {}", failure.error),
            None => Ok(()),
        }
    }
}
