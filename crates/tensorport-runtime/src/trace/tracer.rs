//! Recording what a function does to placeholders.
//!
//! A placeholder has dims, which may be symbols, and a layout at example sizes. Ops check their
//! arguments against the examples, and lowering checks them again for any other sizes. Code that
//! reads a size as a number may do anything with it, so that specialises the graph: the symbol is
//! replaced by its example.

use super::Module;
use crate::call_site;
use crate::size::{Size, has_symbols};
use crate::tensor::{self, Placeholder, Recorder, Storage, Tensors};
use crate::{
    Bindings, Content, CustomOp, DType, Device, Dim, Generator, Layout, Result, Scalar, SymInt,
    Tensor, TensorFact,
};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use tensorport_core::Op;
use tensorport_core::graph::{Node, Operation, ValueId, View};

pub(crate) struct Tracer {
    examples: Bindings,
    /// The symbols whose example was read.
    pub(super) specialized: Mutex<Bindings>,
    /// A builder's device, on which nothing can run.
    meta: Option<Device>,
    /// Until it is finished.
    trace: Mutex<Option<Trace>>,
}

#[derive(Default)]
struct Trace {
    module: Module,
    /// The parameter that each captured tensor became, by its storage's address and its layout.
    captured: FxHashMap<(usize, Layout), ValueId>,
    guards: FxHashSet<Dim>,
}

impl Recorder for Tracer {
    fn is_finished(&self) -> bool {
        self.trace.lock().is_none()
    }

    fn specialize(&self, dim: &Dim) {
        for symbol in dim.symbols() {
            if let Some(size) = self.examples.get(symbol) {
                self.tie(symbol, size);
            }
        }
    }

    fn specialize_all(&self) {
        for (symbol, size) in self.examples.sizes() {
            self.tie(symbol, size);
        }
    }
}

impl Tracer {
    /// Traces `function`. It gives the module, and the symbols that had to be specialised.
    pub(crate) fn run(
        examples: &Bindings,
        meta: Option<Device>,
        function: impl FnOnce(&Arc<Self>) -> Result<Vec<Tensor>>,
    ) -> Result<(Module, Bindings)> {
        // Ops treat an empty axis apart, so a symbol stands only for sizes above 0.
        let empty = examples.sizes().filter(|&(_, size)| size == 0);
        let specialized = empty.fold(Bindings::new(), |all, (symbol, _)| all.with(symbol, 0));
        let this = Arc::new(Self {
            examples: examples.clone(),
            specialized: specialized.into(),
            meta,
            trace: Mutex::new(Some(Trace::default())),
        });
        let outputs = tensor::recording(Some(this.clone()), || function(&this));
        let mut trace = this.trace.lock().take().unwrap_or_default();
        let outputs = outputs?;
        let outputs = outputs
            .iter()
            .map(|it| this.value(&mut trace, it))
            .collect::<Result<_>>()?;
        let (mut module, specialized) = (trace.module, this.specialized.lock().clone());
        module.graph.set_outputs(outputs)?;
        module.graph.set_guards(trace.guards.into_iter().collect());
        if specialized != *Bindings::NONE {
            module.graph.specialize(&specialized);
        }
        Ok((module, specialized))
    }

    /// The tracer in which an op on `operands` belongs, if it is not to run at once.
    #[inline]
    pub(crate) fn of<'a>(
        operands: impl IntoIterator<Item = &'a Tensor, IntoIter: Clone>,
    ) -> Option<Arc<Self>> {
        tensor::recorder_of(operands)
    }

    /// That of a tensor which is one of its placeholders.
    #[inline]
    pub(crate) fn of_placeholder(tensor: &Tensor) -> Option<Arc<Self>> {
        tensor.placeholder().and_then(|_| Self::of([tensor]))
    }

    /// That of an op whose results have `dims`. With no input and no symbol, they are constants.
    #[inline]
    pub(crate) fn of_op(
        device: &Device,
        inputs: &[&Tensor],
        dims: &[impl Size],
    ) -> Option<Arc<Self>> {
        if !inputs.is_empty() {
            return Self::of(inputs.iter().copied());
        }
        tensor::current_recorder::<Self>()
            .filter(|it| has_symbols(dims) || it.meta.as_ref() == Some(device))
    }

    /// That of a view. One of a real tensor is itself real, unless its dims have symbols.
    pub(crate) fn of_view(tensor: &Tensor, view: &View) -> Option<Arc<Self>> {
        match tensor.placeholder() {
            Some(_) => Self::of([tensor]),
            None if view.dims().any(Size::is_symbolic) => tensor::current_recorder(),
            None => None,
        }
    }

    /// The size of `dim` in this thread's trace, for work that only guides a choice.
    pub(crate) fn example_of(dim: &Dim) -> Option<usize> {
        dim.fixed()
            .or_else(|| dim.evaluate(&tensor::current_recorder::<Self>()?.examples))
    }

    pub(crate) fn examples(&self) -> &Bindings {
        &self.examples
    }

    /// Notes that what is recorded holds only where `symbol` is `size`.
    fn tie(&self, symbol: &str, size: usize) {
        let mut specialized = self.specialized.lock();
        if specialized.get(symbol).is_none() {
            let reader = || call_site::current().label(true).unwrap_or("the function");
            log::debug!("{} ties a trace to `{symbol}` being {size}", reader());
            *specialized = std::mem::take(&mut *specialized).with(symbol, size);
        }
    }

    /// Notes that what is recorded holds only where `margin` is not negative.
    pub(crate) fn guard(&self, margin: Dim) -> Result<()> {
        let margin = self.specialized.lock().resolve(&margin);
        let is_certain = SymInt::from(&margin).lower_bound() >= Some(0);
        if !is_certain {
            self.trace()?.guards.insert(margin);
        }
        Ok(())
    }

    /// Records an op that has a result of `dims` for each of `dtypes`.
    #[cold]
    pub(crate) fn compute(
        self: &Arc<Self>,
        device: &Device,
        op: &Op,
        inputs: &[&Tensor],
        scalars: &[Scalar],
        dims: &[Dim],
        dtypes: &[DType],
    ) -> Result<Tensors> {
        // In a graph, a map's broadcasts are nodes of their own.
        let operand = |&input: &&Tensor| {
            device.expect_same("dispatch", input.device())?;
            if let Op::Map(_) = op {
                input.broadcast_symbolic(dims)
            } else {
                Ok(input.clone())
            }
        };
        let inputs: Vec<_> = inputs.iter().map(operand).collect::<Result<_>>()?;
        let facts = Vec::from_iter(dtypes.iter().map(|&dtype| TensorFact::new(dims, dtype)));
        self.record(
            Operation::Compute(op.clone(), scalars.into()),
            &inputs,
            device,
            &facts,
        )
    }

    /// Records an operation whose results are dense, and have these facts.
    pub(crate) fn record<'a>(
        self: &Arc<Self>,
        operation: Operation,
        inputs: impl IntoIterator<Item = &'a Tensor>,
        device: &Device,
        facts: &[TensorFact],
    ) -> Result<Tensors> {
        let layout = |fact: &TensorFact| Layout::dense(&self.examples.sizes_of(fact.dims())?);
        let first = self.push(operation, inputs, device, facts)?;
        let result = |(value, fact)| Ok(self.placeholder(value, fact, layout(fact)?, device));
        (first..).zip(facts).map(result).collect()
    }

    /// Records an operation with one result.
    pub(crate) fn record_one<'a>(
        self: &Arc<Self>,
        operation: Operation,
        inputs: impl IntoIterator<Item = &'a Tensor>,
        device: &Device,
        fact: TensorFact,
    ) -> Result<Tensor> {
        Ok(self
            .record(operation, inputs, device, &[fact])?
            .swap_remove(0))
    }

    /// A placeholder for a real tensor.
    pub(crate) fn capture(self: &Arc<Self>, tensor: &Tensor) -> Result<Tensor> {
        let value = self.value(&mut *self.trace()?, tensor)?;
        Ok(self.placeholder(
            value,
            &tensor.fact(),
            tensor.layout.clone(),
            tensor.device(),
        ))
    }

    pub(crate) fn random_key(
        self: &Arc<Self>,
        generator: &Generator,
        on: &Device,
    ) -> Result<Tensor> {
        let number = {
            let generators = &mut self.trace()?.module.generators;
            generators.push(generator.clone());
            generators.len() - 1
        };
        self.record_one(
            Operation::RandomKey(number),
            [],
            on,
            TensorFact::new([2], DType::U32),
        )
    }

    pub(crate) fn add_custom_op(&self, custom: &Arc<dyn CustomOp>) -> Result<()> {
        self.trace()?
            .module
            .custom_ops
            .insert(custom.op(), custom.clone());
        Ok(())
    }

    pub(crate) fn node_count(&self) -> Result<usize> {
        Ok(self.trace()?.module.graph.nodes().len())
    }

    fn trace(&self) -> Result<MappedMutexGuard<'_, Trace>> {
        MutexGuard::try_map(self.trace.lock(), Option::as_mut).map_err(|_| Placeholder::FINISHED)
    }

    /// Adds a node, and gives the first of its results.
    pub(super) fn push<'a>(
        &self,
        operation: Operation,
        inputs: impl IntoIterator<Item = &'a Tensor>,
        device: &Device,
        facts: &[TensorFact],
    ) -> Result<ValueId> {
        let trace = &mut *self.trace()?;
        let inputs: Vec<_> = inputs
            .into_iter()
            .map(|input| self.value(trace, input))
            .collect::<Result<_>>()?;
        let mut node = Node::new(operation, inputs).on(trace.module.number_of(device));
        node.site = call_site::current();
        Ok(trace.module.graph.push(node, facts.iter().cloned())?[0])
    }

    /// The value that `tensor` stands for. A real one becomes a parameter.
    fn value(&self, trace: &mut Trace, tensor: &Tensor) -> Result<ValueId> {
        if let Some(placeholder) = tensor.placeholder() {
            return placeholder.value_in(self);
        }
        let key = (Arc::as_ptr(&tensor.storage).addr(), tensor.layout.clone());
        if let Some(&value) = trace.captured.get(&key) {
            return Ok(value);
        }
        let (module, name) = (
            &mut trace.module,
            format!("captured.{}", trace.captured.len()),
        );
        let content = if tensor.is_shared() {
            Content::Unknown
        } else {
            Content::Constant
        };
        let node = Node::new(Operation::Parameter(name.clone()), []);
        let node = node.on(module.number_of(tensor.device()));
        let value = module
            .graph
            .push(node, [tensor.fact().with_content(content)])?[0];
        module.parameters.insert(name, tensor.clone());
        trace.captured.insert(key, value);
        Ok(value)
    }

    pub(super) fn placeholder(
        self: &Arc<Self>,
        value: ValueId,
        fact: &TensorFact,
        layout: Layout,
        device: &Device,
    ) -> Tensor {
        let is_symbolic = has_symbols(fact.dims());
        let placeholder = Placeholder {
            recorder: self.clone(),
            value,
            device: device.clone(),
            dtype: fact.dtype(),
            symbolic_dims: if is_symbolic {
                fact.dims().into()
            } else {
                Box::default()
            },
        };
        Tensor::new(Storage::Traced(placeholder), layout)
    }
}
