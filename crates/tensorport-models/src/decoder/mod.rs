//! Running any decoder over a key-value cache.

mod cache;
mod network;
mod rope;

pub use cache::KvCache;
pub use network::{DecoderNetwork, DecoderSpec, DecoderStep};
pub use rope::{Rope, RopeScaling};

use crate::layers::exactly;
use crate::{Error, Result};
use std::sync::Arc;
use std::{fmt, iter, mem};
use tensorport_runtime::{self as runtime, Compiled, Profile, Tensor, compile};

/// The most tokens in one step, which bounds the memory that a long prompt takes.
const LONGEST_STEP: usize = 2048;

type Forward<'a> = dyn Fn(Vec<Tensor>) -> runtime::Result<Vec<Tensor>> + 'a;

/// A [`DecoderNetwork`], compiled, that goes from token ids to logits. Clones share its weights
/// and its plans. [`Llama`](crate::Llama) is one, and shows its use.
#[derive(Clone)]
pub struct Decoder {
    network: Arc<dyn DecoderNetwork>,
    spec: DecoderSpec,
    step: Compiled,
}

impl Decoder {
    /// A decoder around `network`, which `spec` describes.
    pub fn new(network: impl DecoderNetwork, spec: DecoderSpec) -> Result<Self> {
        let DecoderSpec {
            layers,
            key_heads,
            head_size,
            dtype,
            rope,
            ..
        } = spec;
        let cache = format!("1,{key_heads},capacity,{head_size},{dtype}");
        let facts = iter::once("2,tokens,i32".into())
            .chain(iter::repeat_n(cache, 2 * layers))
            .chain(rope.map(|_| format!("capacity,{head_size},{dtype}")));
        let network: Arc<dyn DecoderNetwork> = Arc::new(network);
        let traced = (network.clone(), spec.clone());
        let step = compile(move |inputs| DecoderStep::run(&*traced.0, &traced.1, inputs));
        Ok(Self {
            network,
            spec,
            step: step.with_input_facts(facts)?,
        })
    }

    /// Its sizes, its dtype and its device.
    pub fn spec(&self) -> &DecoderSpec {
        &self.spec
    }

    /// An empty cache with room for `capacity` tokens. Caches of one capacity share their plans.
    pub fn cache(&self, capacity: usize) -> Result<KvCache> {
        let DecoderSpec {
            context,
            head_size,
            rope,
            dtype,
            ref device,
            ..
        } = self.spec;
        if capacity > context {
            return Err(Error::ContextFull {
                needed: capacity,
                limit: context,
            });
        }
        let layers = self.empty_layers(capacity)?;
        let rotations = rope.map(|rope| {
            let table = rope.table(capacity, head_size);
            Tensor::from_slice(&table, [capacity, head_size], device)?.to_dtype(dtype)
        });
        Ok(KvCache {
            layers,
            rotations: rotations.transpose()?,
            capacity,
            len: 0,
        })
    }

    /// Adds `tokens` to the cache, and gives the f32 logits of the token after them.
    ///
    /// Steps of one length share one plan, wherever in the context they lie, and on a GPU so do steps
    /// of nearly one length. If the device fails during a step, the cache is left empty.
    pub fn forward(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Tensor> {
        self.advance(cache, tokens, &|inputs| self.step.call(inputs))
    }

    /// As [`forward`](Self::forward), but op by op, with no plan.
    pub fn forward_eager(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Tensor> {
        self.advance(cache, tokens, &|inputs| {
            DecoderStep::run(&*self.network, &self.spec, inputs)
        })
    }

    /// The time that each kernel takes in one step over `tokens`. It empties the cache.
    pub fn profile(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Profile> {
        self.check(cache, tokens)?;
        Ok(self.step.profile(self.hand_over(cache, tokens)?)?)
    }

    /// How often the network has been traced. More than once means that it reads a length as a
    /// number, which makes each new length slow.
    pub fn traces(&self) -> usize {
        self.step.traces()
    }

    fn advance(&self, cache: &mut KvCache, tokens: &[u32], step: &Forward<'_>) -> Result<Tensor> {
        self.check(cache, tokens)?;
        let mut logits = Vec::new();
        for tokens in tokens.chunks(LONGEST_STEP) {
            let len = cache.len + tokens.len();
            let mut layers = step(self.hand_over(cache, tokens)?)?;
            logits = layers.split_off(layers.len().saturating_sub(1));
            (cache.layers, cache.len) = (layers, len);
        }
        let [logits] = exactly(logits)?;
        Ok(logits)
    }

    fn check(&self, cache: &KvCache, tokens: &[u32]) -> Result<()> {
        self.check_tokens(tokens)?;
        let (needed, limit) = (cache.len + tokens.len(), cache.capacity);
        if needed > limit {
            Err(Error::ContextFull { needed, limit })
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_tokens(&self, tokens: &[u32]) -> Result<()> {
        let vocabulary = self.spec.vocabulary;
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
        let end = cache.len + tokens.len();
        let padding = match self.spec.device.info().synchronous {
            true => 0,
            false => (bucket(tokens.len()) - tokens.len()).min(cache.capacity - end),
        };
        // Padding comes first, so that the last row is the last token's. Its keys and values go
        // beyond the cache's length, where attention never looks.
        let ids = iter::repeat_n(&tokens[0], padding).chain(tokens);
        let positions = (end..end + padding).chain(cache.len..end);
        let ids = ids
            .map(|&id| id as i32)
            .chain(positions.map(|it| it as i32));
        let shape = [2, padding + tokens.len()];
        let ids = Tensor::from_slice(&Vec::from_iter(ids), shape, &self.spec.device)?;
        if cache.layers.is_empty() {
            cache.layers = self.empty_layers(cache.capacity)?;
        }
        cache.len = 0;
        let layers = mem::take(&mut cache.layers);
        Ok(iter::once(ids)
            .chain(layers)
            .chain(cache.rotations.clone())
            .collect())
    }

    fn empty_layers(&self, capacity: usize) -> Result<Vec<Tensor>> {
        let DecoderSpec {
            layers,
            key_heads,
            head_size,
            dtype,
            ref device,
            ..
        } = self.spec;
        let zeros = |_| {
            Ok(Tensor::zeros(
                [1, key_heads, capacity, head_size],
                dtype,
                device,
            )?)
        };
        (0..2 * layers).map(zeros).collect()
    }
}

/// The length to which a GPU's step is padded, because making a plan can take longer than running it.
/// It adds less than a GEMM's tile of 64 rows.
fn bucket(tokens: usize) -> usize {
    match tokens {
        ..=16 => tokens,
        _ => tokens.next_multiple_of((tokens.next_power_of_two() / 16).clamp(16, 64)),
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Decoder").field(&self.spec).finish()
    }
}
