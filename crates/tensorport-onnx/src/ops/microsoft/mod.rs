//! The fused ops of `com.microsoft`, which ONNX Runtime's optimiser leaves in files.

mod attention;
mod fused;
mod group_query;
mod norm;
mod rotary;

use crate::op::{Op, many, one};

pub(super) const OPS: &[Op] = &[
    many("Attention", attention::attention),
    one("BiasGelu", |node| fused::biased(node)?.gelu()),
    many("EmbedLayerNormalization", norm::embed_layer_norm),
    one("FastGelu", |node| fused::biased(node)?.gelu_tanh()),
    one("FusedConv", fused::fused_conv),
    one("FusedGemm", fused::fused_gemm),
    one("FusedMatMul", fused::fused_matmul),
    one("Gelu", |node| node.tensor(0)?.gelu()),
    many("GroupQueryAttention", group_query::group_query_attention),
    many("MultiHeadAttention", attention::multi_head_attention),
    many("QAttention", attention::quantized_attention),
    many("QEmbedLayerNormalization", norm::quantized_embed_layer_norm),
    one("QuickGelu", fused::quick_gelu),
    one("RotaryEmbedding", rotary::rotary_embedding),
    SIMPLIFIED_LAYER_NORM,
    many("SkipLayerNormalization", norm::skip_layer_norm),
    many("SkipSimplifiedLayerNormalization", norm::skip_rms_norm),
];

/// ONNX Runtime keeps this one in ONNX's own domain.
pub(super) const SIMPLIFIED_LAYER_NORM: Op = one("SimplifiedLayerNormalization", norm::rms_norm);
