//! The kernels of matmul and the composites. Most compute in f32, and leave f64 to decompositions.

mod arg_reduce;
mod attention;
mod epilogue;
mod experts;
mod layer;
mod matmul;
mod normalize;
mod output;
mod ptx;
mod quantized;
mod register_tiles;
mod rope;
mod scan;
mod sort;
mod sort_key;
mod statistics;
mod variance;
mod window;

use crate::plan::{Plan, Planned, decline};
use normalize::Form;
use tensorport_core::{DType, Op};

/// Adds the passes that compute the plan's request.
pub(crate) fn prepare(plan: &mut Plan<'_>) -> Planned {
    let request = plan.request;
    let doubles = request
        .operands()
        .any(|operand| operand.dtype == DType::F64);
    match request.op {
        Op::ArgReduce { largest } => arg_reduce::arg_reduce(plan, largest),
        Op::Sort { descending } => sort::sort(plan, descending),
        _ if doubles && !plan.target.has_float64() => decline("it has no arithmetic on f64"),
        Op::MatMul => matmul::matmul(plan),
        Op::Scan(op) => scan::scan(plan, op),
        Op::Pool { op, ref windows } => window::pool(plan, op, windows),
        _ if doubles => decline("its kernel computes in f32"),
        Op::Linear {
            bias,
            activation,
            residual,
        } => matmul::linear(plan, bias, activation, residual),
        Op::Dequantize(format) => quantized::dequantize(plan, format),
        Op::QuantizedRows(format) => quantized::rows(plan, format),
        Op::ExpertLinear { format: None } => experts::linear(plan),
        Op::ExpertLinear {
            format: Some(format),
        } => quantized::expert_linear(plan, format),
        ref op if quantized::is_linear(op) => quantized::linear(plan),
        Op::GatedLinear { .. } | Op::Normed(_) => matmul::fused_gemv(plan),
        Op::Variance { axes, root } => variance::variance(plan, axes, root),
        Op::Softmax { log } => normalize::normalize(plan, Form::Softmax { log }),
        Op::Norm {
            centered,
            weight,
            bias,
        } => normalize::normalize(
            plan,
            Form::Norm {
                centered,
                weight,
                bias,
            },
        ),
        Op::Attention { .. } | Op::DecoderAttention { .. } => attention::attention(plan),
        Op::Rope { interleaved } => rope::rope(plan, interleaved),
        Op::Conv {
            ref windows,
            groups,
            ..
        }
        | Op::ConvTranspose {
            ref windows,
            groups,
            ..
        } => window::convolve(plan, windows, groups),
        _ => decline("there is no portable kernel for it"),
    }
}
