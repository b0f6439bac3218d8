//! One kernel for each op, and the choice among them.
//!
//! Kernels work on raw pointers, and all rely on the contract of [`Kernel::launch`]: each buffer
//! holds every position of its layout, inputs are written, and outputs are ours alone. Threads
//! that share a launch write disjoint parts of its outputs.
//!
//! [`Kernel::launch`]: tensorport_core::Kernel::launch

mod arg_reduce;
mod attention;
mod channels_last;
mod conv;
mod depthwise;
mod dequantize;
mod experts;
mod gather_scatter;
mod im2col;
mod integer_linear;
mod map;
mod matmul;
mod norm;
mod operands;
mod pool;
mod quantized_linear;
mod reduce;
mod rope;
mod rows;
mod scan;
mod small_map;
mod small_matmul;
mod softmax;
mod sort;
mod transpose;
mod weight_only;
mod window;
mod winograd;

use crate::cpu::Cpu;
use tensorport_core::op::Step;
use tensorport_core::{DType, Kernel, Offer, Op, Request, Result};

pub fn prepare(cpu: Cpu, request: &Request) -> Result<Offer> {
    let (inputs, outputs) = (&request.inputs[..], &request.outputs[..]);
    let is_f64 = outputs
        .first()
        .is_some_and(|output| output.dtype == DType::F64);
    Ok(match request.op {
        Op::Softmax { .. }
        | Op::Norm { .. }
        | Op::Attention { .. }
        | Op::DecoderAttention { .. }
        | Op::Rope { .. }
        | Op::QuantizedLinear { .. }
        | Op::GatedLinear { .. }
        | Op::ExpertLinear { format: Some(_) }
        | Op::Linear {
            activation: Some(_),
            ..
        }
        | Op::Conv {
            activation: Some(_),
            ..
        } if is_f64 => Offer::decline("its kernel computes in f32"),
        Op::Map(ref program) => match small_map::SmallMap::new(cpu.level, request, program) {
            Some(small) => Offer::kernel(small),
            None => Offer::kernel(map::Map::new(cpu, program, inputs, &outputs[0])?),
        },
        Op::Copy => Offer::kernel(map::Map::copy(cpu, &inputs[0].layout, &outputs[0])?),
        Op::Reduce { op, axes } => {
            let identity = [(Step::Input(0), inputs[0].dtype)];
            Offer::kernel(reduce::Reduce::new(cpu, &identity, op, axes, inputs)?)
        }
        Op::MapReduce { .. } if inputs.is_empty() => Offer::decline("no input gives it a shape"),
        Op::MapReduce {
            ref program,
            op,
            axes,
        } => Offer::kernel(reduce::Reduce::new(cpu, program.steps(), op, axes, inputs)?),
        Op::MatMul => match small_matmul::SmallMatMul::new(&cpu, request) {
            Some(small) => Offer::kernel(small),
            None => Offer::kernel(matmul::MatMul::new(cpu, request)),
        },
        Op::Linear { .. } => Offer::kernel(matmul::MatMul::new(cpu, request)),
        Op::Dequantize(format) | Op::QuantizedRows(format) => {
            on_dense_blocks(dequantize::Dequantize::new(cpu, request, format))
        }
        // Two views of one joined weight would keep it from being packed.
        Op::GatedLinear { .. } if inputs[1..].iter().any(|it| it.layout.offset() > 0) => {
            Offer::decline("a weight is part of a larger one")
        }
        Op::QuantizedLinear { format, .. }
        | Op::GatedLinear {
            format: Some(format),
            ..
        } => on_dense_blocks(quantized_linear::QuantizedLinear::new(cpu, request, format)),
        Op::IntegerLinear | Op::DynamicQuantizedLinear { .. } => {
            Offer::kernel(integer_linear::IntegerLinear::new(cpu, request))
        }
        Op::WeightOnlyLinear { bits } => weight_only::WeightOnlyLinear::new(cpu, request, bits)
            .map_or_else(
                || Offer::decline("it takes few rows, and groups of whole vectors"),
                Offer::kernel,
            ),
        Op::ExpertLinear { format: None } => Offer::kernel(experts::FloatExperts(cpu)),
        Op::ExpertLinear {
            format: Some(format),
        } => on_dense_blocks(experts::QuantizedExperts::new(cpu, request, format)),
        Op::Gather { axis } => Offer::kernel(gather_scatter::Gather::new(cpu, request, axis)?),
        Op::Scatter {
            axis,
            combine,
            unique,
        } => Offer::kernel(gather_scatter::Scatter::new(
            cpu, request, axis, combine, unique,
        )?),
        Op::Softmax { log } => Offer::kernel(softmax::Softmax::new(cpu, request, log)),
        Op::Norm {
            centered,
            weight,
            bias,
        } => Offer::kernel(norm::Norm::new(cpu, request, centered, weight, bias)),
        Op::Attention { .. } | Op::DecoderAttention { .. } => {
            Offer::kernel(attention::Attention::new(cpu, request))
        }
        Op::Rope { interleaved } => Offer::kernel(rope::Rope::new(cpu, request, interleaved)),
        Op::Conv {
            ref windows,
            groups,
            bias,
            residual,
            activation,
        } => {
            let epilogue = conv::Epilogue {
                bias,
                residual,
                activation,
            };
            let blocking = winograd::Blocking::new(&cpu, request, windows, groups);
            match depthwise::Depthwise::conv(&cpu, request, windows, activation) {
                Some(_) if residual => Offer::decline("a depthwise kernel adds no residual"),
                Some(depthwise) => Offer::kernel(depthwise),
                None => match (
                    conv::Conv::new(cpu, request, windows, groups, epilogue)?,
                    blocking,
                ) {
                    (Some(direct), Some(blocking)) => {
                        Offer::kernel(winograd::Winograd { direct, blocking })
                    }
                    (Some(direct), None) => Offer::kernel(direct),
                    (None, _) => Offer::decline("the residual's pixels are not evenly spaced"),
                },
            }
        }
        Op::Pool { op, ref windows } => {
            match depthwise::Depthwise::pool(&cpu, request, op, windows) {
                Some(small) => Offer::kernel(small),
                None => Offer::kernel(pool::Pool::new(cpu, request, op, windows)),
            }
        }
        Op::ArgReduce { largest } => {
            Offer::kernel(arg_reduce::ArgReduce::new(cpu, request, largest))
        }
        Op::Scan(op) => Offer::kernel(scan::Scan::new(cpu, request, op)),
        Op::Sort { descending }
        | Op::TopK {
            largest: descending,
        } => Offer::kernel(sort::Sort::new(cpu, request, descending)),
        _ => Offer::decline("it has no kernel of its own"),
    })
}

fn on_dense_blocks(kernel: Option<impl Kernel>) -> Offer {
    kernel.map_or_else(
        || Offer::decline("it reads only dense little-endian blocks"),
        Offer::kernel,
    )
}
