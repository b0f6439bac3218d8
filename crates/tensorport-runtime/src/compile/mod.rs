//! Tracing a function once, and replaying an optimised plan of it.
//!
//! A call flows through `trace` into a `graph`, through the `passes`, and by way of `status` and
//! `memory` into a `plan`. That is then `run`, from its second call on as a `replay`.

mod constants;
mod explain;
mod graph;
mod memory;
mod passes;
mod plan;
mod profile;
mod replay;
mod run;
mod status;
mod trace;

pub(crate) use constants::Lineage;
pub use passes::Pass;
pub use plan::Plan;
pub use profile::{KernelTime, Profile};
pub(crate) use trace::{Placeholder, Trace};

use crate::{Bindings, DType, Device, Error, Layout, Result, Tensor, TensorFact};
use graph::Source;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A function keeps the plans of this many signatures, and drops the one unused for longest.
const MOST_PLANS: usize = 64;

type Function = dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>> + Send + Sync;

/// Makes a function of tensors faster: it is traced once for each set of input shapes, dtypes and
/// devices, its ops are fused, and later calls replay that plan.
///
/// Captured tensors are constants, and ops on them alone run once, while tracing. So does every
/// other side effect of `function`, but for random draws, which differ at each call.
///
/// ```
/// use tensorport_runtime::{DType, Device, Tensor, compile};
///
/// # use tensorport_ndarray as _;
/// let device = Device::auto()?;
/// let scaled = compile(|inputs| Ok(vec![inputs[0].mul(2.0)?.add(1.0)?]));
/// let x = Tensor::ones([3], DType::F32, &device)?;
/// assert_eq!(scaled.plan(&[x.clone()])?.kernel_count(), 1);
/// assert_eq!(scaled.call([x])?[0].to_vec::<f32>()?, [3.0; 3]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
pub fn compile(
    function: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Compiled {
    Compiled {
        function: Arc::new(function),
        facts: None,
        disabled: Vec::new(),
        cache: Arc::default(),
    }
}

/// Runs `body` as if this thread were tracing nothing, so that its random draws happen once and
/// the compiled functions that it calls run their own plans.
pub fn untraced<T>(body: impl FnOnce() -> T) -> T {
    Trace::within(None, body)
}

/// A function from [`compile`]. Any number of threads may call it, and clones share its plans.
#[derive(Clone)]
pub struct Compiled {
    function: Arc<Function>,
    facts: Option<Vec<TensorFact>>,
    disabled: Vec<Pass>,
    cache: Arc<Cache>,
}

#[derive(Default)]
struct Cache {
    /// The most recently used first.
    plans: Mutex<VecDeque<(Vec<Input>, Plan)>>,
    constants: constants::Constants,
    instances: Arc<replay::Instances>,
    traces: AtomicUsize,
}

/// What a plan is specialised on, for one input.
struct Input {
    device: Device,
    dtype: DType,
    shape: Vec<usize>,
}

impl Input {
    fn admits(&self, tensor: &Tensor) -> bool {
        (&self.device, self.dtype, &self.shape[..])
            == (tensor.device(), tensor.dtype(), tensor.shape())
    }
}

impl Compiled {
    /// Declares a fact for each input, such as `"batch,seq,i64"`. A symbol must stand for one size
    /// throughout a call, and a call that does not fit is an error that names the input and the
    /// dimension.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let totals = compile(|x| Ok(vec![x[0].sum(-1)?])).with_input_facts(["batch,3,f32"])?;
    /// assert!(totals.call([Tensor::ones([5, 3], DType::F32, &device)?]).is_ok());
    /// assert!(totals.call([Tensor::ones([5, 4], DType::F32, &device)?]).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn with_input_facts(self, facts: impl IntoIterator<Item = impl ToString>) -> Result<Self> {
        let facts =
            facts.into_iter().map(|fact| fact.to_string().parse()).collect::<Result<_>>()?;
        Ok(Self { facts: Some(facts), cache: Arc::default(), ..self })
    }

    /// Switches off one optimisation, to see what it does.
    pub fn without(mut self, pass: Pass) -> Self {
        self.disabled.push(pass);
        Self { cache: Arc::default(), ..self }
    }

    /// Calls the function. Later calls never overwrite its results.
    ///
    /// An input that nothing else holds is updated in place, where the function updates it.
    pub fn call(&self, inputs: impl IntoIterator<Item = Tensor>) -> Result<Vec<Tensor>> {
        self.call_with(inputs.into_iter().collect())
    }

    fn call_with(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if Trace::is_active() || inputs.iter().any(|input| input.placeholder().is_some()) {
            // Inside another trace, the function becomes part of that one's plan.
            self.check(&inputs)?;
            return (self.function)(inputs);
        }
        let plan = self.plan(&inputs)?;
        plan.0.run(inputs, |frame| match self.disabled.contains(&Pass::Replay) {
            true => frame.launch_all(),
            false => self.cache.instances.run(&plan.0, frame),
        })
    }

    /// The plan for such inputs, made now if there is none yet. It prints as an explanation.
    pub fn plan(&self, inputs: &[Tensor]) -> Result<Plan> {
        let fits = |signature: &[Input]| {
            signature.len() == inputs.len()
                && signature.iter().zip(inputs).all(|(it, tensor)| it.admits(tensor))
        };
        let mut plans = self.cache.plans.lock();
        if let Some(at) = plans.iter().position(|(signature, _)| fits(signature)) {
            plans.make_contiguous()[..=at].rotate_right(1);
            return Ok(plans[0].1.clone());
        }
        drop(plans);

        self.check(inputs)?;
        let describe = |it: &Tensor| Input {
            device: it.device().clone(),
            dtype: it.dtype(),
            shape: it.shape().into(),
        };
        let signature: Vec<_> = inputs.iter().map(describe).collect();
        let mut graph = self.trace(&signature)?;
        self.cache.constants.share(&mut graph);
        let plan = untraced(|| Plan::new(graph, &self.disabled))?;

        let mut plans = self.cache.plans.lock();
        plans.retain(|(signature, _)| !fits(signature));
        plans.push_front((signature, plan.clone()));
        plans.truncate(MOST_PLANS);
        Ok(plan)
    }

    /// Calls the function once, waiting for each kernel in turn, and gives their times.
    pub fn profile(&self, inputs: impl IntoIterator<Item = Tensor>) -> Result<Profile> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        Profile::measure(&self.plan(&inputs)?.0, inputs)
    }

    /// How often the function has been traced.
    pub fn traces(&self) -> usize {
        self.cache.traces.load(Relaxed)
    }

    fn trace(&self, signature: &[Input]) -> Result<graph::Graph> {
        self.cache.traces.fetch_add(1, Relaxed);
        let trace = Trace::new();
        let placeholder = |input: &Input| {
            trace.source(Source::Input, Layout::dense(&input.shape)?, input.dtype, &input.device)
        };
        let placeholders = signature.iter().map(placeholder).collect::<Result<_>>()?;
        trace.finish(Trace::within(Some(trace.clone()), || (self.function)(placeholders)))
    }

    fn check(&self, inputs: &[Tensor]) -> Result<()> {
        let Some(facts) = &self.facts else { return Ok(()) };
        if facts.len() != inputs.len() {
            let reason = format!("the function takes {} inputs, not {}", facts.len(), inputs.len());
            return Err(Error::invalid_argument("call", reason));
        }
        let mut bindings = Bindings::new();
        for (at, (fact, input)) in facts.iter().zip(inputs).enumerate() {
            fact.unify_in(&input.fact(), &mut bindings).map_err(|mut error| {
                if let Error::FactMismatch { subject, .. } = &mut error {
                    *subject = format!("input {at}");
                }
                error
            })?;
        }
        Ok(())
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled")
            .field("facts", &self.facts)
            .field("traces", &self.traces())
            .finish_non_exhaustive()
    }
}
