//! The shape of a BERT encoder.

use crate::files::Config;
use crate::layers::Activation;
use crate::{ModelFiles, Result};

/// The sizes of a [`Bert`](crate::Bert).
#[derive(Clone, Debug, PartialEq)]
pub struct BertConfig {
    pub(crate) vocabulary: usize,
    pub(crate) positions: usize,
    pub(super) token_types: usize,
    pub(crate) width: usize,
    pub(super) feed_forward: usize,
    pub(super) heads: usize,
    pub(crate) layers: usize,
    pub(super) epsilon: f64,
    pub(super) activation: Activation,
    pub(super) is_causal: bool,
}

impl BertConfig {
    /// The shape of all-MiniLM-L6-v2: 6 layers of width 384, with 12 heads.
    pub const MINILM_L6: Self = Self {
        vocabulary: 30522,
        positions: 512,
        token_types: 2,
        width: 384,
        feed_forward: 1536,
        heads: 12,
        layers: 6,
        epsilon: 1e-12,
        activation: Activation::Gelu,
        is_causal: false,
    };

    /// Reads `config.json`, and refuses a setting that would need another network.
    pub fn read(files: &ModelFiles<'_>) -> Result<Self> {
        Self::from_json(&files.model_config()?)
    }

    pub(crate) fn from_json(json: &Config) -> Result<Self> {
        json.expect("model_type", "bert")?;
        // transformers ignores these two, and so runs another network than the one that was trained.
        json.expect("position_embedding_type", "absolute")?;
        if json.value("auto_map.AutoModel").is_some() {
            return Err(json.error("auto_map", "names custom code, which is not supported"));
        }
        let is_decoder = json.get("is_decoder")?.unwrap_or(false);
        if !is_decoder {
            // In transformers, it takes effect only in a batch with no padding.
            json.expect("is_causal", false)?;
        }
        let config = Self {
            vocabulary: json.size_or("vocab_size", 30522)?,
            positions: json.size_or("max_position_embeddings", 512)?,
            token_types: json.size_or("type_vocab_size", 2)?,
            width: json.size_or("hidden_size", 768)?,
            feed_forward: json.size_or("intermediate_size", 3072)?,
            heads: json.size_or("num_attention_heads", 12)?,
            layers: json.size_or("num_hidden_layers", 12)?,
            epsilon: json.positive("layer_norm_eps", Some(1e-12))?,
            activation: Activation::read(json, "hidden_act", Activation::Gelu)?,
            is_causal: json.get("is_causal")?.unwrap_or(is_decoder),
        };
        if !config.width.is_multiple_of(config.heads) {
            return Err(json.unsupported("num_attention_heads", "a divisor of `hidden_size`"));
        }
        Ok(config)
    }

    /// How many numbers a token's state has.
    pub fn width(&self) -> usize {
        self.width
    }
}
