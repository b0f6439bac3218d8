//! Doing a graph's nodes in order, to real tensors or to placeholders.
//!
//! A graph may come from a file, or from a trace at other sizes, so nothing in it is trusted.

use super::dispatch::{Call, run};
use crate::call_site;
use crate::size::to_dims;
use crate::tensor::{Inputs, Tensors};
use crate::trace::Tracer;
use crate::{Bindings, Error, Layout, Module, Result, Scalar, Tensor, TensorFact};
use smallvec::SmallVec;
use tensorport_core::graph::{Node, Operation, ValueId};
use tensorport_core::{Op, Operand};

/// The outputs of the module's graph, whose symbols `bindings` has.
pub(crate) fn interpret(
    module: &Module,
    inputs: Vec<Tensor>,
    bindings: &Bindings,
) -> Result<Vec<Tensor>> {
    let (graph, mut inputs) = (&module.graph, inputs.into_iter());
    let mut reads_left = vec![0; graph.values().len()];
    let reads = graph
        .nodes()
        .iter()
        .flat_map(|node| &node.inputs)
        .chain(graph.outputs());
    reads.for_each(|&value| reads_left[value] += 1);
    let values = Vec::with_capacity(graph.values().len());
    let mut state = Interpreter {
        module,
        bindings,
        values,
        reads_left,
    };

    for node in graph.nodes() {
        let first = node.outputs[0];
        let facts = &graph.values()[first..][..node.outputs.len()];
        match &node.operation {
            Operation::Input(_) => state.values.push(inputs.next()),
            _ => call_site::within(node.site, || state.run(node, facts))?,
        }
        if state.values.len() != first + facts.len() {
            return Err(invalid(node, "has the wrong number of results"));
        }
        for (value, fact) in (first..).zip(facts) {
            let result = state.get(value)?;
            if !result.fits(fact, bindings) {
                return Err(invalid(
                    node,
                    &format!("gives {}, not {fact}", result.fact()),
                ));
            }
        }
        node.inputs.iter().for_each(|&value| state.release(value));
    }
    graph
        .outputs()
        .iter()
        .map(|&value| state.take(value))
        .collect()
}

/// The results of one node of a checked graph with fixed dims, on the module's device of this number.
pub(super) fn interpret_node(
    module: &Module,
    node: &Node,
    device: usize,
    operands: Vec<Tensor>,
) -> Result<Vec<Tensor>> {
    let (count, mut local) = (operands.len(), node.clone().on(device));
    local.inputs = (0..count).collect();
    let mut state = Interpreter {
        module,
        bindings: Bindings::NONE,
        values: operands.into_iter().map(Some).collect(),
        reads_left: vec![usize::MAX; count],
    };
    let facts = &module.graph.values()[node.outputs[0]..][..node.outputs.len()];
    state.run(&local, facts)?;
    Ok(state.values.drain(count..).flatten().collect())
}

fn invalid(node: &Node, fault: &str) -> Error {
    Error::invalid_argument(
        "graph",
        format!("%{} = {} {fault}", node.outputs[0], node.operation),
    )
}

fn undefined(value: ValueId) -> Error {
    Error::invalid_argument("graph", format!("%{value} is undefined"))
}

struct Interpreter<'a> {
    module: &'a Module,
    bindings: &'a Bindings,
    /// Those defined so far. Each is dropped after its last read.
    values: Vec<Option<Tensor>>,
    reads_left: Vec<usize>,
}

impl Interpreter<'_> {
    #[inline]
    fn get(&self, value: ValueId) -> Result<&Tensor> {
        self.values[value].as_ref().ok_or_else(|| undefined(value))
    }

    fn operands(&self, values: &[ValueId]) -> Result<Inputs<'_>> {
        let mut operands = Inputs::new();
        for &value in values {
            operands.push(self.get(value)?);
        }
        Ok(operands)
    }

    /// The tensor itself at its last read, which lets an update work in place.
    fn take(&mut self, value: ValueId) -> Result<Tensor> {
        let slot = &mut self.values[value];
        let tensor = if self.reads_left[value] == 1 {
            slot.take()
        } else {
            slot.clone()
        };
        tensor.ok_or_else(|| undefined(value))
    }

    fn release(&mut self, value: ValueId) {
        self.reads_left[value] -= 1;
        if self.reads_left[value] == 0 {
            self.values[value] = None;
        }
    }

    /// Defines the node's results.
    fn run(&mut self, node: &Node, facts: &[TensorFact]) -> Result<()> {
        let (
            Self {
                module, bindings, ..
            },
            inputs,
        ) = (&*self, &node.inputs[..]);
        let (module, bindings, device) = (*module, *bindings, module.device(node.device)?);
        let result = match &node.operation {
            Operation::Parameter(name) => module
                .parameters
                .get(name)
                .cloned()
                .ok_or_else(|| invalid(node, "has no value")),
            Operation::RandomKey(number) => module
                .generators
                .get(*number)
                .unwrap_or(device.generator())
                .key(device),
            Operation::Size(size) => {
                Tensor::from_dim(&bindings.size_of(size)?.into(), facts[0].dtype(), device)
            }
            Operation::View(view) => self.get(inputs[0])?.rearranged_at(view, bindings),
            Operation::Compute(op, scalars) => return self.compute(node, op, scalars, facts),
            Operation::Assign(part) => {
                let part = Vec::from_iter(part.iter().map(|slice| slice.resolved(bindings)));
                self.take(inputs[0])?.assign(&part, self.get(inputs[1])?)
            }
            Operation::Concat(axis) => Tensor::cat(&self.operands(inputs)?, *axis),
            Operation::Contiguous => self.get(inputs[0])?.contiguous(),
            Operation::Transfer => self.get(inputs[0])?.to_device(device),
            _ => Err(invalid(node, "is unknown to this runtime")),
        };
        self.values.push(Some(result?));
        Ok(())
    }

    fn compute(
        &mut self,
        node: &Node,
        op: &Op,
        scalars: &[Scalar],
        facts: &[TensorFact],
    ) -> Result<()> {
        let (device, operands) = (
            self.module.device(node.device)?,
            self.operands(&node.inputs)?,
        );
        let mut outputs = SmallVec::<[_; 2]>::new();
        for fact in facts {
            let layout = Layout::dense(&self.bindings.sizes_of(fact.dims())?)?;
            outputs.push(Operand::new(fact.dtype(), layout));
        }
        let call = Call {
            device,
            op,
            inputs: &operands,
            scalars,
            outputs: &outputs,
            custom: None,
        };
        let shape = outputs[0].layout.shape();
        let results: Tensors = match op {
            Op::Custom { .. } => {
                let missing = || invalid(node, "needs `Module::with_custom_op`");
                Tensor::run_custom(
                    self.module.custom_ops.get(op).ok_or_else(missing)?,
                    &operands,
                )?
            }
            _ if !call.is_well_formed() => {
                let given =
                    Vec::from_iter(operands.iter().map(|it| it.fact().to_string())).join("; ");
                return Err(invalid(
                    node,
                    &format!("cannot give {} from {given}", facts[0]),
                ));
            }
            Op::Copy => [operands[0].copy()?].into(),
            Op::Dequantize(_) => {
                let (bytes, dtype) = (operands[0].deferred()?, outputs[0].dtype);
                [run(op, &[&bytes], scalars, shape, dtype)?].into()
            }
            Op::Scatter { .. } => {
                drop(operands);
                let target = self.take(node.inputs[2])?;
                let updated = target.scattered(op.clone(), &self.operands(&node.inputs[..2])?)?;
                self.values.push(Some(updated));
                return Ok(());
            }
            _ => match Tracer::of_op(device, &operands, shape) {
                None => call.run(None)?,
                Some(tracer) => {
                    let dtypes = Vec::from_iter(facts.iter().map(TensorFact::dtype));
                    tracer.compute(device, op, &operands, scalars, &to_dims(shape), &dtypes)?
                }
            },
        };
        drop(operands);
        self.values.extend(results.into_iter().map(Some));
        Ok(())
    }
}
