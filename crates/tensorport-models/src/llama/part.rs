//! A decoder's weights: their names in each kind of file, and their shapes.

use super::LlamaConfig;
use super::family::Family;

/// A weight, with its bias if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    // These are outside the layers.
    Embeddings,
    Positions,
    FinalNorm,
    Head,

    AttentionNorm,
    Query,
    Key,
    Value,
    /// Those three as one.
    QueryKeyValue,
    QueryNorm,
    KeyNorm,
    AttentionOutput,
    PostAttentionNorm,

    FeedForwardNorm,
    Gate,
    Up,
    /// Those two as one.
    GateUp,
    Down,
    PostFeedForwardNorm,

    Router,
    ExpertsGate,
    ExpertsUp,
    /// Those two as one.
    ExpertsGateUp,
    ExpertsDown,
}

use Part::*;

impl Part {
    /// Its name in GGUF, within `blk.N.` if it is a layer's.
    pub(super) fn gguf_name(self) -> &'static str {
        match self {
            Embeddings => "token_embd",
            Positions => "position_embd",
            FinalNorm => "output_norm",
            Head => "output",
            AttentionNorm => "attn_norm",
            Query => "attn_q",
            Key => "attn_k",
            Value => "attn_v",
            QueryKeyValue => "attn_qkv",
            QueryNorm => "attn_q_norm",
            KeyNorm => "attn_k_norm",
            AttentionOutput => "attn_output",
            PostAttentionNorm => "post_attention_norm",
            FeedForwardNorm => "ffn_norm",
            Gate => "ffn_gate",
            Up | GateUp => "ffn_up",
            Down => "ffn_down",
            PostFeedForwardNorm => "post_ffw_norm",
            Router => "ffn_gate_inp",
            ExpertsGate => "ffn_gate_exps",
            ExpertsUp => "ffn_up_exps",
            ExpertsGateUp => "ffn_gate_up_exps",
            ExpertsDown => "ffn_down_exps",
        }
    }

    /// Its name in transformers, within its layer, its model or its expert.
    pub(super) fn transformers_name(self, family: Family) -> &'static str {
        match (self, family) {
            (Embeddings, Family::Gpt2) => "wte",
            (FinalNorm, Family::Gpt2) => "ln_f",
            (AttentionNorm, Family::Gpt2) => "ln_1",
            (QueryKeyValue, Family::Gpt2) => "attn.c_attn",
            (AttentionOutput, Family::Gpt2) => "attn.c_proj",
            (FeedForwardNorm, Family::Gpt2) => "ln_2",
            (Up, Family::Gpt2) => "mlp.c_fc",
            (Down, Family::Gpt2) => "mlp.c_proj",
            (FeedForwardNorm, Family::Gemma2 | Family::Gemma3) => "pre_feedforward_layernorm",
            (ExpertsGate, Family::Mixtral) => "w1",
            (ExpertsDown, Family::Mixtral) => "w2",
            (ExpertsUp, Family::Mixtral) => "w3",
            (Embeddings, _) => "embed_tokens",
            (Positions, _) => "wpe",
            (FinalNorm, _) => "norm",
            (Head, _) => "lm_head",
            (AttentionNorm, _) => "input_layernorm",
            (Query, _) => "self_attn.q_proj",
            (Key, _) => "self_attn.k_proj",
            (Value, _) => "self_attn.v_proj",
            (QueryKeyValue, _) => "self_attn.qkv_proj",
            (QueryNorm, _) => "self_attn.q_norm",
            (KeyNorm, _) => "self_attn.k_norm",
            (AttentionOutput, _) => "self_attn.o_proj",
            (PostAttentionNorm | FeedForwardNorm, _) => "post_attention_layernorm",
            (Gate, _) => "mlp.gate_proj",
            (Up, _) => "mlp.up_proj",
            (GateUp, _) => "mlp.gate_up_proj",
            (Down, _) => "mlp.down_proj",
            (PostFeedForwardNorm, _) => "post_feedforward_layernorm",
            (Router, _) => "gate",
            (ExpertsGate, _) => "gate_proj",
            (ExpertsUp, _) => "up_proj",
            (ExpertsGateUp, _) => "gate_up_proj",
            (ExpertsDown, _) => "down_proj",
        }
    }

    /// `[outputs, inputs]` for a linear layer, with the experts' count before that.
    pub(super) fn shape(self, config: &LlamaConfig) -> Vec<usize> {
        let (sizes, width) = (config.sizes, config.sizes.width);
        let heads = |count: usize| count.saturating_mul(sizes.head_size);
        let experts = config.experts.as_ref();
        let (count, hidden) = experts.map_or((0, 0), |it| (it.count, it.feed_forward));
        match self {
            Embeddings | Head => vec![sizes.vocabulary, width],
            Positions => vec![sizes.context, width],
            QueryNorm | KeyNorm => vec![sizes.head_size],
            FinalNorm | AttentionNorm | PostAttentionNorm => vec![width],
            FeedForwardNorm | PostFeedForwardNorm => vec![width],
            Query => vec![heads(sizes.heads), width],
            Key | Value => vec![heads(sizes.key_heads), width],
            QueryKeyValue => vec![heads(sizes.heads + 2 * sizes.key_heads), width],
            AttentionOutput => vec![width, heads(sizes.heads)],
            Gate | Up => vec![sizes.feed_forward, width],
            GateUp => vec![2 * sizes.feed_forward, width],
            Down => vec![width, sizes.feed_forward],
            Router => vec![count, width],
            ExpertsGate | ExpertsUp => vec![count, hidden, width],
            ExpertsGateUp => vec![count, 2 * hidden, width],
            ExpertsDown => vec![count, width, hidden],
        }
    }

    /// Whether it has a bias in transformers.
    pub(super) fn has_bias(self, config: &LlamaConfig) -> bool {
        match self {
            Query | Key | Value | QueryKeyValue => config.biases.query_key_value,
            AttentionOutput => config.biases.attention_output,
            Gate | Up | GateUp | Down => config.biases.feed_forward,
            FinalNorm | AttentionNorm | FeedForwardNorm => config.family == Family::Gpt2,
            _ => false,
        }
    }

    /// Whether it is a linear layer of attention or of a feed-forward block with no experts.
    pub(super) fn is_projection(self) -> bool {
        matches!(
            self,
            Query | Key | Value | QueryKeyValue | AttentionOutput | Gate | Up | GateUp | Down
        )
    }

    pub(super) fn is_experts(self) -> bool {
        matches!(self, ExpertsGate | ExpertsUp | ExpertsGateUp | ExpertsDown)
    }
}
