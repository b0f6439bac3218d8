//! What a decoder's author writes, and what each step gives it.

use super::Rope;
use crate::layers::exactly;
use tensorport_runtime::{self as runtime, AttentionOptions, DType, Device, Error, Tensor};

/// A decoder's layers. [`Decoder`](crate::Decoder) adds the cache and the plans.
pub trait DecoderNetwork: Send + Sync + 'static {
    /// The logits of the token after the step's last, with as many elements as the vocabulary.
    ///
    /// It is traced once for all lengths, as long as it reads them with [`Tensor::dim`] and not as
    /// numbers.
    fn forward(&self, step: &mut DecoderStep) -> runtime::Result<Tensor>;
}

/// What must be known of a [`DecoderNetwork`] to give it a cache and to check its tokens.
#[derive(Clone, Debug)]
pub struct DecoderSpec {
    /// How many logits it gives.
    pub vocabulary: usize,
    /// The most tokens that it can attend to.
    pub context: usize,
    /// How many layers keep keys and values.
    pub layers: usize,
    /// How many heads those have. With grouped-query attention, the queries have more.
    pub key_heads: usize,
    /// The size of a head.
    pub head_size: usize,
    /// Its rotary embedding, if it has one.
    pub rope: Option<Rope>,
    /// The float in which it runs.
    pub dtype: DType,
    /// Where it runs.
    pub device: Device,
}

/// Some new tokens, where in the context they lie, and the cache of those before them.
#[derive(Debug)]
pub struct DecoderStep {
    tokens: Tensor,
    positions: Tensor,
    /// How many tokens the cache holds after the step.
    length: Tensor,
    cos_and_sin: Option<[Tensor; 2]>,
    /// Each layer's keys, then its values. An update takes one out, to work in place.
    cache: Vec<Option<Tensor>>,
}

impl DecoderStep {
    /// Runs `network`. The inputs are the tokens above their positions, each layer's keys and
    /// values, and any table of rotations. The results are the keys and values, and the logits.
    pub(super) fn run(
        network: &dyn DecoderNetwork,
        spec: &DecoderSpec,
        mut inputs: Vec<Tensor>,
    ) -> runtime::Result<Vec<Tensor>> {
        let rotations = spec.rope.and_then(|_| inputs.pop());
        let cache = inputs.split_off(1).into_iter().map(Some).collect();
        let [tokens, positions] = exactly(inputs[0].unbind(0)?)?;
        let rows = rotations.map(|table| exactly(table.index_select(0, &positions)?.chunk(2, -1)?));
        let mut step = Self {
            tokens: tokens.unsqueeze(0)?,
            length: positions.select(0, -1)?.add(1)?,
            positions,
            cos_and_sin: rows.transpose()?,
            cache,
        };
        let logits = network
            .forward(&mut step)?
            .to_dtype(DType::F32)?
            .reshape([spec.vocabulary])?;
        Ok(step.cache.into_iter().flatten().chain([logits]).collect())
    }

    /// The new tokens, as i32 of `[1, tokens]`. Some padding may come first, at positions beyond theirs.
    pub fn tokens(&self) -> &Tensor {
        &self.tokens
    }

    /// Their positions in the context, as i32 of `[tokens]`.
    pub fn positions(&self) -> &Tensor {
        &self.positions
    }

    /// `x`, of `[1, heads, tokens, head_size]`, with the spec's rotary embedding applied, if any.
    pub fn rotate(&self, x: &Tensor) -> runtime::Result<Tensor> {
        self.cos_and_sin
            .as_ref()
            .map_or(Ok(x.clone()), |[cos, sin]| x.rope(cos, sin))
    }

    /// Stores the new tokens' keys and values, of `[1, key_heads, tokens, head_size]`, and gives
    /// the whole of that layer's cache.
    pub fn update_cache(
        &mut self,
        layer: usize,
        key: &Tensor,
        value: &Tensor,
    ) -> runtime::Result<[Tensor; 2]> {
        let mut update = |offset: usize, new: &Tensor| {
            let missing = || Error::invalid_argument("cache", format!("it has no layer {layer}"));
            let slot = self.cache.chunks_mut(2).nth(layer).ok_or_else(missing)?;
            let old = slot[offset].take().ok_or_else(missing)?;
            Ok(slot[offset]
                .insert(old.index_copy_unique(2, &self.positions, new)?)
                .clone())
        };
        Ok([update(0, key)?, update(1, value)?])
    }

    /// Causal attention over the part of the cache that is filled.
    pub fn attention_options(&self) -> AttentionOptions<'_> {
        AttentionOptions::new().causal(true).lengths(&self.length)
    }
}
