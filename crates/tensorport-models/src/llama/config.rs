//! The shape of a Llama-style decoder.

use crate::layers::Activation;
use crate::{ModelFiles, Result, Rope, RopeScaling};

/// The sizes of a [`Llama`](crate::Llama).
#[derive(Clone, Debug, PartialEq)]
pub struct LlamaConfig {
    pub(super) vocabulary: usize,
    pub(super) context: usize,
    pub(super) width: usize,
    pub(super) feed_forward: usize,
    pub(super) heads: usize,
    pub(super) key_heads: usize,
    pub(super) head_size: usize,
    pub(super) layers: usize,
    pub(super) epsilon: f64,
    pub(super) activation: Activation,
    pub(super) rope: Rope,
    pub(super) tied_embeddings: bool,
    pub(super) attention_bias: bool,
    pub(super) feed_forward_bias: bool,
}

impl LlamaConfig {
    /// The shape of SmolLM2-135M.
    pub const SMOLLM2_135M: Self = Self {
        vocabulary: 49152,
        context: 8192,
        width: 576,
        feed_forward: 1536,
        heads: 9,
        key_heads: 3,
        head_size: 64,
        layers: 30,
        epsilon: 1e-5,
        activation: Activation::Silu,
        rope: Rope {
            theta: 100_000.0,
            scaling: RopeScaling::None,
        },
        tied_embeddings: true,
        attention_bias: false,
        feed_forward_bias: false,
    };

    /// The shape of Llama 3.2 1B.
    pub const LLAMA_3_2_1B: Self = Self {
        vocabulary: 128_256,
        context: 131_072,
        width: 2048,
        feed_forward: 8192,
        heads: 32,
        key_heads: 8,
        layers: 16,
        rope: Rope {
            theta: 500_000.0,
            scaling: RopeScaling::Llama3 {
                factor: 32.0,
                low: 1.0,
                high: 4.0,
                trained_context: 8192.0,
            },
        },
        ..Self::SMOLLM2_135M
    };

    /// Reads `config.json`, and refuses a setting that would need another network.
    pub fn read(files: &ModelFiles<'_>) -> Result<Self> {
        let json = files.model_config()?;
        json.expect("model_type", "llama")?;
        json.expect("is_causal", true)?;
        for key in ["sliding_window", "attention_chunk_size", "kv_sharing_modes"] {
            json.expect(key, ())?;
        }
        if json
            .one_or_many::<String>("layer_types")?
            .iter()
            .any(|it| it != "full_attention")
        {
            return Err(json.unsupported("layer_types", "full_attention throughout"));
        }
        let (width, heads) = (json.size("hidden_size")?, json.size("num_attention_heads")?);
        let context = json.size_or("max_position_embeddings", 2048)?;
        let config = Self {
            vocabulary: json.size("vocab_size")?,
            context,
            width,
            feed_forward: json.size("intermediate_size")?,
            heads,
            key_heads: json.size_or("num_key_value_heads", heads)?,
            head_size: json.size_or("head_dim", width / heads)?,
            layers: json.size("num_hidden_layers")?,
            epsilon: json.positive("rms_norm_eps", Some(1e-6))?,
            activation: Activation::read(&json, "hidden_act", Activation::Silu)?,
            rope: Rope::read(&json, context)?,
            tied_embeddings: json.get("tie_word_embeddings")?.unwrap_or(false),
            attention_bias: json.get("attention_bias")?.unwrap_or(false),
            feed_forward_bias: json.get("mlp_bias")?.unwrap_or(false),
        };
        if !heads.is_multiple_of(config.key_heads) {
            return Err(
                json.unsupported("num_key_value_heads", "a divisor of `num_attention_heads`")
            );
        }
        if config.head_size == 0 || !config.head_size.is_multiple_of(2) {
            let reason = format!("is {}, and must be even and above 0", config.head_size);
            return Err(json.error("head_dim", reason));
        }
        Ok(config)
    }

    /// How many logits the model gives.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// The most tokens that the model can attend to.
    pub fn context(&self) -> usize {
        self.context
    }
}
