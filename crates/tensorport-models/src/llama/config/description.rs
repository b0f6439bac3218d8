//! What a config says of a decoder, whichever kind of file it came from.

use crate::files::Config;
use crate::layers::Activation;
use crate::llama::family::Family;
use crate::{Result, Rope, RopeScaling, cache_bytes_per_head};
use std::collections::BTreeSet;
use tensorport_runtime::DType;

const MOST_LAYERS: usize = 1024;

/// The family, the sizes and the settings of a [`Llama`](crate::Llama).
#[derive(Clone, Debug, PartialEq)]
pub struct LlamaConfig {
    pub(in crate::llama) family: Family,
    /// Whether the weights have GGUF's names and forms, rather than transformers'.
    pub(in crate::llama) is_gguf: bool,
    pub(in crate::llama) sizes: Sizes,
    pub(in crate::llama) epsilon: f64,
    pub(in crate::llama) activation: Activation,
    pub(in crate::llama) tied_embeddings: bool,
    /// Which layers have biases. In GGUF, those that are stored.
    pub(in crate::llama) biases: Biases,
    /// With none, positions are learned.
    pub(in crate::llama) rope: Option<Rope>,
    /// That of the sliding layers, if they have their own.
    pub(in crate::llama) sliding_rope: Option<Rope>,
    pub(in crate::llama) layers_without_rope: BTreeSet<usize>,
    pub(in crate::llama) window: Option<Window>,
    /// Attention's scores are divided by its root.
    pub(in crate::llama) query_scalar: f64,
    pub(in crate::llama) query_growth: Option<QueryGrowth>,
    pub(in crate::llama) attention_softcap: Option<f64>,
    pub(in crate::llama) logit_softcap: Option<f64>,
    pub(in crate::llama) experts: Option<Experts>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::llama) struct Sizes {
    pub vocabulary: usize,
    pub context: usize,
    pub layers: usize,
    pub width: usize,
    pub feed_forward: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::llama) struct Biases {
    pub query_key_value: bool,
    pub attention_output: bool,
    pub feed_forward: bool,
}

/// Sliding-window attention.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::llama) struct Window {
    pub keys: usize,
    pub layers: BTreeSet<usize>,
}

/// Llama 4's attention temperature: a query is multiplied by `1 + beta × ln(1 + ⌊position / period⌋)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::llama) struct QueryGrowth {
    pub beta: f64,
    pub period: usize,
}

/// A mixture of experts in place of the feed-forward block.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::llama) struct Experts {
    pub count: usize,
    /// How many each token goes to.
    pub used: usize,
    pub feed_forward: usize,
    /// Whether the shares of a token's experts are scaled to sum to 1.
    pub normalised: bool,
    pub layers: BTreeSet<usize>,
}

impl LlamaConfig {
    /// The shape of SmolLM2-135M.
    pub const SMOLLM2_135M: Self = Self::plain(
        Sizes {
            vocabulary: 49152,
            context: 8192,
            layers: 30,
            width: 576,
            feed_forward: 1536,
            heads: 9,
            key_heads: 3,
            head_size: 64,
        },
        Some(Rope::new(100_000.0, 64)),
    );

    /// The shape of Llama 3.2 1B.
    pub const LLAMA_3_2_1B: Self = Self::plain(
        Sizes {
            vocabulary: 128_256,
            context: 131_072,
            layers: 16,
            width: 2048,
            feed_forward: 8192,
            heads: 32,
            key_heads: 8,
            head_size: 64,
        },
        Some(Rope::scaled(
            500_000.0,
            64,
            RopeScaling::Llama3 {
                factor: 32.0,
                low: 1.0,
                high: 4.0,
                trained_context: 8192,
            },
        )),
    );

    /// A Llama with tied embeddings.
    pub(super) const fn plain(sizes: Sizes, rope: Option<Rope>) -> Self {
        Self {
            family: Family::Llama,
            is_gguf: false,
            sizes,
            epsilon: 1e-5,
            activation: Activation::Silu,
            tied_embeddings: true,
            biases: Biases {
                query_key_value: false,
                attention_output: false,
                feed_forward: false,
            },
            rope,
            sliding_rope: None,
            layers_without_rope: BTreeSet::new(),
            window: None,
            query_scalar: sizes.head_size as f64,
            query_growth: None,
            attention_softcap: None,
            logit_softcap: None,
            experts: None,
        }
    }

    /// How many logits the model gives.
    pub fn vocabulary(&self) -> usize {
        self.sizes.vocabulary
    }

    /// The most tokens that the model can attend to.
    pub fn context(&self) -> usize {
        self.sizes.context
    }

    /// The bytes of a cache for `tokens`, in a float or, for an 8-bit cache, in `DType::I8`.
    pub fn cache_bytes(&self, tokens: usize, dtype: DType) -> usize {
        let sizes = self.sizes;
        let head = cache_bytes_per_head(sizes.head_size, dtype);
        let counts = [sizes.layers, sizes.key_heads, tokens];
        counts.into_iter().fold(head, usize::saturating_mul)
    }

    /// How many keys a layer's queries see, if it slides.
    pub(in crate::llama) fn window_of(&self, layer: usize) -> Option<usize> {
        let window = self.window.as_ref()?;
        window.layers.contains(&layer).then_some(window.keys)
    }

    pub(in crate::llama) fn experts_of(&self, layer: usize) -> Option<&Experts> {
        self.experts
            .as_ref()
            .filter(|it| it.layers.contains(&layer))
    }

    pub(in crate::llama) fn ropes(&self) -> Vec<Rope> {
        self.rope
            .iter()
            .chain(&self.sliding_rope)
            .cloned()
            .collect()
    }

    /// Which of the [`ropes`](Self::ropes) a layer takes.
    pub(in crate::llama) fn rope_of(&self, layer: usize) -> Option<usize> {
        let has_rope = self.rope.is_some() && !self.layers_without_rope.contains(&layer);
        let has_its_own = self.sliding_rope.is_some() && self.window_of(layer).is_some();
        has_rope.then_some(has_its_own.into())
    }
}

impl Sizes {
    /// Refuses sizes that no network has, by their keys in `file`.
    pub(super) fn checked(
        self,
        file: &Config,
        [layers, key_heads, head_size]: [&str; 3],
    ) -> Result<Self> {
        if self.layers > MOST_LAYERS {
            Err(file.unsupported(layers, &format!("at most {MOST_LAYERS}")))
        } else if !self.heads.is_multiple_of(self.key_heads) {
            let heads = format!("a divisor of the {} heads of the queries", self.heads);
            Err(file.unsupported(key_heads, &heads))
        } else if self.head_size == 0 {
            Err(file.error(head_size, "leaves each head with no elements"))
        } else {
            Ok(self)
        }
    }

    pub(super) fn layers_where(self, is_chosen: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        (0..self.layers).filter(|&it| is_chosen(it)).collect()
    }

    /// The layers whose entry in the list at `key` is `chosen`.
    pub(super) fn layers_listed<T: PartialEq>(
        self,
        file: &Config,
        key: &str,
        list: &[T],
        chosen: T,
    ) -> Result<BTreeSet<usize>> {
        match list.len() >= self.layers {
            true => Ok(self.layers_where(|layer| list[layer] == chosen)),
            false => Err(file.error(
                key,
                format!("lists {} of {} layers", list.len(), self.layers),
            )),
        }
    }
}

/// Whether a layer ends a run of `period` layers.
pub(super) fn is_every(period: usize, layer: usize) -> bool {
    (layer + 1).is_multiple_of(period)
}

/// How many of `count` experts a token goes to.
pub(super) fn experts_used(file: &Config, key: &str, count: usize) -> Result<usize> {
    match file.size(key)? {
        used if used <= count => Ok(used),
        _ => Err(file.unsupported(key, &format!("at most the {count} experts"))),
    }
}
