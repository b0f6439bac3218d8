//! Doing a graph's nodes in order, to real tensors or to placeholders.
//!
//! A graph may come from a file, or from a trace at other sizes, so nothing in it is trusted.

use super::dispatch::{Call, compute};
use crate::call_site;
use crate::tensor::Tensors;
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
    let mut values = Values { tensors: Vec::new(), reads_left: vec![0; graph.values().len()] };
    let reads = graph.nodes().iter().flat_map(|node| &node.inputs).chain(graph.outputs());
    reads.for_each(|&value| values.reads_left[value] += 1);

    for node in graph.nodes() {
        let operands =
            node.inputs.iter().map(|&value| values.read(value)).collect::<Result<_>>()?;
        let facts = &graph.values()[node.outputs[0]..][..node.outputs.len()];
        let results = match &node.operation {
            Operation::Input(_) => inputs.next().into_iter().collect(),
            _ => {
                let evaluation = Evaluation { module, node, facts, bindings };
                call_site::within(node.site, || evaluation.run(operands))?
            }
        };
        if results.len() != facts.len() {
            return Err(invalid(node, "has the wrong number of results"));
        }
        for (result, fact) in results.into_iter().zip(facts) {
            let sizes = fact.dims().iter().map(|dim| dim.evaluate(bindings));
            if result.dtype() != fact.dtype() || !sizes.eq(result.shape().iter().copied().map(Some))
            {
                return Err(invalid(node, &format!("gives {}, not {fact}", result.fact())));
            }
            values.tensors.push(Some(result));
        }
    }
    graph.outputs().iter().map(|&value| values.read(value)).collect()
}

fn invalid(node: &Node, fault: &str) -> Error {
    Error::invalid_argument("graph", format!("%{} = {} {fault}", node.outputs[0], node.operation))
}

struct Values {
    tensors: Vec<Option<Tensor>>,
    reads_left: Vec<usize>,
}

impl Values {
    /// The last read takes the tensor, which frees it early and lets an update work in place.
    fn read(&mut self, value: ValueId) -> Result<Tensor> {
        self.reads_left[value] -= 1;
        let slot = &mut self.tensors[value];
        let tensor = if self.reads_left[value] == 0 { slot.take() } else { slot.clone() };
        tensor.ok_or_else(|| Error::invalid_argument("graph", format!("%{value} is undefined")))
    }
}

struct Evaluation<'a> {
    module: &'a Module,
    node: &'a Node,
    facts: &'a [TensorFact],
    bindings: &'a Bindings,
}

impl Evaluation<'_> {
    fn run(&self, mut operands: SmallVec<[Tensor; 4]>) -> Result<Tensors> {
        let Self { module, node, bindings, .. } = *self;
        let device = module.device(node.device)?;
        let result = match &node.operation {
            Operation::Parameter(name) => {
                module.parameters.get(name).cloned().ok_or_else(|| invalid(node, "has no value"))
            }
            Operation::RandomKey(number) => {
                module.generators.get(*number).unwrap_or(device.generator()).key(device)
            }
            Operation::View(view) => operands[0].rearranged(view.resolved(bindings)),
            Operation::Compute(op, scalars) => return self.compute(op, scalars, operands),
            Operation::Assign(part) => {
                let part = Vec::from_iter(part.iter().map(|slice| slice.resolved(bindings)));
                operands.remove(0).assign(part, &operands[0])
            }
            Operation::Concat(axis) => Tensor::cat(&operands, *axis),
            Operation::Contiguous => operands[0].contiguous(),
            Operation::Transfer => operands[0].to_device(device),
            _ => Err(invalid(node, "is unknown to this runtime")),
        };
        Ok([result?].into())
    }

    fn compute(
        &self,
        op: &Op,
        scalars: &[Scalar],
        mut operands: SmallVec<[Tensor; 4]>,
    ) -> Result<Tensors> {
        let Self { module, node, facts, bindings } = *self;
        if let Op::Custom { .. } = op {
            let custom = module.custom_ops.get(op);
            let custom = custom.ok_or_else(|| invalid(node, "needs `Module::with_custom_op`"))?;
            return Tensor::run_custom(custom, &operands);
        }
        let operand = |fact: &TensorFact| {
            Ok(Operand::new(fact.dtype(), Layout::dense(&bindings.sizes_of(fact.dims())?)?))
        };
        let outputs: SmallVec<[_; 2]> = facts.iter().map(operand).collect::<Result<_>>()?;
        let (device, outputs) = (module.device(node.device)?, &outputs[..]);
        if !(Call { device, op, inputs: &operands, scalars, outputs, custom: None })
            .is_well_formed()
        {
            let given = Vec::from_iter(operands.iter().map(|it| it.fact().to_string())).join("; ");
            return Err(invalid(node, &format!("cannot give {} from {given}", facts[0])));
        }
        match op {
            Op::Copy => Ok([operands[0].copy()?].into()),
            Op::Scatter { .. } => Ok([operands.remove(2).scattered(op.clone(), &operands)?].into()),
            _ => {
                let dtypes: SmallVec<[_; 2]> = facts.iter().map(TensorFact::dtype).collect();
                compute(device, op, &operands, scalars, outputs[0].layout.shape(), &dtypes)
            }
        }
    }
}
