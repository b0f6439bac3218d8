//! Making a graph with no device and no values.

use super::Tracer;
use crate::{
    Bindings, Content, DType, Device, DeviceClass, DeviceInfo, Error, Graph, Result, Tensor,
    TensorFact,
};
use std::sync::Arc;
use tensorport_core::graph::Operation;
use tensorport_core::{Backend, Buffer, Offer, Request};

/// Declares a graph's inputs and parameters, as placeholders on which tensor ops add nodes.
///
/// ```
/// use std::collections::BTreeMap;
/// use tensorport_runtime::{Bindings, DType, Device, GraphBuilder, Module, Tensor};
///
/// let graph = GraphBuilder::build(&Bindings::new().with("batch", 2), |graph| {
///     let x = graph.input("x", "batch,3,f32")?;
///     Ok(vec![x.linear(&graph.parameter("weight", "1,3,f32")?, None)?.relu()?])
/// })?;
/// assert!(graph.to_string().contains("%2: batch,1,f32 = linear %0 %1"));
///
/// # use tensorport_ndarray as _;
/// let device = Device::auto()?;
/// let weights = BTreeMap::from([("weight".into(), Tensor::ones([1, 3], DType::F32, &device)?)]);
/// let function = Module::new(graph, &weights, &device)?.compile();
/// let outputs = function.call([Tensor::ones([5, 3], DType::F32, &device)?])?;
/// assert_eq!(outputs[0].to_vec::<f32>()?, [3.0; 5]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("GraphBuilder {{ .. }}")]
pub struct GraphBuilder {
    tracer: Arc<Tracer>,
    device: Device,
}

impl GraphBuilder {
    /// The graph of what `body` does, whose outputs are its results.
    ///
    /// Ops check their arguments at the sizes in `examples`, which has one above 0 for each symbol.
    /// Reading a symbol's size as a number, as [`Tensor::shape`] does, is an error, since the graph
    /// would hold for that size alone. [`Tensor::dims`] reads it as a symbol.
    pub fn build(
        examples: &Bindings,
        body: impl FnOnce(&Self) -> Result<Vec<Tensor>>,
    ) -> Result<Graph> {
        let info = DeviceInfo::new("a graph under construction", DeviceClass::Cpu);
        let device = Device::from_backend("meta".parse()?, info, Arc::new(Meta));
        let (module, specialized) = Tracer::run(examples, Some(device.clone()), |tracer| {
            body(&Self {
                tracer: tracer.clone(),
                device,
            })
        })?;
        let invalid = |reason| Error::invalid_argument("graph", reason);
        if let Some((symbol, size)) = specialized.sizes().next() {
            return Err(invalid(format!(
                "it would hold only where `{symbol}` is {size}"
            )));
        }
        match module.parameters.is_empty() {
            true => Ok(module.graph),
            false => Err(invalid(NO_VALUES.into())),
        }
    }

    /// The next input, with a fact such as `"batch,128,f32"`.
    pub fn input(&self, name: &str, fact: impl ToString) -> Result<Tensor> {
        self.declare(Operation::Input(name.into()), fact.to_string().parse()?)
    }

    /// A tensor whose value a [`Module`](crate::Module) gives by this name.
    pub fn parameter(&self, name: &str, fact: impl ToString) -> Result<Tensor> {
        let fact = fact
            .to_string()
            .parse::<TensorFact>()?
            .with_content(Content::Constant);
        self.declare(Operation::Parameter(name.into()), fact)
    }

    /// The placeholders' device, on which [`Tensor::ones`] and its kin add nodes too.
    pub fn device(&self) -> &Device {
        &self.device
    }

    fn declare(&self, operation: Operation, fact: TensorFact) -> Result<Tensor> {
        self.tracer.record_one(operation, [], &self.device, fact)
    }
}

const NO_VALUES: &str = "a graph holds no tensor's values; declare a parameter for them";

/// A backend with no memory and no kernels, like PyTorch's meta device.
struct Meta;

fn no_values<T>() -> Result<T> {
    Err(Error::Trace {
        op: "graph",
        reason: NO_VALUES,
    })
}

// SAFETY: it hands out no buffer and no kernel.
unsafe impl Backend for Meta {
    fn alloc(&self, _: DType, _: usize) -> Result<Buffer> {
        no_values()
    }

    unsafe fn write(&self, _: &Buffer, _: &[u8]) -> Result<()> {
        no_values()
    }

    unsafe fn read(&self, _: &Buffer, _: usize, _: &mut [u8]) -> Result<()> {
        no_values()
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, _: &Request) -> Result<Offer> {
        no_values()
    }
}
