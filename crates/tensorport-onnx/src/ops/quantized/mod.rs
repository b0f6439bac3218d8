//! Quantised ops: ONNX's own, ONNX Runtime's, and those that [`crate::qdq`] makes.

mod affine;
mod blocks;
mod conv;
mod expanded;
mod matmul;
mod nbits;

pub(super) use affine::centred;
pub(super) use matmul::scaled_product;

use crate::op::{Op, many, one};

pub(super) const OPS: &[Op] = &[
    one("ConvInteger", conv::conv_integer),
    one("DequantizeLinear", affine::dequantize_linear),
    one("DequantizePacked", affine::dequantize_packed).never_folded(),
    many("DynamicQuantizeLinear", affine::dynamic_quantize_linear),
    one("MatMulInteger", matmul::matmul_integer),
    one("QLinearConv", conv::qlinear_conv),
    one("QLinearMatMul", matmul::qlinear_matmul),
    one("QuantizeLinear", affine::quantize_linear),
];

pub(super) const MICROSOFT_OPS: &[Op] = &[
    one("DequantizeLinear", affine::dequantize_linear),
    many("DynamicQuantizeLSTM", expanded::dynamic_quantize_lstm).reads_sizes(),
    one("DynamicQuantizeMatMul", matmul::dynamic_quantize_matmul),
    one("GatherBlockQuantized", nbits::gather_block_quantized),
    one("MatMulIntegerToFloat", matmul::matmul_integer_to_float),
    one("MatMulNBits", nbits::matmul_nbits),
    one("QGemm", matmul::qgemm),
    one("QLinearAdd", |node| expanded::binary(node, |a, b| a.add(b))),
    one("QLinearAveragePool", expanded::average_pool),
    one("QLinearConcat", expanded::concat),
    one("QLinearGlobalAveragePool", expanded::global_average_pool),
    one("QLinearLeakyRelu", expanded::leaky_relu),
    one("QLinearMul", |node| expanded::binary(node, |a, b| a.mul(b))),
    one("QLinearSigmoid", |node| {
        expanded::unary(node, |x| x.sigmoid())
    }),
    one("QLinearSoftmax", expanded::softmax),
    one("QLinearWhere", expanded::select),
    one("QuantizeLinear", affine::quantize_linear),
];

pub(super) const QDQ_OPS: &[Op] = &[
    one("Conv", conv::qdq_conv),
    one("Gather", affine::qdq_gather),
    one("Gemm", matmul::qdq_gemm),
    one("MatMul", matmul::qdq_gemm),
];
