//! One decoder for Llama and the families like it, which a config describes.

mod config;
#[cfg(feature = "text")]
mod export;
mod family;
mod network;
mod options;
mod part;
mod store;
mod workspace;

pub use config::LlamaConfig;
pub use options::LoadOptions;

use crate::{Decoder, DecoderSpec, MemoryNeeds, Placement, Result, Weights};
use network::Network;
use store::Store;

/// A Llama, Mistral, Mixtral, Mistral 3, Qwen2, Qwen3, Qwen3-MoE, Gemma 2, Gemma 3, Phi-3, SmolLM3 or
/// GPT-2. It is a [`Decoder`], whose methods it has.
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
#[derive(Clone, Debug, derive_more::Deref, derive_more::Into)]
pub struct Llama(Decoder);

impl Llama {
    /// Builds the network from its weights. Layers that their device has no room for go to the CPU.
    pub fn new(config: &LlamaConfig, weights: &Weights<'_>) -> Result<Self> {
        Self::with_options(config, weights, &LoadOptions::new())
    }

    /// As [`new`](Self::new), with a choice of cache and of further devices.
    pub fn with_options(
        config: &LlamaConfig,
        weights: &Weights<'_>,
        options: &LoadOptions,
    ) -> Result<Self> {
        let (_, placement) = Self::plan(config, weights, options)?;
        let network = Network::load(Store::new(config, weights), &placement)?;
        let spec = DecoderSpec {
            vocabulary: config.sizes.vocabulary,
            context: config.sizes.context,
            key_heads: config.sizes.key_heads,
            head_size: config.sizes.head_size,
            ropes: config.ropes(),
            dtype: weights.dtype(),
            quantized_cache: options.quantized_cache,
            device: placement.embeddings,
            layers: placement.layers,
        };
        Decoder::new(network, spec).map(Self)
    }

    /// Checks the weights' names and shapes, and says what memory they need and where they would go.
    /// It loads none of them.
    pub fn plan(
        config: &LlamaConfig,
        weights: &Weights<'_>,
        options: &LoadOptions,
    ) -> Result<(MemoryNeeds, Placement)> {
        let store = Store::new(config, weights);
        store.check()?;
        options.place(store)
    }
}
