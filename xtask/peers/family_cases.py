"""Tiny models of each family of decoders, which between them use every setting."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

VOCABULARY = 258
TRAINED_CONTEXT = 32
WINDOW = 8

SIZES: Json = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


@dataclass(frozen=True)
class Case:
    config: Json
    #: Whether llama.cpp's converter takes it, and llama.cpp then runs all that the file says.
    converts: bool = True
    #: Whether llama.cpp gives transformers' answer from our own GGUF file. None if we refuse one.
    exports: bool | None = True
    #: llama.cpp takes LongRoPE's long factors from the start, so it agrees only beyond this length.
    agrees_beyond: int = 0
    #: Whether the checkpoint has one tensor for all of a layer's experts.
    stacked: bool = False

    @property
    def experts(self) -> int:
        return int(self.config.get("num_experts") or self.config.get("num_local_experts") or 0)


def config(model_type: str, architecture: str, **settings: Any) -> Json:
    return {"model_type": model_type, "architectures": [architecture]} | SIZES | settings


def llama(**settings: Any) -> Json:
    return config("llama", "LlamaForCausalLM", **settings)


def yarn(**settings: Any) -> Json:
    stretch = {"factor": 8.0, "original_max_position_embeddings": TRAINED_CONTEXT}
    return {"rope_type": "yarn"} | stretch | settings


def phi3(pairs: int, trained_context: int, **settings: Any) -> Json:
    scaling = {
        "type": "longrope",
        "short_factor": [1 + pair / 8 for pair in range(pairs)],
        "long_factor": [1.5 + pair for pair in range(pairs)],
    }
    stretch = {"rope_scaling": scaling, "original_max_position_embeddings": trained_context}
    return config("phi3", "Phi3ForCausalLM", rope_theta=1e4, **stretch, **settings)


def qwen3_moe(**settings: Any) -> Json:
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    return config("qwen3_moe", "Qwen3MoeForCausalLM", head_dim=32, **experts, **settings)


def gemma(model_type: str, architecture: str, **settings: Any) -> Json:
    usual = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": WINDOW}
    return config(model_type, architecture, **usual | settings)


LLAMA3 = yarn(rope_type="llama3", low_freq_factor=1.0, high_freq_factor=4.0)
CAPS: Json = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
GEMMA3 = gemma(
    "gemma3_text",
    "Gemma3ForCausalLM",
    num_hidden_layers=6,
    rope_theta=5e4,
    rope_local_base_freq=300.0,
    rope_scaling={"rope_type": "linear", "factor": 8.0},
)
GEMMA3_WITH_VISION: Json = {
    "model_type": "gemma3",
    "architectures": ["Gemma3ForConditionalGeneration"],
    "mm_tokens_per_image": 1,
    "text_config": gemma(
        "gemma3_text",
        "Gemma3ForCausalLM",
        query_pre_attn_scalar=12,
        layer_types=["full_attention", "sliding_attention"],
        rope_parameters={"full_attention": yarn(), "sliding_attention": {"rope_theta": 100.0}},
    ),
    "vision_config": {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 0}
    | {"num_attention_heads": 1, "image_size": 2, "patch_size": 2, "vision_use_head": False},
}
MINISTRAL3 = config(
    "ministral3",
    "Ministral3ForCausalLM",
    head_dim=16,
    rope_parameters=yarn(rope_theta=1e4, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3),
)
MISTRAL3_WITH_VISION: Json = {
    "model_type": "mistral3",
    "architectures": ["Mistral3ForConditionalGeneration"],
    "tie_word_embeddings": False,
    "text_config": config("mistral", "MistralForCausalLM", sliding_window=None),
    "vision_config": {"model_type": "pixtral", "hidden_size": 4, "intermediate_size": 4}
    | {"num_hidden_layers": 0, "num_attention_heads": 1, "image_size": 2, "patch_size": 2},
}
GPT2: Json = {
    "model_type": "gpt2",
    "architectures": ["GPT2LMHeadModel"],
    "vocab_size": VOCABULARY,
    "layer_norm_epsilon": 1e-5,
    "bos_token_id": 0,
    "eos_token_id": 0,
} | {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": 256, "n_ctx": 256}
SLIDING: Json = {"use_sliding_window": True, "sliding_window": WINDOW}

CASES = {
    "llama": Case(llama(rope_scaling=LLAMA3, rope_theta=500.0, attention_bias=True, mlp_bias=True)),
    "llama-yarn": Case(
        llama(
            rope_scaling=yarn(
                beta_fast=4.0, beta_slow=0.5, truncate=False, mscale=2.0, mscale_all_dim=0.5
            ),
            tie_word_embeddings=True,
        ),
        converts=False,
        exports=False,
    ),
    "mistral": Case(
        config("mistral", "MistralForCausalLM", sliding_window=WINDOW, head_dim=32), exports=False
    ),
    "mixtral": Case(
        config(
            "mixtral",
            "MixtralForCausalLM",
            num_local_experts=4,
            num_experts_per_tok=2,
            rope_theta=1e6,
        )
    ),
    "ministral3": Case(MINISTRAL3),
    "mistral3-vision": Case(MISTRAL3_WITH_VISION, converts=False),
    "qwen2": Case(
        config("qwen2", "Qwen2ForCausalLM", rope_scaling=yarn(), tie_word_embeddings=True)
    ),
    "qwen2-window": Case(
        config("qwen2", "Qwen2ForCausalLM", max_window_layers=1, **SLIDING),
        converts=False,
        exports=False,
    ),
    "qwen3": Case(config("qwen3", "Qwen3ForCausalLM", head_dim=32, rope_theta=1e6)),
    "qwen3-yarn": Case(
        config("qwen3", "Qwen3ForCausalLM", head_dim=16, rope_scaling=yarn(attention_factor=0.8)),
        converts=False,
    ),
    "qwen3-moe": Case(qwen3_moe(norm_topk_prob=True)),
    "qwen3-moe-stacked": Case(qwen3_moe(**SLIDING), converts=False, exports=False, stacked=True),
    "qwen3-moe-dense": Case(
        qwen3_moe(num_hidden_layers=4, decoder_sparse_step=2, mlp_only_layers=[3]),
        converts=False,
        exports=None,
    ),
    "gemma2": Case(gemma("gemma2", "Gemma2ForCausalLM", query_pre_attn_scalar=20, **CAPS)),
    "gemma3": Case(GEMMA3),
    "gemma3-vision": Case(GEMMA3_WITH_VISION, converts=False),
    "phi3": Case(phi3(6, TRAINED_CONTEXT, partial_rotary_factor=0.75), agrees_beyond=32),
    "phi3-short": Case(phi3(8, 256, max_position_embeddings=1024, tie_word_embeddings=True)),
    "phi3-window": Case(
        config("phi3", "Phi3ForCausalLM", sliding_window=WINDOW), converts=False, exports=False
    ),
    "smollm3": Case(config("smollm3", "SmolLM3ForCausalLM", num_hidden_layers=4, rope_theta=2e6)),
    "gpt2": Case(GPT2),
}
