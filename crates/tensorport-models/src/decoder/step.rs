//! What a decoder's author writes, and what each step gives it.

use super::spec::{DecoderSpec, scale_groups};
use crate::layers::exactly;
use tensorport_runtime::{self as runtime, AttentionOptions, DType, Error, Tensor};

/// A decoder's layers. [`Decoder`](crate::Decoder) adds the cache and the plans.
pub trait DecoderNetwork: Send + Sync + 'static {
    /// The logits that follow each of the step's [wanted](DecoderStep::wanted) tokens, as
    /// `[1, wanted, vocabulary]`.
    ///
    /// It is traced once for all lengths, as long as it reads them with [`Tensor::dim`] and not as
    /// numbers.
    fn forward(&self, step: &mut DecoderStep<'_>) -> runtime::Result<Tensor>;
}

/// The tokens after which a step gives logits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    Last,
    All,
}

/// Some new tokens, where in the context they lie, and the cache of those before them.
#[derive(Debug)]
pub struct DecoderStep<'a> {
    spec: &'a DecoderSpec,
    wanted: Wanted,
    tokens: Tensor,
    positions: Tensor,
    /// How many tokens the cache holds after the step.
    length: Tensor,
    /// For each rope, the cosines and then the sines at the positions.
    rotations: Vec<Tensor>,
    /// Each layer's tensors. An update takes them out, to work in place.
    cache: Vec<Vec<Tensor>>,
}

impl<'a> DecoderStep<'a> {
    /// Runs `network`. The inputs are the tokens above their positions, each layer's cache, and
    /// each rope's table. The results are the cache, and the logits.
    pub(super) fn run(
        network: &dyn DecoderNetwork,
        spec: &'a DecoderSpec,
        wanted: Wanted,
        mut inputs: Vec<Tensor>,
    ) -> runtime::Result<Vec<Tensor>> {
        let (mut rest, parts) = (inputs.split_off(1).into_iter(), spec.cache_parts().len());
        let [tokens, positions] = exactly(inputs[0].unbind(0)?)?;
        let layer = |_| rest.by_ref().take(parts).collect();
        let cache = spec.layers.iter().map(layer).collect();
        let rotations = rest.map(|table| table.index_select(0, &positions));
        let mut step = Self {
            spec,
            wanted,
            tokens: tokens.unsqueeze(0)?,
            length: positions.select(0, -1)?.add(1)?,
            rotations: rotations.collect::<runtime::Result<_>>()?,
            positions,
            cache,
        };
        let dims = match wanted {
            Wanted::Last => vec![spec.vocabulary.into()],
            Wanted::All => vec![tokens.dim(0)?, spec.vocabulary.into()],
        };
        let logits = network.forward(&mut step)?.to_dtype(DType::F32)?;
        let logits = logits.reshape_symbolic(&dims)?.to_device(&spec.device)?;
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

    /// Of `[.., tokens, size]`, the tokens after which logits are wanted: the last one, or all. Once
    /// the last layer has its keys and values, nothing needs the others.
    pub fn wanted(&self, x: &Tensor) -> runtime::Result<Tensor> {
        match self.wanted {
            Wanted::Last => x.select(-2, -1)?.unsqueeze(-2),
            Wanted::All => Ok(x.clone()),
        }
    }

    /// `x`, of `[1, heads, tokens, head_size]`, turned by the spec's rope of this index.
    pub fn rotate(&self, rope: usize, x: &Tensor) -> runtime::Result<Tensor> {
        let missing = || Error::invalid_argument("rotate", format!("there is no rope {rope}"));
        let rotations = self.rotations.get(rope).ok_or_else(missing)?;
        let [cos, sin] = exactly(rotations.to_device(x.device())?.chunk(2, -1)?)?;
        let rope = &self.spec.ropes[rope];
        let turn = |x: &Tensor| match rope.interleaved {
            true => x.rope_interleaved(&cos, &sin),
            false => x.rope(&cos, &sin),
        };
        match self.spec.head_size - rope.size {
            0 => turn(x),
            rest => {
                let [turning, still] = exactly(x.split_with_sizes([rope.size, rest], -1)?)?;
                Tensor::cat(&[turn(&turning)?, still], -1)
            }
        }
    }

    /// Adds the new tokens' keys and values to a layer's cache, and gives the causal attention of
    /// `query` over it. All are `[1, heads, tokens, head_size]`, and the queries may be just the
    /// [wanted](Self::wanted) ones. `options` can set a scale, a window and a soft cap.
    pub fn attend(
        &mut self,
        layer: usize,
        [query, key, value]: [&Tensor; 3],
        options: AttentionOptions<'_>,
    ) -> runtime::Result<Tensor> {
        let missing = || Error::invalid_argument("attend", format!("there is no layer {layer}"));
        let cache = self.cache.get_mut(layer).ok_or_else(missing)?;
        let positions = self.positions.to_device(query.device())?;
        let length = self.length.to_device(query.device())?;
        let new = if self.spec.quantized_cache {
            let ((key, key_scales), (value, value_scales)) = (quantize(key)?, quantize(value)?);
            vec![key, value, key_scales, value_scales]
        } else {
            vec![key.clone(), value.clone()]
        };
        let store = |(old, new): (Tensor, &Tensor)| old.index_copy_unique(2, &positions, new);
        *cache = cache
            .drain(..)
            .zip(&new)
            .map(store)
            .collect::<runtime::Result<_>>()?;

        let options = options.causal(true).lengths(&length);
        match &cache[..] {
            [keys, values] => query.attention(keys, values, &options),
            [keys, values, key_scales, value_scales] => {
                query.attention(keys, values, &options.scales(key_scales, value_scales))
            }
            _ => Err(missing()),
        }
    }
}

/// Heads as i8, and for each group of their values the scale that makes the largest 127.
fn quantize(heads: &Tensor) -> runtime::Result<(Tensor, Tensor)> {
    let (size, mut dims) = (heads.size(-1)?, heads.dims());
    let groups = scale_groups(size);
    dims.pop();
    dims.extend([groups.into(), (size / groups).into()]);
    let grouped = heads.reshape_symbolic(&dims)?.to_dtype(DType::F32)?;
    // With the floor inside the reduction, a group of zeros has a scale at no further kernel.
    let scales = grouped
        .abs()?
        .div(127.0)?
        .maximum(f32::MIN_POSITIVE)?
        .max(-1)?;
    let steps = grouped.div(scales.unsqueeze(-1)?)?.round()?;
    Ok((steps.to_dtype(DType::I8)?.flatten(-2, -1)?, scales))
}
