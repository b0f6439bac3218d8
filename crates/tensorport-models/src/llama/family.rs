//! What sets each family of decoders apart, beyond the settings in its files.

/// A family of decoders, which differ from Llama as their variants say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    /// Pre-norm layers with RMS norms, rotary positions, grouped-query attention and SwiGLU.
    Llama,
    /// A sliding window.
    Mistral,
    /// Mistral with a mixture of experts.
    Mixtral,
    /// Mistral with queries that grow with their position.
    Mistral3,
    /// Biases on the queries, keys and values.
    Qwen2,
    /// Norms on each head's queries and keys.
    Qwen3,
    /// Qwen3 with a mixture of experts.
    Qwen3Moe,
    /// Norms after each block too, scaled embeddings, GeGLU, soft caps, and a window in every
    /// other layer.
    Gemma2,
    /// Gemma 2 with Qwen3's norms for the soft caps, and a rope of their own in sliding layers.
    Gemma3,
    /// Fused projections, and LongRoPE over part of each head.
    Phi3,
    /// No rope in every fourth layer.
    SmolLm3,
    /// Learned positions, layer norms, biases throughout, and a feed-forward block with no gate.
    Gpt2,
}

impl Family {
    /// Of those that share a GGUF architecture, the first is the one that is read.
    pub(super) const ALL: [Self; 12] = [
        Self::Llama,
        Self::Mistral,
        Self::Mixtral,
        Self::Mistral3,
        Self::Qwen2,
        Self::Qwen3,
        Self::Qwen3Moe,
        Self::Gemma2,
        Self::Gemma3,
        Self::Phi3,
        Self::SmolLm3,
        Self::Gpt2,
    ];

    /// Its `model_type` in transformers.
    pub(super) fn model_type(self) -> &'static str {
        match self {
            Self::Mistral => "mistral",
            Self::Mixtral => "mixtral",
            Self::Mistral3 => "ministral3",
            Self::Qwen3Moe => "qwen3_moe",
            Self::Gemma3 => "gemma3_text",
            _ => self.architecture(),
        }
    }

    /// Its `general.architecture` in GGUF.
    pub(super) fn architecture(self) -> &'static str {
        match self {
            Self::Llama | Self::Mistral | Self::Mixtral => "llama",
            Self::Mistral3 => "mistral3",
            Self::Qwen2 => "qwen2",
            Self::Qwen3 => "qwen3",
            Self::Qwen3Moe => "qwen3moe",
            Self::Gemma2 => "gemma2",
            Self::Gemma3 => "gemma3",
            Self::Phi3 => "phi3",
            Self::SmolLm3 => "smollm3",
            Self::Gpt2 => "gpt2",
        }
    }

    pub(super) fn is_gemma(self) -> bool {
        matches!(self, Self::Gemma2 | Self::Gemma3)
    }

    pub(super) fn has_head_norms(self) -> bool {
        matches!(self, Self::Qwen3 | Self::Qwen3Moe | Self::Gemma3)
    }

    /// Whether GGUF reorders the rows of its queries and keys, so that a rope's pairs are neighbours.
    pub(super) fn is_interleaved_in_gguf(self) -> bool {
        matches!(
            self,
            Self::Llama | Self::Mistral | Self::Mixtral | Self::Mistral3 | Self::SmolLm3
        )
    }
}
