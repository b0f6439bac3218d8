//! Lowering for devices that compile whole graphs: each subgraph becomes one kernel, and the other
//! nodes are lowered as ever.
//!
//! A device that runs only graphs leaves those others to the host. A value stays where it was
//! made until something needs it elsewhere, so only the edges of a subgraph are transferred.

mod claims;

use super::interpret::interpret_node;
use super::kernel_graph::KernelGraph;
use super::partition_report::{self, Partition};
use super::recorder::Lowering;
use crate::device::Prepared;
use crate::partition::{Part, Split, Subgraph};
use crate::tensor::{Held, Inputs, Placeholder, current_recorder};
use crate::{Bindings, Device, Error, Module, Result, Tensor, call_site};
use claims::Claimed;
use std::sync::Arc;
use tensorport_core::graph::{Node, Operation, ValueId};
use tensorport_core::{Claim, Request};

pub(super) fn has_compiler(module: &Module) -> bool {
    (module.devices.iter()).any(|it| it.backend().graph_compiler().is_some())
}

pub(super) fn lower(
    module: &Module,
    inputs: &[Tensor],
    bindings: &Bindings,
) -> Result<KernelGraph> {
    let Claimed { mut module, claims } = claims::claim(module, inputs, bindings)?;
    let devices = module.devices.clone();
    let host = |device: &Device| {
        let host = device.info().graphs_only.then(|| device.host())??;
        Some(module.number_of(&host))
    };
    let hosts = Vec::from_iter(devices.iter().map(host));
    let is_claimed = Vec::from_iter(claims.iter().map(|it| *it == Some(Claim::Claimed)));
    let split = Split::new(&module.graph, &is_claimed);
    let (parts, mut partition) = (split.parts()?, Partition::default());
    let kernels = Lowering::run(inputs, parts.len(), |inputs| {
        let mut walk = Walk {
            module: &module,
            split: &split,
            hosts: &hosts,
            lowering: current_recorder().ok_or(Placeholder::FINISHED)?,
            values: vec![None; module.graph.values().len()],
            partition: &mut partition,
        };
        let mut inputs = inputs.into_iter();
        for part in &parts {
            match part {
                Part::Subgraph(subgraph) => walk.compile(subgraph)?,
                Part::Unclaimed(node) if matches!(node.operation, Operation::Input(_)) => {
                    walk.values[node.outputs[0]] = inputs.next()
                }
                Part::Unclaimed(node) => {
                    let claim = claims[split.producer(node.outputs[0])].as_ref();
                    call_site::within(node.site, || walk.run(node, claim))?
                }
            }
        }
        let output = |&value: &ValueId| {
            let home = module.graph.nodes()[split.producer(value)].device;
            walk.get_on(value, module.device(home)?)
        };
        module.graph.outputs().iter().map(output).collect()
    })?;
    Ok(KernelGraph {
        partition,
        ..kernels
    })
}

struct Walk<'a> {
    module: &'a Module,
    split: &'a Split<'a>,
    /// For each device that runs only graphs, the module's number for its host.
    hosts: &'a [Option<usize>],
    lowering: Arc<Lowering>,
    /// Each on whichever device made it. Claimed views are never here.
    values: Vec<Option<Tensor>>,
    partition: &'a mut Partition,
}

impl Walk<'_> {
    fn get(&self, value: ValueId) -> Result<Tensor> {
        let undefined = || Error::invalid_argument("graph", format!("%{value} is undefined"));
        let root = self.values[self.split.root(value)].clone();
        let mut tensor = root.ok_or_else(undefined)?;
        for view in Vec::from_iter(self.split.views(value)).into_iter().rev() {
            tensor = interpret_node(self.module, view, view.device, vec![tensor])?.swap_remove(0);
        }
        Ok(tensor)
    }

    fn get_on(&self, value: ValueId, device: &Device) -> Result<Tensor> {
        let tensor = self.get(value)?;
        match tensor.device() == device {
            true => Ok(tensor),
            false => tensor.move_span(device),
        }
    }

    fn define(&mut self, values: &[ValueId], results: impl IntoIterator<Item = Tensor>) {
        for (&value, result) in values.iter().zip(results) {
            self.values[value] = Some(result);
        }
    }

    fn run(&mut self, node: &Node, claim: Option<&Claim>) -> Result<()> {
        let (module, device) = (self.module, self.module.device(node.device)?);
        let refusal = match claim {
            Some(Claim::Declined(reason)) => {
                let refusal = format!("{}: {reason}", partition_report::name(&node.operation));
                self.partition.add_unclaimed(device, &refusal);
                Some(refusal)
            }
            _ => None,
        };
        let run_on = |number: usize| {
            let operand = |&value: &ValueId| match node.operation {
                Operation::View(_) | Operation::Transfer => self.get(value),
                _ => self.get_on(value, module.device(number)?),
            };
            let operands = node.inputs.iter().map(operand).collect::<Result<_>>()?;
            Ok(interpret_node(module, node, number, operands)?.into())
        };
        let results = match refusal.zip(self.hosts[node.device]) {
            Some((refusal, host)) => self.lowering.hosted(device, refusal, || run_on(host))?,
            None => run_on(node.device)?,
        };
        self.define(&node.outputs, results);
        Ok(())
    }

    fn compile(&mut self, subgraph: &Subgraph) -> Result<()> {
        let device = self.module.device(subgraph.device)?;
        let compiler = (device.backend().graph_compiler())
            .ok_or_else(|| Error::backend(device, "its graph compiler has gone"))?;
        let dense = |values: &[ValueId]| -> Result<Vec<_>> {
            (values.iter().map(|&it| self.get_on(it, device)?.dense())).collect()
        };
        let (inputs, parameters) = (dense(&subgraph.inputs)?, dense(&subgraph.parameters)?);
        let held: Vec<_> = parameters.iter().map(hold).collect::<Result<_>>()?;
        let buffers = Vec::from_iter(held.iter().map(Held::buffer));
        // SAFETY: the parameters are dense and on this device. Nobody outside the runtime has their
        // buffers, and the partition keeps their tensors, so nothing updates or reuses those.
        let kernel = device.watch(unsafe { compiler.compile(&subgraph.graph, &buffers) })?;
        drop(held);
        let prepared = Prepared::of_subgraph(Request::of_subgraph(&subgraph.graph)?, kernel);
        let inputs = Inputs::from_iter(&inputs);
        let results = self
            .lowering
            .record(device, &prepared, &inputs, &[], None)?;
        self.partition
            .add_subgraph(device, &subgraph.graph, parameters);
        self.define(&subgraph.outputs, results);
        Ok(())
    }
}

/// A parameter's plain elements, unless a bad index has spoiled them.
fn hold(parameter: &Tensor) -> Result<Held<'_>> {
    let memory = parameter.memory("compile")?;
    memory.faults.check()?;
    memory.plain()
}
