//! Which requests candle's kernels can answer rightly.

use candle_core::Device;
use tensorport_core::op::{BinaryOp, Program, ReduceOp, Step, Window};
use tensorport_core::{DType, Op, Request};

/// On a GPU, candle sorts a row within one group's shared memory.
const LONGEST_GPU_SORT: usize = 8192;

pub(crate) fn has_f64(device: &Device) -> bool {
    !device.is_metal()
}

/// Whether `dtype` has arithmetic here. Any other is only stored, moved and selected.
pub(crate) fn computes(device: &Device, dtype: DType) -> bool {
    match dtype {
        DType::U64 => false,
        DType::F64 => has_f64(device),
        _ => true,
    }
}

/// Gives the reason to decline `request`, if there is one.
pub(crate) fn check(device: &Device, request: &Request) -> Result<(), String> {
    let dtype = request.outputs[0].dtype;
    match &request.op {
        Op::Map(program) => check_program(device, program),
        Op::Copy | Op::Gather { .. } | Op::Scatter { combine: None, .. } => Ok(()),
        &Op::Scatter {
            axis,
            combine: Some(op),
            unique: false,
        } if !device.is_cpu()
            && request.inputs[0].layout.shape()[axis] > LONGEST_GPU_SORT
            && !(op == ReduceOp::Sum && matches!(dtype, DType::F32 | DType::F64)) =>
        {
            Err("it has more updates than candle can sort on a GPU".into())
        }
        Op::MatMul if !dtype.is_float() => Err("candle multiplies only matrices of floats".into()),
        Op::Reduce { .. } | Op::Scatter { .. } | Op::MatMul => check_dtype(device, dtype),
        Op::Conv {
            windows,
            residual: false,
            activation: None,
            ..
        } if is_even(windows) => check_dtype(device, dtype),
        // candle's positions are u32.
        Op::Sort { .. } if device.is_cpu() && request.inputs[0].layout.numel() < 1 << 31 => {
            check_dtype(device, dtype)
        }
        _ => Err("candle-core has no such kernel".into()),
    }
}

fn check_dtype(device: &Device, dtype: DType) -> Result<(), String> {
    if computes(device, dtype) {
        Ok(())
    } else {
        Err(format!("candle has no {dtype} here"))
    }
}

/// candle convolves over one or two axes, with one stride, dilation and padding for both.
fn is_even(windows: &[Window]) -> bool {
    match *windows {
        [_] => true,
        [rows, columns] => {
            Window {
                size: columns.size,
                ..rows
            } == columns
        }
        _ => false,
    }
}

fn check_program(device: &Device, program: &Program) -> Result<(), String> {
    use BinaryOp::*;
    let steps = program.steps();
    for &(step, dtype) in steps {
        if step.is_leaf() || matches!(step, Step::Select(..)) {
            continue;
        }
        check_dtype(device, dtype)?;
        step.operands()
            .try_for_each(|value| check_dtype(device, steps[value].1))?;
        let is_possible = match step {
            Step::Binary(And | Or | Xor | Shl | Shr | Pow, ..) if dtype.is_integer() => false,
            Step::Binary(Pow, _, exponent) if is_uniform(steps[exponent].0) => true,
            // Their formulas need a wider float than their own.
            Step::Binary(Pow | Rem, ..) if dtype.is_float() => {
                dtype == DType::F32 && has_f64(device)
            }
            Step::Bitcast(value) => dtype.is_integer() && steps[value].1.is_integer(),
            _ => true,
        };
        match step {
            _ if is_possible => {}
            Step::Binary(op, ..) => return Err(format!("candle has no {op:?} of {dtype}")),
            _ => return Err("candle cannot reinterpret the bits of a float".into()),
        }
    }
    Ok(())
}

fn is_uniform(step: Step) -> bool {
    matches!(step, Step::Scalar(_) | Step::Constant(_))
}
