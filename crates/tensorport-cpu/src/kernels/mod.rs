//! One kernel for each op.
//!
//! Kernels work on raw pointers, and all rest on the duties of [`Kernel::launch`]: each buffer
//! holds every position of its layout, inputs are written, and outputs are ours alone. Threads
//! that share a launch write disjoint parts of its outputs.
//!
//! [`Kernel::launch`]: tensorport_core::Kernel::launch

mod attention;
mod conv;
mod depthwise;
mod index;
mod map;
mod matmul;
mod normalize;
mod order;
mod pool;
mod reduce;
mod rope;
mod rows;
mod small;
mod sort;
mod stage;
mod tiny;
mod window;

use crate::{backend::Cpu, memory::Ptr};
use smallvec::SmallVec;
use tensorport_core::op::Step;
use tensorport_core::{Buffer, DType, Launch, Offer, Op, Operand, Request, Result};

pub fn prepare(cpu: Cpu, request: &Request) -> Result<Offer> {
    let (inputs, outputs) = (&request.inputs[..], &request.outputs[..]);
    let is_f64 = outputs.first().is_some_and(|output| output.dtype == DType::F64);
    Ok(match request.op {
        Op::Softmax { .. }
        | Op::Norm { .. }
        | Op::Attention { .. }
        | Op::Rope { .. }
        | Op::Linear { activation: Some(_), .. }
            if is_f64 =>
        {
            Offer::decline("its kernel computes in f32")
        }
        Op::Map(ref program) => match small::SmallMap::new(cpu.level, request, program) {
            Some(small) => Offer::kernel(small),
            None => Offer::kernel(map::Map::new(cpu, program, inputs, &outputs[0])),
        },
        Op::Copy => Offer::kernel(map::Map::copy(cpu, &inputs[0].layout, &outputs[0])),
        Op::Reduce { op, axes } => {
            let identity = [(Step::Input(0), inputs[0].dtype)];
            Offer::kernel(reduce::Reduce::new(cpu, &identity, op, axes, inputs)?)
        }
        Op::MapReduce { .. } if inputs.is_empty() => Offer::decline("no input gives it a shape"),
        Op::MapReduce { ref program, op, axes } => {
            Offer::kernel(reduce::Reduce::new(cpu, program.steps(), op, axes, inputs)?)
        }
        Op::MatMul => match tiny::TinyProducts::new(&cpu, request) {
            Some(tiny) => Offer::kernel(tiny),
            None => Offer::kernel(matmul::MatMul::new(cpu, request)),
        },
        Op::Linear { bias, activation, residual } => {
            Offer::kernel(matmul::Linear::new(cpu, inputs, bias, activation, residual))
        }
        Op::Gather { axis } => Offer::kernel(index::Gather::new(cpu, request, axis)),
        Op::Scatter { axis, combine, unique } => {
            Offer::kernel(index::Scatter::new(cpu, request, axis, combine, unique))
        }
        Op::Softmax { log } => Offer::kernel(normalize::Softmax::new(cpu, request, log)),
        Op::Norm { centered, weight, bias } => {
            Offer::kernel(normalize::Norm::new(cpu, request, centered, weight, bias))
        }
        Op::Attention { mask, causal, lengths } => {
            Offer::kernel(attention::Attention::new(cpu, inputs, mask, causal, lengths))
        }
        Op::Rope { interleaved } => Offer::kernel(rope::Rope::new(cpu, request, interleaved)),
        Op::Conv { ref windows, groups, residual: false, activation: None, .. } => {
            match depthwise::Depthwise::new(&cpu, request, windows) {
                Some(depthwise) => Offer::kernel(depthwise),
                None => Offer::kernel(conv::Conv::new(cpu, request, windows, groups)?),
            }
        }
        Op::Pool { op, ref windows } => Offer::kernel(pool::Pool::new(cpu, request, op, windows)),
        Op::ArgReduce { largest } => Offer::kernel(order::ArgReduce::new(cpu, request, largest)),
        Op::Scan(op) => Offer::kernel(order::Scan::new(cpu, request, op)),
        Op::Sort { descending } | Op::TopK { largest: descending } => {
            Offer::kernel(sort::Sort::new(cpu, request, descending))
        }
        _ => Offer::decline("it has no kernel of its own"),
    })
}

/// The first element of each operand: the inputs, and then the outputs.
#[inline]
fn operands(launch: &Launch<'_>) -> Result<SmallVec<[Ptr; 6]>> {
    let mut firsts = SmallVec::new();
    let buffers = launch.inputs().iter().chain(launch.outputs());
    for (buffer, operand) in buffers.zip(launch.request().operands()) {
        firsts.push(first_element(buffer, operand)?);
    }
    Ok(firsts)
}

#[inline]
fn first_element(buffer: &Buffer, operand: &Operand) -> Result<Ptr> {
    Ok(Ptr::start_of(buffer)?.skip(operand.layout.offset()))
}

/// The values that `values` ends with, preceded by as many `padding`s as make up `N`.
fn last<T: Copy, const N: usize>(values: &[T], padding: T) -> [T; N] {
    std::array::from_fn(|at| (values.len() + at).checked_sub(N).map_or(padding, |at| values[at]))
}
