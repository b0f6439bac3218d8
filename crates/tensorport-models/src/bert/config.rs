//! The shape of a BERT encoder.

use crate::{ModelFiles, Result};

/// The sizes of a [`Bert`](crate::Bert).
#[derive(Clone, Debug, PartialEq)]
pub struct BertConfig {
    pub(super) vocabulary: usize,
    pub(crate) positions: usize,
    pub(super) token_types: usize,
    pub(crate) width: usize,
    pub(super) feed_forward: usize,
    pub(super) heads: usize,
    pub(super) layers: usize,
    pub(super) epsilon: f64,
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
    };

    /// Reads `config.json`, and refuses a setting that would need another network.
    pub fn read(files: &ModelFiles<'_>) -> Result<Self> {
        let json = files.require("config.json")?.config()?;
        json.expect("model_type", "bert")?;
        json.expect("hidden_act", "gelu")?;
        json.expect("position_embedding_type", "absolute")?;
        json.expect("is_decoder", false)?;
        json.expect("quantization_config", ())?;
        let config = Self {
            vocabulary: json.size("vocab_size")?,
            positions: json.size_or("max_position_embeddings", 512)?,
            token_types: json.size_or("type_vocab_size", 2)?,
            width: json.size("hidden_size")?,
            feed_forward: json.size("intermediate_size")?,
            heads: json.size("num_attention_heads")?,
            layers: json.size("num_hidden_layers")?,
            epsilon: json.positive("layer_norm_eps", Some(1e-12))?,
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
