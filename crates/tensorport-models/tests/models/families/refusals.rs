//! A file that the network cannot honour is refused by the name of its setting or its tensor.

use super::*;
use tensorport_models::Error;

#[track_caller]
fn assert_refused(saved: &Saved, cause: &str) {
    let error = saved.load(&cpu()).unwrap_err();
    assert!(
        matches!(error, Error::Config { .. } | Error::File { .. }),
        "{error:?}"
    );
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn settings_of_a_checkpoint() {
    let alternating = json!(["sliding_attention", "full_attention"]);
    for (name, key, value, cause) in [
        (
            "llama",
            "model_type",
            json!("mamba"),
            "one of llama, mistral,",
        ),
        ("llama", "num_hidden_layers", json!(1 << 24), "at most 1024"),
        (
            "llama",
            "intermediate_size",
            json!(1 << 24),
            "needs [16777216, 64]",
        ),
        ("qwen2", "layer_types", alternating.clone(), "`layer_types`"),
        ("phi3-window", "layer_types", alternating, "`layer_types`"),
        (
            "gemma2",
            "layer_types",
            json!(["full_attention"]),
            "lists 1 of 2 layers",
        ),
        (
            "gemma2",
            "layer_types",
            json!(["linear_attention"]),
            "`layer_types`",
        ),
        (
            "gemma3",
            "use_bidirectional_attention",
            json!(true),
            "`use_bidirectional_attention`",
        ),
        (
            "gemma3",
            "attn_logit_softcapping",
            json!(50),
            "`attn_logit_softcapping`",
        ),
        (
            "qwen3-moe",
            "num_experts_per_tok",
            json!(7),
            "at most the 6 experts",
        ),
        (
            "qwen3-moe",
            "num_experts",
            json!(1 << 24),
            "mlp.gate.weight` has shape",
        ),
        (
            "phi3",
            "partial_rotary_factor",
            json!(0.5),
            "`rope_scaling.short_factor` must be 4",
        ),
        ("phi3", "partial_rotary_factor", json!(2), "turns 32 of 16"),
        (
            "smollm3",
            "no_rope_layer_interval",
            json!(0),
            "`no_rope_layer_interval`",
        ),
        (
            "gpt2",
            "scale_attn_by_inverse_layer_idx",
            json!(true),
            "`scale_attn_by_inverse",
        ),
    ] {
        let mut case = case(name);
        case.config.insert(key.into(), value);
        assert_refused(&case.save(), cause);
    }
}

#[test]
fn a_setting_of_another_family_means_nothing() {
    let mut case = case("qwen2");
    let foreign = json!({
        "attention_bias": true, "mlp_bias": true, "final_logit_softcapping": 1, "sliding_window": 2,
        "max_window_layers": 0, "num_experts": 4, "no_rope_layers": [0, 0],
    });
    case.config.extend(foreign.as_object().unwrap().clone());
    assert_within(
        1e-4,
        "qwen2",
        &logits(&case.save().load(&cpu()).unwrap()),
        &case.logits,
    );
}

#[test]
fn an_absent_key_takes_its_familys_default_and_a_null_does_not() {
    let read = |json: Json| {
        let text = json.to_string();
        LlamaConfig::read(&ModelFiles::bytes([("config.json", text.as_bytes())])).unwrap()
    };
    let mistral = |window: Json| read(json!({"model_type": "mistral", "sliding_window": window}));
    assert_eq!(read(json!({"model_type": "mistral"})), mistral(json!(4096)));
    assert_ne!(mistral(json!(null)), mistral(json!(4096)));

    // Published multimodal checkpoints leave most of the text model's sizes out.
    let gemma = read(json!({"model_type": "gemma3", "text_config": {"num_hidden_layers": 34}}));
    assert_eq!((gemma.vocabulary(), gemma.context()), (262_208, 131_072));
    assert_eq!(gemma.cache_bytes(1, DType::BF16), 34 * 4 * 256 * 2 * 2);

    let yarn = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 32768});
    assert_eq!(
        read(json!({"model_type": "qwen2", "rope_scaling": yarn})).context(),
        131_072
    );
}

#[test]
fn metadata_of_a_gguf_file() {
    for (name, key, value, cause) in [
        (
            "llama",
            "general.architecture",
            json!("mamba"),
            "\"mamba\", which is not supported; it must be one of llama, mistral3,",
        ),
        ("llama", "general.type", json!("adapter"), "`general.type`"),
        (
            "llama",
            "llama.block_count",
            json!(u32::MAX),
            "`llama.block_count`",
        ),
        (
            "llama",
            "llama.block_count",
            json!(1000),
            "`blk.2.attn_norm.weight` is missing",
        ),
        ("llama", "llama.block_count", json!(1), "more layers than"),
        (
            "llama",
            "llama.attention.head_count",
            json!(0),
            "`llama.attention.head_count`",
        ),
        (
            "llama",
            "llama.attention.head_count_kv",
            json!(3),
            "a divisor",
        ),
        (
            "llama",
            "llama.attention.value_length",
            json!(8),
            "`llama.attention.value_length`",
        ),
        (
            "llama",
            "llama.attention.causal",
            json!(false),
            "`llama.attention.causal`",
        ),
        (
            "llama",
            "llama.rope.dimension_count",
            json!(18),
            "`llama.rope.dimension_count`",
        ),
        (
            "llama",
            "llama.rope.dimension_count",
            json!(8),
            "`rope_freqs.weight` must be 4",
        ),
        (
            "llama",
            "llama.rope.scaling.type",
            json!("dynamic"),
            "`llama.rope.scaling.type`",
        ),
        (
            "llama",
            "llama.rope.scaling.factor",
            json!(2.0),
            "it has `rope_freqs.weight`",
        ),
        (
            "mixtral",
            "llama.expert_count",
            json!(1 << 24),
            "ffn_gate_inp.weight` has shape",
        ),
        (
            "gpt2",
            "gpt2.context_length",
            json!(1 << 24),
            "`position_embd.weight` has shape",
        ),
    ] {
        let mut gguf = case(name).gguf.unwrap();
        gguf.metadata.insert(key.into(), value);
        assert_refused(&gguf.save(None), cause);
    }
}

#[test]
fn a_gguf_tensor_that_is_missing_or_unused() {
    let whole = case("qwen3").gguf.unwrap();
    for name in ["token_embd.weight", "blk.1.attn_k_norm.weight"] {
        let mut gguf = whole.clone();
        gguf.tensors.remove(name);
        assert_refused(&gguf.save(None), &format!("`{name}` is missing"));
    }
    for name in ["blk.1.attn_sinks.weight", "blk.0.attn_norm.bias"] {
        let mut gguf = whole.clone();
        gguf.tensors.insert(name.into(), Stored::Seeded(vec![64]));
        assert_refused(&gguf.save(None), &format!("it has `{name}`"));
    }
}

#[test]
fn a_gguf_size_may_be_listed_for_each_layer_but_may_not_vary() {
    let mut gguf = case("llama").gguf.unwrap();
    let read = |gguf: &GgufCase| LlamaConfig::read(&gguf.save(None).files()).unwrap();
    let expected = read(&gguf);
    for name in [
        "attention.head_count",
        "attention.head_count_kv",
        "feed_forward_length",
    ] {
        let size = &mut gguf.metadata[&format!("llama.{name}")];
        *size = json!([size, size]);
    }
    assert_eq!(read(&gguf), expected);
    gguf.metadata["llama.attention.head_count_kv"] = json!([1, 2]);
    assert_refused(&gguf.save(None), "the same for every layer");
}
