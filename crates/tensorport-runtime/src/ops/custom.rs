//! Users' own ops.

use crate::dispatch::Call;
use crate::{Bindings, Error, Layout, Result, Tensor, TensorFact};
use std::sync::Arc;
use tensorport_core::{Backend, Offer, Op, Operand, Request};

/// An op of your own: a decomposition that runs everywhere and, if you like, kernels for the
/// backends that you know.
///
/// ```
/// use tensorport_runtime::{CustomOp, Result, Tensor, TensorFact};
///
/// struct Hypot;
///
/// impl CustomOp for Hypot {
///     fn name(&self) -> String {
///         "example::hypot".into()
///     }
///     fn output_facts(&self, inputs: &[TensorFact]) -> Result<Vec<TensorFact>> {
///         Ok(vec![inputs[0].unify(&inputs[1])?])
///     }
///     fn decompose(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
///         Ok(vec![inputs[0].square()?.add(inputs[1].square()?)?.sqrt()?])
///     }
/// }
///
/// # use tensorport_ndarray as _;
/// # let device = tensorport_runtime::Device::auto()?;
/// let sides = Tensor::from_slice(&[3f32, 4.], [2], &device)?.unbind(0)?;
/// assert_eq!(Tensor::custom(Hypot, &sides)?[0].item::<f32>()?, 5.0);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
pub trait CustomOp: Send + Sync + 'static {
    /// Names the op and any settings that it has. Kernels are cached by name, so two ops with one
    /// name must compute the same thing.
    fn name(&self) -> String;

    /// Checks the inputs, and gives each output's shape and dtype.
    fn output_facts(&self, inputs: &[TensorFact]) -> Result<Vec<TensorFact>>;

    /// The op's definition in tensor ops, which runs wherever it has no kernel.
    fn decompose(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Offers a kernel, as [`Backend::prepare`] does. To see whether `backend` is one that you
    /// know, downcast it through [`Any`](std::any::Any).
    fn kernel(&self, _backend: &dyn Backend, _request: &Request) -> Result<CustomOffer> {
        Ok(CustomOffer::decline("it has no kernel"))
    }
}

/// A [`CustomOp`]'s answer to a request. Its author vouches for the kernel, which the runtime
/// launches unchecked.
pub struct CustomOffer(pub(crate) Offer);

impl CustomOffer {
    /// Passes on an offer.
    ///
    /// # Safety
    /// A kernel in it must be sound to launch for any backend and request that this is returned for,
    /// and must write valid elements to all of its outputs.
    pub unsafe fn new(offer: Offer) -> Self {
        Self(offer)
    }

    /// Leaves the op to its decomposition.
    pub fn decline(reason: impl Into<String>) -> Self {
        Self(Offer::decline(reason))
    }
}

impl Tensor {
    /// Runs a user's op on one or more inputs, all on one device.
    pub fn custom(op: impl CustomOp, inputs: &[Self]) -> Result<Vec<Self>> {
        run_custom(Arc::new(op), inputs)
    }
}

fn run_custom(custom: Arc<dyn CustomOp>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let lacks =
        |what| Error::invalid_argument("custom", format!("`{}` has no {what}", custom.name()));
    let device = inputs.first().ok_or_else(|| lacks("input"))?.device();
    inputs.iter().try_for_each(|input| device.expect_same("custom", input.device()))?;
    let facts = custom.output_facts(&inputs.iter().map(Tensor::fact).collect::<Vec<_>>())?;
    let operand = |fact: &TensorFact| {
        Ok(Operand::new(fact.dtype(), Layout::dense(&fact.shape(&Bindings::new())?)?))
    };
    let outputs = &facts.iter().map(operand).collect::<Result<Vec<_>>>()?;
    if outputs.is_empty() {
        return Err(lacks("output"));
    }
    let op = &Op::Custom { name: custom.name() };
    Ok(Call { device, op, inputs, scalars: &[], outputs, custom: Some(&custom) }
        .run(None)?
        .into_vec())
}
