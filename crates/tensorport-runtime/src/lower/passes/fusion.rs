//! Joins element-wise ops with each other, and with the reduction after them.
//!
//! Each node, from the last to the first, pulls in the programs that compute its inputs. Halves
//! are still rounded between the steps, so fusing changes no result.

use super::compose::{Argument, Composition};
use super::through_view::through_view;
use crate::formula::program_of_tensors;
use crate::lower::kernel_graph::{Access, KernelGraph, Node, Provenance, Scalars, ValueId, Work};
use crate::{DType, Result};
use smallvec::SmallVec;
use std::borrow::Cow;
use tensorport_core::Op;
use tensorport_core::op::{BinaryOp, Program, Step, UnaryOp};

/// With its output and its parameters, a kernel then fits WebGPU's eight bindings.
const MOST_INPUTS: usize = 6;
const MOST_SCALARS: usize = 24;
const MOST_STEPS: usize = 256;
/// A program up to this [`cost`] is computed again rather than stored.
const CHEAP: usize = 4;

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let (counts, producers) = (graph.uses(), graph.producers());
    let mut uses = Uses {
        counts,
        earlier: Vec::new(),
    };
    let mut absorbed = vec![false; graph.nodes.len()];
    for at in (0..graph.nodes.len()).rev() {
        if absorbed[at] {
            continue;
        }
        let consumer = &graph.nodes[at];
        // Preparing a kernel is slow, so the device is asked at each step only if it declines the last.
        let mut fused = grow(graph, consumer, &producers, &mut uses, false)?;
        if fused.as_ref().is_some_and(|it| it.0.kernel().is_none()) {
            uses.undo();
            fused = grow(graph, consumer, &producers, &mut uses, true)?;
        }
        uses.earlier.clear();
        if let Some((node, parts)) = fused
            && let Some(node) = node.fusing(consumer, parts.iter().map(|&it| &graph.nodes[it]))
        {
            graph.nodes[at] = node;
            for part in parts {
                absorbed[part] = uses.counts[graph.nodes[part].outputs[0].value] == 0;
            }
        }
    }
    graph.remove_nodes(&absorbed);
    Ok(())
}

/// How often each value is read.
struct Uses {
    counts: Vec<usize>,
    /// What the counts were before each change for the present node.
    earlier: Vec<(ValueId, usize)>,
}

impl Uses {
    fn add(&mut self, reads: &[Access], change: isize) {
        for &Access { value, .. } in reads {
            self.earlier.push((value, self.counts[value]));
            self.counts[value] = self.counts[value].wrapping_add_signed(change);
        }
    }

    fn undo(&mut self) {
        while let Some((value, count)) = self.earlier.pop() {
            self.counts[value] = count;
        }
    }
}

/// `consumer` with all the producers that it can take in, if any, and the positions of those.
fn grow(
    graph: &KernelGraph,
    consumer: &Node,
    producers: &[Option<usize>],
    uses: &mut Uses,
    asks_at_each_step: bool,
) -> Result<Option<(Node, Vec<usize>)>> {
    let Some(mut outer) = Elementwise::of(graph, consumer) else {
        return Ok(None);
    };
    let is_reduction = matches!(
        consumer.op(),
        Some(Op::Reduce { .. } | Op::MapReduce { .. })
    );
    let (mut parts, mut input) = (Vec::new(), 0);
    while let Some(value) = outer.inputs.get(input).map(|it| it.value) {
        input += 1;
        let Some(at) = producers[value] else {
            continue;
        };
        let producer = &graph.nodes[at];
        let Some(fused) = fuse(graph, producer, &outer, is_reduction, uses.counts[value])? else {
            continue;
        };
        if asks_at_each_step && fused.clone().node(graph, consumer)?.kernel().is_none() {
            continue;
        }
        uses.add(&fused.inputs, 1);
        uses.add(&outer.inputs, -1);
        if uses.counts[value] == 0 {
            uses.add(&producer.inputs, -1);
        }
        parts.push(at);
        (outer, input) = (fused, 0);
    }
    if parts.is_empty() {
        return Ok(None);
    }
    Ok(Some((outer.node(graph, consumer)?, parts)))
}

/// What a node computes at each element of its inputs.
#[derive(Clone)]
struct Elementwise<'a> {
    program: Program,
    inputs: Cow<'a, [Access]>,
    /// They are never merged by value, which would make the program, and so the kernel, depend on values.
    scalars: Scalars,
}

impl<'a> Elementwise<'a> {
    /// That of a node which does nothing else with them, but perhaps reduce the results.
    fn of(graph: &KernelGraph, node: &'a Node) -> Option<Self> {
        let Work::Kernel { prepared, scalars } = &node.work else {
            return None;
        };
        let output = &graph.values[node.outputs[0].value];
        let fills_a_new_buffer = node
            .base
            .is_some_and(|base| matches!(graph.values[base].provenance, Provenance::Unfilled))
            && node.outputs[0].layout.is_dense()
            && node.outputs[0].layout.numel() == output.len;
        let identity = || program_of_tensors(|x| x.stored(0), 1, output.dtype).ok();
        let program = match &prepared.key.op {
            Op::Map(program) | Op::MapReduce { program, .. } => program.clone(),
            Op::Reduce { .. } => identity()?,
            Op::Copy if fills_a_new_buffer => identity()?,
            _ => return None,
        };
        Self::new(program, Cow::Borrowed(&node.inputs), scalars.clone())
    }

    fn new(program: Program, inputs: Cow<'a, [Access]>, scalars: Scalars) -> Option<Self> {
        let fits = inputs.len() <= MOST_INPUTS
            && scalars.len() <= MOST_SCALARS
            && program.steps().len() <= MOST_STEPS;
        fits.then_some(Self {
            program,
            inputs,
            scalars,
        })
    }

    /// A node to take the place of `consumer`, which its device may have declined.
    fn node(self, graph: &KernelGraph, consumer: &Node) -> Result<Node> {
        let program = self.program;
        let op = match consumer.op() {
            Some(&(Op::Reduce { op, axes } | Op::MapReduce { op, axes, .. })) => {
                Op::MapReduce { program, op, axes }
            }
            _ => Op::Map(program),
        };
        let output = consumer.outputs[0].clone();
        graph.kernel(&op, self.scalars, self.inputs.into_owned(), output)
    }
}

/// `outer`, with every read of `producer`'s result replaced by its program.
fn fuse(
    graph: &KernelGraph,
    producer: &Node,
    outer: &Elementwise<'_>,
    is_reduction: bool,
    uses: usize,
) -> Result<Option<Elementwise<'static>>> {
    let is_map = matches!(producer.op(), Some(Op::Map(_) | Op::Copy));
    let Some(inner) = is_map.then(|| Elementwise::of(graph, producer)).flatten() else {
        return Ok(None);
    };
    let result = &producer.outputs[0];
    let reads = || outer.inputs.iter().filter(|it| it.value == result.value);
    let is_cheap = cost(&inner.program) <= CHEAP;
    let read_elsewhere = uses > reads().count();
    let read_repeatedly =
        || reads().any(|read| read.layout.may_overlap() || Some(read) != reads().next());
    // Quantised codes are stored, since each reader would otherwise need the floats.
    let dtype_of = |access: &Access| graph.values[access.value].dtype;
    let quantises = matches!(dtype_of(result), DType::U8 | DType::I8)
        && producer.inputs.iter().any(|it| dtype_of(it).is_float());
    if (read_elsewhere && !(is_cheap && producer.inputs.len() <= 1 && !quantises))
        || (!is_cheap && read_repeatedly())
    {
        return Ok(None);
    }
    let counts_positions = inner.program.steps().iter().any(|it| it.0 == Step::Index);
    if counts_positions && (is_reduction || !reads().all(|read| read.is_whole(result))) {
        return Ok(None);
    }

    let mut inputs = Vec::with_capacity(outer.inputs.len() + inner.inputs.len());
    let mut arguments = SmallVec::new();
    for input in outer.inputs.iter() {
        arguments.push(if input.value == result.value {
            let Some(views) = through_view(&input.layout, &result.layout, &inner.inputs)? else {
                return Ok(None);
            };
            let positions = views
                .into_iter()
                .map(|it| position_or_push(&mut inputs, it));
            Argument::Inner(positions.collect())
        } else {
            Argument::Input(position_or_push(&mut inputs, input.clone()))
        });
    }
    if inputs.len() > MOST_INPUTS || (is_reduction && inputs.is_empty()) {
        return Ok(None);
    }
    let composition = Composition {
        outer: outer.program.clone(),
        inner: inner.program,
        inner_scalars: inner.scalars.len(),
        arguments,
    };
    let mut scalars = inner.scalars;
    scalars.extend_from_slice(&outer.scalars);
    let program = composition.program()?;
    Ok(Elementwise::new(program, Cow::Owned(inputs), scalars))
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
