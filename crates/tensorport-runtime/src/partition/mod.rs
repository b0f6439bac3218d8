//! The third stage: giving each node its device, with a transfer wherever an operand is elsewhere.

mod residency;
mod subgraphs;

pub(crate) use residency::{Download, Residency};
pub(crate) use subgraphs::{Part, Split, Subgraph};

use crate::{Device, Module, Result};
use tensorport_core::graph::{Node, Operation};

/// The module for a call whose inputs are on these devices. In its graph, every node but a
/// transfer has its operands on its own device, and no value goes to a device twice.
pub(crate) fn partition(module: &Module, inputs: &[Device]) -> Result<Module> {
    let mut placed = module.clone();
    let (mut inputs, mut residency) = (inputs.iter(), Residency::default());
    // The device of each of the new graph's values.
    let mut homes: Vec<Device> = Vec::new();
    placed.graph = module.graph.rebuild(|graph, mut node, facts| {
        let given = matches!(node.operation, Operation::Input(_))
            .then(|| inputs.next())
            .flatten();
        let device = given.map_or_else(|| module.device(node.device), Ok)?;
        node.device = placed.number_of(device);
        for input in &mut node.inputs {
            let fact = graph.values()[*input].clone();
            *input = residency.fetch(*input, &fact, [&homes[*input], device], |source| {
                let transfer = Node::new(Operation::Transfer, [source.value]).on(node.device);
                Ok(graph.push(transfer, [fact.clone()])?[0])
            })?;
            homes.resize(graph.values().len(), device.clone());
        }
        if node.operation == Operation::Transfer {
            return Ok(Some(node.inputs));
        }
        homes.extend(facts.iter().map(|_| device.clone()));
        Ok(Some(graph.push(node, facts.iter().cloned())?.to_vec()))
    })?;
    Ok(placed)
}
