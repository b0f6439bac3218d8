//! A module's forward pass through the runtime's `compile`.

use crate::tensors::{from_list, to_list};
use crate::{BurnTensor, Tensorport, Tensors};
use burn_core::module::{Module, ModuleVisitor, Param};
use burn_tensor::{Bool, Int};
use parking_lot::Mutex;
use std::marker::PhantomData;
use tensorport_runtime::{self as runtime, Plan, Profile, Result};

/// Makes a module's forward pass faster: it is traced once for each set of input shapes, its ops
/// are fused, and later calls replay that plan.
///
/// The module's parameters are constants of the plan. `forward` cannot read its inputs' values,
/// and records no gradients: after training, compile `module.valid()`.
///
/// ```
/// use burn_nn::LinearConfig;
/// use burn_tensor::{Tensor, activation::relu};
/// use tensorport_burn::{Device, Tensorport, compile};
///
/// # use tensorport as _;
/// let device = Device::auto()?;
/// let layer = LinearConfig::new(4, 2).init::<Tensorport>(&device);
/// let fast = compile(layer, |layer, x: Tensor<Tensorport, 2>| relu(layer.forward(x)));
/// assert_eq!(fast.call(Tensor::ones([3, 4], &device))?.dims(), [3, 2]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
pub fn compile<M, I, O>(
    module: M,
    forward: impl Fn(&M, I) -> O + Send + Sync + 'static,
) -> Compiled<I, O>
where
    M: Module<Tensorport> + 'static,
    I: Tensors,
    O: Tensors,
{
    runtime::untraced(|| module.visit(&mut Initializer));
    // A module need not be `Sync`.
    let module = Mutex::new(module);
    let inner = runtime::compile(move |inputs| {
        let module = module.lock().clone();
        to_list(forward(&module, from_list(inputs)?))
    });
    Compiled {
        inner,
        signature: PhantomData,
    }
}

/// Gives lazy parameters their values. Inside a trace, they would be drawn afresh at each call.
struct Initializer;

impl ModuleVisitor<Tensorport> for Initializer {
    fn visit_float<const D: usize>(&mut self, param: &Param<BurnTensor<D>>) {
        param.val();
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<BurnTensor<D, Int>>) {
        param.val();
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<BurnTensor<D, Bool>>) {
        param.val();
    }
}

/// A forward pass from [`compile`]. Any number of threads may call it, and clones share its plans.
#[derive(derive_more::Debug)]
#[debug("{inner:?}")]
pub struct Compiled<I, O> {
    inner: runtime::Compiled,
    signature: PhantomData<fn(I) -> O>,
}

impl<I: Tensors, O: Tensors> Compiled<I, O> {
    /// Runs the forward pass. A failure of the device, or one that an input carries, is an error.
    ///
    /// # Panics
    /// On a misuse inside the pass, such as shapes that do not fit or reading an input's values.
    pub fn call(&self, inputs: I) -> Result<O> {
        from_list(self.inner.call(to_list(inputs)?)?)
    }

    /// The plan for such inputs, made now if there is none yet. It prints as an explanation.
    pub fn plan(&self, inputs: I) -> Result<Plan> {
        self.inner.plan(&to_list(inputs)?)
    }

    /// Runs the forward pass once, and times each of its kernels.
    pub fn profile(&self, inputs: I) -> Result<Profile> {
        self.inner.profile(to_list(inputs)?)
    }
}

impl<I, O> Clone for Compiled<I, O> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            signature: PhantomData,
        }
    }
}
