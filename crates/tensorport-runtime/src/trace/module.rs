//! A graph together with what its names and numbers refer to.

use crate::{CustomOp, Device, Error, Generator, Graph, Result, Tensor};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use tensorport_core::Op;

/// A [`Graph`] with its parameters' values, ready to [compile](Self::compile).
///
/// [`Compiled::module`](crate::Compiled::module) gives that of a traced function. The example of
/// [`GraphBuilder`](crate::GraphBuilder) makes one from a graph.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Module({} nodes on {devices:?})", graph.nodes().len())]
pub struct Module {
    pub(crate) graph: Graph,
    pub(crate) parameters: BTreeMap<String, Tensor>,
    /// By the graph's numbers. Any beyond these is the first.
    pub(crate) devices: Vec<Device>,
    /// By the graph's numbers. Any beyond these is its device's.
    pub(crate) generators: Vec<Generator>,
    pub(crate) custom_ops: FxHashMap<Op, Arc<dyn CustomOp>>,
}

impl Module {
    /// Places all of `graph` on `device`. Each of its parameters is moved there from `parameters`,
    /// which may have others too.
    pub fn new(
        graph: Graph,
        parameters: &BTreeMap<String, Tensor>,
        device: &Device,
    ) -> Result<Self> {
        let mut placed = BTreeMap::new();
        for (name, fact) in graph.parameters() {
            let missing = || Error::invalid_argument("graph", format!("`{name}` has no value"));
            let tensor = parameters.get(name).ok_or_else(missing)?;
            fact.unify(&tensor.fact())
                .map_err(|error| error.about(format!("parameter `{name}`")))?;
            placed.insert(name.into(), tensor.to_device(device)?);
        }
        Ok(Self {
            graph,
            parameters: placed,
            devices: vec![device.clone()],
            ..Self::default()
        })
    }

    /// Supplies the custom op that the graph names with this one's name and attributes.
    pub fn with_custom_op(mut self, op: impl CustomOp) -> Self {
        self.custom_ops
            .insert((&op as &dyn CustomOp).op(), Arc::new(op));
        self
    }

    /// The graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The value of each of the graph's parameters.
    pub fn parameters(&self) -> &BTreeMap<String, Tensor> {
        &self.parameters
    }

    /// The same module around another graph, without the parameters that this one does not need.
    pub(crate) fn with_graph(&self, mut graph: Graph) -> Self {
        graph.set_guards(self.graph.guards().into());
        let value = |(name, _)| self.parameters.get_key_value::<str>(name);
        let parameters = graph.parameters().filter_map(value);
        Self {
            parameters: parameters
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            graph,
            devices: self.devices.clone(),
            generators: self.generators.clone(),
            custom_ops: self.custom_ops.clone(),
        }
    }

    pub(crate) fn device(&self, number: usize) -> Result<&Device> {
        let device = self.devices.get(number).or(self.devices.first());
        device.ok_or_else(|| Error::invalid_argument("graph", "its module has no device"))
    }

    /// The graph's number for `device`, which is added if it has none.
    pub(crate) fn number_of(&mut self, device: &Device) -> usize {
        self.devices
            .iter()
            .position(|known| known == device)
            .unwrap_or_else(|| {
                self.devices.push(device.clone());
                self.devices.len() - 1
            })
    }
}
