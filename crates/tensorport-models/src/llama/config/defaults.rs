//! What transformers takes for each key that a `config.json` leaves out.

use crate::llama::family::Family;
use serde_json::{Map, Value, json};

/// A family's settings, with their defaults. Those that only some families have mean nothing to
/// the others.
pub(super) fn defaults(family: Family) -> Map<String, Value> {
    let (like, changes) = match family {
        Family::Llama => (None, json!({"attention_bias": false, "mlp_bias": false})),
        Family::Mistral => (
            None,
            json!({
                "intermediate_size": 14336, "num_key_value_heads": 8,
                "max_position_embeddings": 131_072, "sliding_window": 4096,
            }),
        ),
        Family::Mixtral => (
            Some(Family::Mistral),
            json!({
                "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null,
                "num_local_experts": 8, "num_experts_per_tok": 2,
            }),
        ),
        Family::Mistral3 => (
            Some(Family::Mistral),
            json!({
                "vocab_size": 131_072, "num_hidden_layers": 34, "head_dim": 128,
                "max_position_embeddings": 262_144, "rms_norm_eps": 1e-5, "sliding_window": null,
            }),
        ),
        Family::Qwen2 => (
            None,
            json!({
                "vocab_size": 151_936, "intermediate_size": 22016, "num_key_value_heads": 32,
                "max_position_embeddings": 32768, "use_sliding_window": false,
                "sliding_window": 4096, "max_window_layers": 28,
            }),
        ),
        Family::Qwen3 => (
            Some(Family::Qwen2),
            json!({"head_dim": 128, "attention_bias": false}),
        ),
        Family::Qwen3Moe => (
            Some(Family::Qwen2),
            json!({
                "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
                "num_key_value_heads": 4, "attention_bias": false, "num_experts": 128,
                "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
                "decoder_sparse_step": 1,
            }),
        ),
        Family::Gemma2 => (
            None,
            json!({
                "vocab_size": 256_000, "hidden_size": 2304, "intermediate_size": 9216,
                "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                "head_dim": 256, "max_position_embeddings": 8192, "tie_word_embeddings": true,
                "attention_bias": false, "query_pre_attn_scalar": 256, "sliding_window": 4096,
                "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
            }),
        ),
        Family::Gemma3 => (
            Some(Family::Gemma2),
            json!({
                "vocab_size": 262_208, "max_position_embeddings": 131_072, "rope_theta": 1e6,
                "sliding_window_pattern": 6, "attn_logit_softcapping": null,
                "final_logit_softcapping": null,
            }),
        ),
        Family::Phi3 => (
            None,
            json!({
                "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
                "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                "rms_norm_eps": 1e-5, "sliding_window": null,
            }),
        ),
        Family::SmolLm3 => (
            Some(Family::Llama),
            json!({
                "vocab_size": 128_256, "hidden_size": 2048, "num_hidden_layers": 36,
                "num_attention_heads": 16, "num_key_value_heads": 4, "rope_theta": 2e6,
                "max_position_embeddings": 32768, "tie_word_embeddings": true,
                "use_sliding_window": false, "sliding_window": null, "no_rope_layer_interval": 4,
            }),
        ),
        Family::Gpt2 => {
            return object(json!({
                "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
                "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true,
            }));
        }
    };
    let mut settings = like.map(defaults).unwrap_or_else(|| {
        object(json!({
            "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
            "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048,
            "rms_norm_eps": 1e-6,
        }))
    });
    settings.extend(object(changes));
    settings
}

fn object(value: Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}
