//! Which requests LibTorch's kernels can answer rightly.

use tch::Device;
use tensorport_core::op::{PoolOp, Program, Step, Window};
use tensorport_core::{DType, Op, Request};

pub(crate) fn has_f64(device: Device) -> bool {
    device != Device::Mps
}

/// Gives the reason to decline `request`, if there is one.
pub(crate) fn check(device: Device, request: &Request) -> Result<(), &'static str> {
    let dtype = request.outputs[0].dtype;
    if !has_f64(device) && computes_f64(request) {
        return Err("MPS has no f64");
    }
    match &request.op {
        Op::MatMul if !dtype.is_float() && device != Device::Cpu => {
            Err("LibTorch multiplies matrices of integers only on the CPU")
        }
        Op::Pool { op, windows } if !can_pool(*op, windows, request) => {
            Err("LibTorch has no such pooling")
        }
        Op::Attention { mask, causal, .. } if *mask || *causal => {
            Err("LibTorch's attention lets a hidden NaN through")
        }
        Op::MapReduce { .. }
        | Op::Linear { .. }
        | Op::Softmax { .. }
        | Op::Norm { .. }
        | Op::Attention { .. }
        | Op::Conv {
            residual: false,
            activation: None,
            ..
        }
        | Op::ConvTranspose { .. }
        | Op::Pool { .. }
        | Op::ArgReduce { .. }
        | Op::Scan(_)
        | Op::Sort { .. } => Ok(()),
        op if op.is_primitive() => Ok(()),
        _ => Err("LibTorch has no such kernel"),
    }
}

/// Whether the request does more with an f64 than move or select it.
fn computes_f64(request: &Request) -> bool {
    let in_program = |program: &Program| {
        let is_f64 = |value: usize| program.steps()[value].1 == DType::F64;
        program.steps().iter().enumerate().any(|(at, (step, _))| {
            let only_moves = step.is_leaf() || matches!(step, Step::Select(..) | Step::Bitcast(_));
            !only_moves && (is_f64(at) || step.operands().any(is_f64))
        })
    };
    match &request.op {
        Op::Copy | Op::Gather { .. } | Op::Scatter { combine: None, .. } => false,
        Op::Map(program) => in_program(program),
        Op::MapReduce { program, .. } if in_program(program) => true,
        _ => request
            .operands()
            .any(|operand| operand.dtype == DType::F64),
    }
}

fn can_pool(op: PoolOp, windows: &[Window], request: &Request) -> bool {
    let input = &request.inputs[0];
    let fits = |(window, &size): (&Window, &usize)| window.extent() <= size;
    // Over three axes it wants each window to fit in the input without the padding.
    input.dtype.is_float()
        && (op == PoolOp::Max || windows.iter().all(|window| window.dilation == 1))
        && (windows.len() < 3 || windows.iter().zip(&input.layout.shape()[2..]).all(fits))
}
