//! Joins element-wise ops with each other, and with the reduction after them.
//!
//! Each node, from the last to the first, pulls in the programs that compute its inputs. Halves
//! are still rounded between the steps, so fusing changes no result.

use super::through_view::through_view;
use crate::formula::Builder;
use crate::lower::kernel_graph::{Access, KernelGraph, Node, Provenance, Scalars, ValueId, Work};
use crate::{DType, Result, Scalar};
use tensorport_core::Op;
use tensorport_core::op::{BinaryOp, Program, Step, StepId, UnaryOp};

/// With its output and its parameters, a kernel then fits WebGPU's eight bindings.
const MOST_INPUTS: usize = 6;
const MOST_SCALARS: usize = 24;
const MOST_STEPS: usize = 256;
/// A program up to this [`cost`] is computed again rather than stored.
const CHEAP: usize = 4;

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let (mut uses, producers) = (graph.uses(), graph.producers());
    let mut absorbed = vec![false; graph.nodes.len()];
    for at in (0..graph.nodes.len()).rev() {
        let mut input = 0;
        while !absorbed[at] && input < graph.nodes[at].inputs.len() {
            let value = graph.nodes[at].inputs[input].value;
            input += 1;
            let Some(producer) = producers[value] else {
                continue;
            };
            let Some(fused) = fuse(graph, &graph.nodes[producer], &graph.nodes[at], uses[value])?
            else {
                continue;
            };
            fused.reads().for_each(|value| uses[value] += 1);
            std::mem::replace(&mut graph.nodes[at], fused)
                .reads()
                .for_each(|value| uses[value] -= 1);
            if uses[value] == 0 {
                absorbed[producer] = true;
                graph.nodes[producer]
                    .reads()
                    .for_each(|value| uses[value] -= 1);
            }
            input = 0;
        }
    }
    graph.remove_nodes(&absorbed);
    Ok(())
}

/// What a node computes at each element of its inputs, if that is all that it does with them.
fn element_program<'a>(graph: &KernelGraph, node: &'a Node) -> Option<(Program, &'a [Scalar])> {
    let Work::Kernel { prepared, scalars } = &node.work else {
        return None;
    };
    let output = &graph.values[node.outputs[0].value];
    let fills_a_new_buffer = node
        .base
        .is_some_and(|base| matches!(graph.values[base].provenance, Provenance::Unfilled))
        && node.outputs[0].layout.is_dense()
        && node.outputs[0].layout.numel() == output.len;
    let identity = || Program::new(vec![(Step::Input(0), output.dtype)]).ok();
    let program = match &prepared.key.op {
        Op::Map(program) | Op::MapReduce { program, .. } => program.clone(),
        Op::Reduce { .. } => identity()?,
        Op::Copy if fills_a_new_buffer => identity()?,
        _ => return None,
    };
    fits(&program, &node.inputs, scalars).then_some((program, scalars))
}

fn fits(program: &Program, inputs: &[Access], scalars: &[Scalar]) -> bool {
    inputs.len() <= MOST_INPUTS
        && scalars.len() <= MOST_SCALARS
        && program.steps().len() <= MOST_STEPS
}

/// `consumer`, with every read of `producer`'s result replaced by its program.
fn fuse(
    graph: &KernelGraph,
    producer: &Node,
    consumer: &Node,
    uses: usize,
) -> Result<Option<Node>> {
    let (Some(Op::Map(_) | Op::Copy), Some(outer_op)) = (producer.op(), consumer.op()) else {
        return Ok(None);
    };
    let Some(outer) = element_program(graph, consumer) else {
        return Ok(None);
    };
    let Some(inner) = element_program(graph, producer) else {
        return Ok(None);
    };
    let result = &producer.outputs[0];
    let reads = || {
        consumer
            .inputs
            .iter()
            .filter(|input| input.value == result.value)
    };
    let is_cheap = cost(&inner.0) <= CHEAP;
    let read_elsewhere = uses > reads().count();
    let read_repeatedly =
        reads().any(|read| read.layout.may_overlap() || Some(read) != reads().next());
    // Quantised codes are stored, since each reader would otherwise need the floats.
    let dtype_of = |access: &Access| graph.values[access.value].dtype;
    let quantises = matches!(dtype_of(result), DType::U8 | DType::I8)
        && producer.inputs.iter().any(|it| dtype_of(it).is_float());
    if (read_elsewhere && !(is_cheap && producer.inputs.len() <= 1 && !quantises))
        || (read_repeatedly && !is_cheap)
    {
        return Ok(None);
    }
    let is_reduction = matches!(outer_op, Op::Reduce { .. } | Op::MapReduce { .. });
    let counts_positions = inner.0.steps().iter().any(|(step, _)| *step == Step::Index);
    if counts_positions && (is_reduction || !reads().all(|read| read.is_whole(result))) {
        return Ok(None);
    }

    let mut joined = Joined::default();
    let mut arguments = Vec::new();
    for input in &consumer.inputs {
        arguments.push(if input.value == result.value {
            let Some(views) = through_view(&input.layout, &result.layout, &producer.inputs)? else {
                return Ok(None);
            };
            let arguments: Vec<_> = views
                .into_iter()
                .map(|view| joined.input(graph, view))
                .collect();
            joined.append(&inner, &arguments, producer.outputs[0].value)
        } else {
            joined.input(graph, input.clone())
        });
    }
    let last = joined.append(&outer, &arguments, consumer.outputs[0].value);
    let program = joined.builder.finish(last)?;
    let (inputs, scalars) = (
        joined.inputs,
        Scalars::from_iter(joined.scalars.iter().map(|scalar| scalar.2)),
    );
    if !fits(&program, &inputs, &scalars) || (is_reduction && inputs.is_empty()) {
        return Ok(None);
    }
    let op = match *outer_op {
        Op::Reduce { op, axes } | Op::MapReduce { op, axes, .. } => {
            Op::MapReduce { program, op, axes }
        }
        _ => Op::Map(program),
    };
    Ok(graph
        .kernel(&op, scalars, inputs, consumer.outputs[0].clone())?
        .fusing(consumer, [producer]))
}

/// A program under construction, with its operands.
#[derive(Default)]
struct Joined {
    builder: Builder,
    inputs: Vec<Access>,
    /// Each with the node's result and the slot that it came from. They are never merged by value,
    /// which would make the program, and so the kernel, depend on values.
    scalars: Vec<(ValueId, usize, Scalar)>,
}

impl Joined {
    fn input(&mut self, graph: &KernelGraph, view: Access) -> StepId {
        let dtype: DType = graph.values[view.value].dtype;
        self.builder
            .push(Step::Input(position_or_push(&mut self.inputs, view)), dtype)
            .value
    }

    /// Adds the steps of a program whose inputs are `arguments`, and gives its result.
    fn append(
        &mut self,
        (program, scalars): &(Program, &[Scalar]),
        arguments: &[StepId],
        owner: ValueId,
    ) -> StepId {
        let mut values = Vec::with_capacity(program.steps().len());
        for &(step, dtype) in program.steps() {
            let step = match step {
                Step::Input(input) => {
                    values.push(arguments[input]);
                    continue;
                }
                Step::Scalar(slot) => Step::Scalar(position_or_push(
                    &mut self.scalars,
                    (owner, slot, scalars[slot]),
                )),
                _ => step.map_operands(|value| values[value]),
            };
            values.push(self.builder.push(step, dtype).value);
        }
        values[values.len() - 1]
    }
}

fn position_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            list.push(item);
            list.len() - 1
        })
}

/// Roughly how many additions' worth of time a program takes for each element.
fn cost(program: &Program) -> usize {
    let of_step = |&(step, _): &(Step, DType)| match step {
        _ if step.is_leaf() => 0,
        Step::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not, _) => 1,
        Step::Unary(..) | Step::Binary(BinaryOp::Pow | BinaryOp::Rem | BinaryOp::Atan2, ..) => 8,
        Step::Binary(BinaryOp::Div, ..) => 3,
        _ => 1,
    };
    program.steps().iter().map(of_step).sum()
}
