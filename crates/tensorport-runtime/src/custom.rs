//! Users' own ops.

use crate::device::KernelSource;
use crate::{Attributes, Result, Tensor, TensorFact};
use std::sync::Arc;
use tensorport_core::{Backend, Offer, Op, Request};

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
    /// Names the op. Kernels are cached by name and attributes, so two ops that agree in both
    /// must compute the same thing.
    fn name(&self) -> String;

    /// The op's settings, if it has any. A saved graph holds them.
    fn attributes(&self) -> Attributes {
        Attributes::new()
    }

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
pub struct CustomOffer(Offer);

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

impl dyn CustomOp {
    /// The op as a graph and a plugin see it.
    pub(crate) fn op(&self) -> Op {
        Op::Custom {
            name: self.name(),
            attributes: self.attributes(),
        }
    }
}

impl KernelSource for Arc<dyn CustomOp> {
    fn offer(&self, backend: &dyn Backend, request: &Request) -> Result<Offer> {
        Ok(self.kernel(backend, request)?.0)
    }
}
