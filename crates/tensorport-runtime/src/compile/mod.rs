//! Tracing a function once, and replaying an optimised plan of it.
//!
//! This is what drives the stages, and keeps their results: `trace`, `rewrite` and `partition` give
//! a graph for many sizes, and `lower` and `plan` give a plan for one.

mod constants;
mod graphs;
mod plans;
mod slices;

use crate::lower::kernel_graph::KernelGraph;
use crate::lower::{interpret, lower};
use crate::plan::Instances;
use crate::tensor::{Faults, is_recording};
use crate::trace::Tracer;
use crate::{Bindings, Error, Module, Pass, Plan, Profile, Result, Tensor, TensorFact, untraced};
use graphs::{Graphs, bind, bind_inputs};
use parking_lot::Mutex;
use plans::{Plans, Signature};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_core::graph::Operation;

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
    Compiled::new(Definition::Function(Arc::new(function)))
}

impl Module {
    /// The graph as a function. Its inputs may be on any device.
    pub fn compile(self) -> Compiled {
        Compiled::new(Definition::Graph(Arc::new(self)))
    }
}

/// A function from [`compile`]. Any number of threads may call it, and clones share its plans.
#[derive(Clone)]
pub struct Compiled {
    definition: Definition,
    facts: Option<Vec<TensorFact>>,
    disabled: Vec<Pass>,
    cache: Arc<Cache>,
}

#[derive(Clone)]
enum Definition {
    Function(Arc<Function>),
    Graph(Arc<Module>),
}

#[derive(Default)]
struct Cache {
    graphs: Graphs,
    plans: Mutex<Plans>,
    constants: constants::Constants,
    instances: Arc<Instances>,
    traces: AtomicUsize,
}

impl Compiled {
    fn new(definition: Definition) -> Self {
        Self {
            definition,
            facts: None,
            disabled: Vec::new(),
            cache: Arc::default(),
        }
    }

    /// Declares a fact for each input, such as `"batch,seq,i64"`. A symbol must stand for one size
    /// throughout a call, and a call that does not fit is an error that names the input and the
    /// dimension.
    ///
    /// One trace then serves every size of a symbol, unless the function reads that size as a number.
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
        let facts = facts
            .into_iter()
            .map(|fact| fact.to_string().parse())
            .collect::<Result<_>>()?;
        Ok(Self {
            facts: Some(facts),
            cache: Arc::default(),
            ..self
        })
    }

    /// Switches off one optimisation, to see what it does.
    pub fn without(mut self, pass: Pass) -> Self {
        self.disabled.push(pass);
        Self {
            cache: Arc::default(),
            ..self
        }
    }

    /// Calls the function. Later calls never overwrite its results.
    ///
    /// An input that nothing else holds is updated in place, where the function updates it.
    pub fn call(&self, inputs: impl IntoIterator<Item = Tensor>) -> Result<Vec<Tensor>> {
        self.call_with(inputs.into_iter().collect())
    }

    fn call_with(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if is_recording() || inputs.iter().any(|input| input.placeholder().is_some()) {
            return self.inline(inputs);
        }
        let instances =
            Some(&self.cache.instances).filter(|_| !self.disabled.contains(&Pass::Replay));
        self.plan(&inputs)?.call(inputs, instances)
    }

    /// Inside another trace, the function becomes part of that one's graph.
    fn inline(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        self.bind_declared(&inputs)?;
        match &self.definition {
            Definition::Function(function) => function(inputs),
            Definition::Graph(module) => {
                let bindings = bind_inputs(module, &inputs)?;
                interpret(
                    &graphs::prepare(module, &inputs, &self.disabled)?,
                    inputs,
                    &bindings,
                )
            }
        }
    }

    /// The plan for such inputs, made now if there is none yet. It prints as an explanation.
    pub fn plan(&self, inputs: &[Tensor]) -> Result<Plan> {
        let signature = Signature::of(inputs);
        if let Some(plan) = self.cache.plans.lock().get(&signature) {
            return Ok(plan);
        }
        let plan = untraced(|| {
            let sizes_vary = !self.cache.plans.lock().is_empty();
            let plan = self.new_plan(inputs, sizes_vary)?;
            Plan::compile([&plan])?;
            plan.pack().map(|()| plan)
        })?;
        let _evicted = self.cache.plans.lock().recent.push(signature, plan.clone());
        Ok(plan)
    }

    fn new_plan(&self, inputs: &[Tensor], sizes_vary: bool) -> Result<Plan> {
        let mut kernels = self.kernels(inputs)?;
        self.cache.constants.share(kernels.constants());
        Plan::new(kernels, &self.disabled, sizes_vary)
    }

    /// What [`Plan::peak_memory`] would be for inputs like these, with no weight packed. It compiles
    /// no kernel and keeps no plan, and the inputs may be broadcast from one element.
    pub fn peak_memory(&self, inputs: &[Tensor]) -> Result<usize> {
        untraced(|| Ok(Plan::draft(self.kernels(inputs)?, &self.disabled)?.peak_memory()))
    }

    /// Makes the plans for inputs like these, and compiles and loads their kernels on all cores. The
    /// function keeps them for as long as it lives. Only the inputs' shapes, dtypes and devices
    /// matter, so they may be broadcast from one element.
    ///
    /// It passes over inputs that the function refuses, or that are too large for the device. It stops
    /// at the first that need a second trace, as they do if the function reads a size as a number.
    pub fn precompile(&self, examples: impl IntoIterator<Item = Vec<Tensor>>) -> Result<()> {
        let (mut plans, traces) = (Vec::new(), self.traces().max(1));
        for inputs in examples.into_iter().take_while(|_| self.traces() <= traces) {
            let signature = Signature::of(&inputs);
            let known = self.cache.plans.lock().get(&signature);
            match known.map_or_else(|| untraced(|| self.new_plan(&inputs, true)), Ok) {
                Err(Error::OutOfMemory { .. }) => {}
                Err(error) if is_refusal(&error) => {}
                plan => plans.push((signature, plan?)),
            }
        }
        Plan::compile(plans.iter().map(|it| &it.1))?;
        if let Some(device) = plans.iter().find_map(|it| it.1.indexing_device()) {
            untraced(|| Faults::precompile(device))?;
        }
        self.cache.plans.lock().precompiled.extend(plans);
        Ok(())
    }

    /// The function's kernels for these inputs, from a graph that it has or from a new one.
    fn kernels(&self, inputs: &[Tensor]) -> Result<KernelGraph> {
        let is_traced = matches!(self.definition, Definition::Function(_));
        // A trace holds for sizes above 0 only.
        let is_usable = |bindings: &Bindings| !is_traced || bindings.sizes().all(|it| it.1 > 0);
        if let Some((module, bindings)) = self.cache.graphs.find(inputs, is_usable) {
            self.bind_declared(inputs)?;
            match lower(&module, inputs, &bindings, &self.disabled) {
                // The function may do something else at these sizes, or say better why it cannot.
                Err(error) if is_traced && is_refusal(&error) => {}
                result => return result,
            }
        }
        let module = self.module(inputs)?;
        let bindings = bind_inputs(&module, inputs)?;
        let mut disabled = self.disabled.clone();
        if is_traced && self.facts.is_some() {
            // An op that fails at other sizes must do so even if nothing reads its result. Its
            // kernel is dropped after lowering has checked it.
            disabled.push(Pass::DeadCode);
        }
        let mut module = graphs::prepare(&module, inputs, &disabled)?;
        if !disabled.contains(&Pass::Packing) {
            slices::detach(&mut module, |it| {
                lower(it, inputs, &bindings, &self.disabled)
            })?;
        }
        self.cache.constants.share(module.parameters.values_mut());
        let module = Arc::new(module);
        self.cache.graphs.keep(&module, inputs);
        lower(&module, inputs, &bindings, &self.disabled)
    }

    /// Traces the function on inputs like these, and gives its graph with the tensors that it
    /// captured as parameters. The graph keeps the symbols of the
    /// [declared facts](Self::with_input_facts), but for any whose size was read as a number.
    pub fn module(&self, inputs: &[Tensor]) -> Result<Module> {
        let examples = self.bind_declared(inputs)?;
        let function = match &self.definition {
            Definition::Function(function) => function,
            Definition::Graph(module) => return Ok(Module::clone(module)),
        };
        self.cache.traces.fetch_add(1, Relaxed);
        let (module, _) = Tracer::run(&examples, None, |tracer| {
            let placeholder = |(at, input): (usize, &Tensor)| {
                let fact = self
                    .facts
                    .as_ref()
                    .map_or_else(|| input.fact(), |it| it[at].clone());
                tracer.record_one(Operation::Input(at.to_string()), [], input.device(), fact)
            };
            function(
                inputs
                    .iter()
                    .enumerate()
                    .map(placeholder)
                    .collect::<Result<_>>()?,
            )
        })?;
        Ok(module)
    }

    /// Calls the function once, waiting for each kernel in turn, and gives their times.
    pub fn profile(&self, inputs: impl IntoIterator<Item = Tensor>) -> Result<Profile> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        Profile::measure(&self.plan(&inputs)?, inputs)
    }

    /// How often the function has been traced.
    pub fn traces(&self) -> usize {
        self.cache.traces.load(Relaxed)
    }

    fn bind_declared(&self, inputs: &[Tensor]) -> Result<Bindings> {
        self.facts
            .as_ref()
            .map_or(Ok(Bindings::new()), |facts| bind(facts.iter(), inputs))
    }
}

/// Whether an op refused its operands, which it might not at other sizes.
fn is_refusal(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidArgument { .. } | Error::InvalidShape { .. } | Error::ShapeMismatch { .. }
    )
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled")
            .field("facts", &self.facts)
            .field("traces", &self.traces())
            .finish_non_exhaustive()
    }
}
