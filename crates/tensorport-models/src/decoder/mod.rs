//! Running any decoder over a key-value cache.

mod cache;
mod placement;
mod rope;
mod spec;
mod step;

pub use cache::KvCache;
pub(crate) use cache::{FIRST_ROOM, capacity_for};
pub use placement::{MemoryNeeds, Placement};
pub use rope::{Rope, RopeScaling};
pub(crate) use rope::{YARN_TURNS, yarn_attention_factor};
pub(crate) use spec::cache_parts;
pub use spec::{DecoderSpec, cache_bytes_per_head};
pub use step::{DecoderNetwork, DecoderStep};

use crate::{Error, Result};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::{iter, mem};
use step::Wanted;
use tensorport_runtime::{self as runtime, Compiled, Profile, Tensor, compile};

type Forward<'a> = dyn Fn(Vec<Tensor>) -> runtime::Result<Vec<Tensor>> + 'a;

/// A [`DecoderNetwork`], compiled, that goes from token ids to logits. Clones share its weights
/// and its plans. [`Llama`](crate::Llama) is one, and shows its use.
#[derive(Clone, derive_more::Debug)]
#[debug("Decoder({spec:?})")]
pub struct Decoder {
    network: Arc<dyn DecoderNetwork>,
    spec: DecoderSpec,
    longest_step: usize,
    /// A step that gives the logits after its last token.
    step: Compiled,
    /// One that gives them after each.
    step_all: Compiled,
}

impl Decoder {
    /// A decoder around `network`, which `spec` describes.
    pub fn new(network: impl DecoderNetwork, spec: DecoderSpec) -> Result<Self> {
        if let Some(rope) = spec.ropes.iter().find(|it| !it.fits(spec.head_size)) {
            let reason = format!("{rope:?} does not fit heads of {}", spec.head_size);
            return Err(Error::input(reason));
        }
        let mut facts = vec!["2,tokens,i32".to_owned()];
        for (size, dtype) in spec.cache_parts().repeat(spec.layers.len()) {
            facts.push(format!("1,{},capacity,{size},{dtype}", spec.key_heads));
        }
        for rope in &spec.ropes {
            facts.push(format!("capacity,{},{}", rope.size, spec.dtype));
        }
        let network: Arc<dyn DecoderNetwork> = Arc::new(network);
        let step = |wanted| {
            let (network, spec) = (network.clone(), spec.clone());
            compile(move |inputs| DecoderStep::run(&*network, &spec, wanted, inputs))
                .with_input_facts(&facts)
        };
        Ok(Self {
            longest_step: placement_of(&spec).longest_step(),
            step: step(Wanted::Last)?,
            step_all: step(Wanted::All)?,
            network,
            spec,
        })
    }

    /// Its sizes, its dtype and its devices.
    pub fn spec(&self) -> &DecoderSpec {
        &self.spec
    }

    /// Where its layers are.
    pub fn placement(&self) -> Placement {
        placement_of(&self.spec)
    }

    /// An empty cache with room for `capacity` tokens. Caches of one capacity share their plans.
    pub fn cache(&self, capacity: usize) -> Result<KvCache> {
        let mut cache = KvCache::default();
        cache.resize(&self.spec, capacity)?;
        Ok(cache)
    }

    /// Gives `cache` room for `capacity` tokens, among them those that it holds. If the device
    /// fails, the cache may be left empty.
    pub fn resize(&self, cache: &mut KvCache, capacity: usize) -> Result<()> {
        match capacity == cache.capacity {
            true => Ok(()),
            false => cache.resize(&self.spec, capacity),
        }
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
            DecoderStep::run(&*self.network, &self.spec, Wanted::Last, inputs)
        })
    }

    /// As [`forward`](Self::forward), but with the logits after each token: `[tokens, vocabulary]`.
    pub fn forward_all(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Tensor> {
        self.make_ready(cache, tokens, &|inputs| self.step.call(inputs))?;
        let mut pieces = Vec::new();
        for tokens in tokens.chunks(self.longest_step) {
            let padded = self.run(cache, tokens, &|inputs| self.step_all.call(inputs))?;
            pieces.push(padded.narrow(0, padded.size(0)? - tokens.len(), tokens.len())?);
        }
        Ok(match &pieces[..] {
            [whole] => whole.clone(),
            _ => Tensor::cat(&pieces, 0)?,
        })
    }

    /// The time that each kernel takes in one step over `tokens`. It empties the cache.
    pub fn profile(&self, cache: &mut KvCache, tokens: &[u32]) -> Result<Profile> {
        self.check(cache, tokens)?;
        let inputs = self.hand_over(cache, tokens)?;
        cache.truncate(0);
        Ok(self.step.profile(inputs)?)
    }

    /// On a GPU, makes the plans for a prompt of any length, and compiles and loads the kernels of
    /// any step. [`LanguageModel`](crate::LanguageModel) does this as it loads.
    pub fn precompile(&self) -> Result<()> {
        if !self.pads() {
            return Ok(());
        }
        let (context, longest) = (self.spec.context, self.longest_step.min(self.spec.context));
        let lengths = iter::successors(Some(1), |&it| {
            (it < longest).then(|| bucket(it + 1).min(longest))
        });
        let mut sizes = BTreeSet::new();
        for tokens in lengths {
            let rooms = (0..=FIRST_ROOM).step_by(256);
            let capacities = rooms.map(|room| capacity_for(tokens + room));
            // Attention takes other kernels for a few tokens in a long cache.
            let capacities = capacities.chain((tokens <= 64).then_some(4096));
            sizes.extend(capacities.map(|it| (tokens, it.min(context))));
        }
        let smallest = self.smallest_inputs()?;
        let example = |(tokens, capacity): (usize, usize)| {
            let with_size = |(at, input): (usize, &Tensor)| {
                let mut shape = input.shape().to_vec();
                match at {
                    0 => shape[1] = tokens,
                    _ => shape[input.rank() - 2] = capacity,
                }
                input.broadcast_to(shape)
            };
            smallest.iter().enumerate().map(with_size).collect()
        };
        let examples = sizes.into_iter().map(example);
        Ok(self
            .step
            .precompile(examples.collect::<runtime::Result<Vec<_>>>()?)?)
    }

    /// The inputs of a step of one token, over a cache with room for no other.
    fn smallest_inputs(&self) -> Result<Vec<Tensor>> {
        self.hand_over(&mut self.cache(1)?, &[0])
    }

    /// Whether steps are padded to a [`bucket`], as they are where the host only queues the work.
    fn pads(&self) -> bool {
        self.spec.layers.iter().any(|it| !it.info().synchronous)
    }

    /// How often a step has been traced. More than once means that the network reads a length as a
    /// number, which makes each new length slow.
    pub fn traces(&self) -> usize {
        self.step.traces().max(self.step_all.traces())
    }

    fn advance(&self, cache: &mut KvCache, tokens: &[u32], step: &Forward<'_>) -> Result<Tensor> {
        self.make_ready(cache, tokens, step)?;
        let last = (tokens.len() - 1) / self.longest_step * self.longest_step;
        self.read(cache, &tokens[..last], step)?;
        self.run(cache, &tokens[last..], step)
    }

    /// Checks `tokens`, and runs the cache's own again if they make the text take other angles.
    fn make_ready(&self, cache: &mut KvCache, tokens: &[u32], step: &Forward<'_>) -> Result<()> {
        self.check(cache, tokens)?;
        let outdated = cache.rotate_for(&self.spec, cache.len() + tokens.len())?;
        self.read(cache, &outdated, step)
    }

    fn read(&self, cache: &mut KvCache, tokens: &[u32], step: &Forward<'_>) -> Result<()> {
        let mut steps = tokens.chunks(self.longest_step);
        steps.try_for_each(|tokens| self.run(cache, tokens, step).map(drop))
    }

    /// One step, and its logits.
    fn run(&self, cache: &mut KvCache, tokens: &[u32], step: &Forward<'_>) -> Result<Tensor> {
        let inputs = self.hand_over(cache, tokens)?;
        let mut held = mem::take(&mut cache.tokens);
        let mut layers = step(inputs)?;
        let logits = layers.remove(layers.len() - 1);
        held.extend(tokens);
        (cache.layers, cache.tokens) = (layers, held);
        Ok(logits)
    }

    fn check(&self, cache: &KvCache, tokens: &[u32]) -> Result<()> {
        self.check_tokens(tokens)?;
        let (needed, limit) = (cache.len() + tokens.len(), cache.capacity);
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
        let end = cache.len() + tokens.len();
        let padding = match self.pads() {
            true => (bucket(tokens.len()) - tokens.len()).min(cache.capacity - end),
            false => 0,
        };
        // Padding comes first, so that the last row is the last token's. Its keys and values go
        // beyond the cache's length, where attention never looks.
        let ids = iter::repeat_n(&tokens[0], padding).chain(tokens);
        let positions = (end..end + padding).chain(cache.len()..end);
        let ids = ids
            .map(|&id| id as i32)
            .chain(positions.map(|it| it as i32));
        let shape = [2, padding + tokens.len()];
        let ids = Tensor::from_slice(&Vec::from_iter(ids), shape, &self.spec.device)?;
        Ok(iter::once(ids)
            .chain(cache.take_layers(&self.spec)?)
            .chain(cache.rotations.clone())
            .collect())
    }
}

fn placement_of(spec: &DecoderSpec) -> Placement {
    Placement {
        embeddings: spec.device.clone(),
        layers: spec.layers.clone(),
    }
}

/// The length to which a GPU's step is padded, because making a plan can take longer than running it.
/// It adds less than a GEMM's tile of 64 rows.
fn bucket(tokens: usize) -> usize {
    match tokens {
        ..=16 => tokens.next_power_of_two(),
        _ => tokens.next_multiple_of((tokens.next_power_of_two() / 16).clamp(16, 64)),
    }
}
