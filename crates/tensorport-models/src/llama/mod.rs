//! Llama-style decoders.

mod config;
mod network;

pub use config::LlamaConfig;

use crate::{Decoder, DecoderSpec, Result, Weights};
use network::Network;
use std::ops::Deref;

/// A Llama-style [`Decoder`], whose methods it has.
///
/// ```
/// use tensorport::{DType, Device};
/// use tensorport_models::{Llama, LlamaConfig, ModelFiles, Weights};
///
/// let json = r#"{"vocab_size": 100, "hidden_size": 16, "intermediate_size": 32,
///                "num_attention_heads": 2, "num_hidden_layers": 1}"#;
/// let config = LlamaConfig::read(&ModelFiles::bytes([("config.json", json.as_bytes())]))?;
/// let llama = Llama::new(&config, &Weights::random(0, DType::F32, &Device::open("cpu")?)?)?;
///
/// let mut cache = llama.cache(8)?;
/// let logits = llama.forward(&mut cache, &[5, 17, 42])?;
/// assert_eq!(logits.shape(), [100]);
/// let likeliest = logits.argmax(0)?.item::<i64>()?;
/// llama.forward(&mut cache, &[likeliest as u32])?;
/// assert_eq!(cache.len(), 4);
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Llama(Decoder);

impl Llama {
    /// Builds the network from its weights.
    pub fn new(config: &LlamaConfig, weights: &Weights<'_>) -> Result<Self> {
        let LlamaConfig {
            vocabulary,
            context,
            layers,
            key_heads,
            head_size,
            ..
        } = *config;
        let (rope, dtype, device) = (Some(config.rope), weights.dtype(), weights.device().clone());
        let spec = DecoderSpec {
            vocabulary,
            context,
            layers,
            key_heads,
            head_size,
            rope,
            dtype,
            device,
        };
        Decoder::new(Network::load(config, weights)?, spec).map(Self)
    }
}

impl Deref for Llama {
    type Target = Decoder;

    fn deref(&self) -> &Decoder {
        &self.0
    }
}

impl From<Llama> for Decoder {
    fn from(llama: Llama) -> Self {
        llama.0
    }
}
