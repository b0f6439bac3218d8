//! Llama-style decoders.

mod config;
mod network;
mod rope;

pub use config::LlamaConfig;

use crate::layers::exactly;
use crate::{Error, Result, Weights};
use network::Network;
use std::sync::Arc;
use std::{fmt, mem};
use tensorport_runtime::{Compiled, DType, Device, Profile, Tensor, compile};

/// The most tokens in one step, which bounds the memory that a long prompt takes.
const LONGEST_STEP: usize = 2048;

/// A Llama-style decoder. Clones share its weights and its plans.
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
#[derive(Clone)]
pub struct Llama {
    network: Arc<Network>,
    step: Compiled,
}

impl Llama {
    /// Builds the network from its weights.
    pub fn new(config: &LlamaConfig, weights: &Weights<'_>) -> Result<Self> {
        let network = Arc::new(Network::load(config, weights)?);
        let traced = network.clone();
        Ok(Self { network, step: compile(move |inputs: Vec<Tensor>| traced.step(inputs)) })
    }

    /// The network's sizes.
    pub fn config(&self) -> &LlamaConfig {
        &self.network.config
    }

    /// The float in which the network runs.
    pub fn dtype(&self) -> DType {
        self.network.embeddings.dtype()
    }

    /// The device on which it runs.
    pub fn device(&self) -> &Device {
        self.network.embeddings.device()
    }

    /// An empty cache with room for `capacity` tokens. Caches of one capacity share their plans.
    pub fn cache(&self, capacity: usize) -> Result<KvCache> {
        let LlamaConfig { context, head_size, rope, .. } = *self.config();
        if capacity > context {
            return Err(Error::ContextFull { needed: capacity, limit: context });
        }
        let layers = self.empty_layers(capacity)?;
        let table = rope.table(capacity, head_size);
        let rotations = Tensor::from_slice(&table, [capacity, head_size], self.device())?;
        Ok(KvCache { layers, rotations: rotations.to_dtype(self.dtype())?, len: 0 })
    }

    /// Adds `tokens` to the cache, and gives the f32 logits of the token after them.
    ///
    /// Steps of one length share one plan, wherever in the context they lie. If the device fails
    /// during a step, the cache is left empty.
    pub fn forward(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Tensor> {
        self.advance(cache, tokens, &|inputs| self.step.call(inputs))
    }

    /// As [`forward`](Self::forward), but op by op, with no plan.
    pub fn forward_eager(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Tensor> {
        self.advance(cache, tokens, &|inputs| self.network.step(inputs))
    }

    /// The time that each kernel takes in one step over `tokens`. It empties the cache.
    pub fn profile(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Profile> {
        self.check(cache, tokens)?;
        Ok(self.step.profile(self.hand_over(cache, tokens)?)?)
    }

    /// How many plans have been traced so far.
    #[doc(hidden)] // For the test that decoding steps share a plan.
    pub fn traces(&self) -> usize {
        self.step.traces()
    }

    fn advance(&self, cache: &mut KvCache, tokens: &[u32], step: &Step<'_>) -> Result<Tensor> {
        self.check(cache, tokens)?;
        let mut logits = Vec::new();
        for tokens in tokens.chunks(LONGEST_STEP) {
            let len = cache.len + tokens.len();
            let mut layers = step(self.hand_over(cache, tokens)?)?;
            logits = layers.split_off(2 * self.config().layers);
            (cache.layers, cache.len) = (layers, len);
        }
        let [logits] = exactly(logits)?;
        Ok(logits)
    }

    fn check(&self, cache: &KvCache, tokens: &[u32]) -> Result<()> {
        self.check_tokens(tokens)?;
        let (needed, limit) = (cache.len + tokens.len(), cache.capacity());
        if needed > limit { Err(Error::ContextFull { needed, limit }) } else { Ok(()) }
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.config().vocabulary;
        match tokens.iter().max() {
            None => Err(Error::input("the prompt is empty")),
            Some(&token) if token as usize >= vocabulary => Err(Error::input(format!(
                "token {token} is outside the vocabulary of {vocabulary}"
            ))),
            _ => Ok(()),
        }
    }

    /// A step's inputs. They hold the only handles to the cache, so it is updated in place.
    fn hand_over(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Vec<Tensor>> {
        let positions = (cache.len..cache.len + tokens.len()).map(|position| position as i32);
        let ids: Vec<i32> = tokens.iter().map(|&token| token as i32).chain(positions).collect();
        let ids = Tensor::from_slice(&ids, [2, tokens.len()], self.device())?;
        if cache.layers.is_empty() {
            cache.layers = self.empty_layers(cache.capacity())?;
        }
        cache.len = 0;
        Ok([ids, cache.rotations.clone()].into_iter().chain(mem::take(&mut cache.layers)).collect())
    }

    fn empty_layers(&self, capacity: usize) -> Result<Vec<Tensor>> {
        let config = self.config();
        let shape = [1, config.key_heads, capacity, config.head_size];
        let zeros = |_| Ok(Tensor::zeros(shape, self.dtype(), self.device())?.contiguous()?);
        (0..2 * config.layers).map(zeros).collect()
    }
}

type Step<'a> = dyn Fn(Vec<Tensor>) -> tensorport_runtime::Result<Vec<Tensor>> + 'a;

impl fmt::Debug for Llama {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Llama").field(self.config()).finish()
    }
}

/// The keys and values of the tokens that a [`Llama`] has seen. A clone goes its own way.
#[derive(Clone)]
pub struct KvCache {
    /// Each layer's keys, then its values. A step that fails takes them with it.
    layers: Vec<Tensor>,
    rotations: Tensor,
    len: usize,
}

impl KvCache {
    /// How many tokens it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds no token.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many tokens it has room for.
    pub fn capacity(&self) -> usize {
        self.rotations.shape()[0]
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// This cache, with the tokens of another.
    #[cfg(feature = "text")]
    pub(crate) fn filled_from(self, old: &Self) -> Result<Self> {
        if old.is_empty() {
            return Ok(self);
        }
        let fill = |(new, part): (Tensor, &Tensor)| {
            new.slice_scatter(&part.narrow(2, 0, old.len)?, 2, ..old.len, 1)
        };
        let layers =
            self.layers.into_iter().zip(&old.layers).map(fill).collect::<Result<_, _>>()?;
        Ok(Self { layers, len: old.len, ..self })
    }
}

impl fmt::Debug for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KvCache({} of {} tokens)", self.len, self.capacity())
    }
}
