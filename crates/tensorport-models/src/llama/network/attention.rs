//! Grouped-query self-attention.

use crate::layers::{Linear, exactly, merge_heads, split_heads};
use crate::llama::config::QueryGrowth;
use crate::llama::part::Part::*;
use crate::llama::store::Store;
use crate::{DecoderStep, Result};
use tensorport_runtime::{self as runtime, AttentionOptions, DType, Tensor};

pub(super) struct Attention {
    layer: usize,
    is_last: bool,
    heads: usize,
    key_heads: usize,
    head_size: usize,
    /// Their outputs, side by side, are the queries, the keys and the values.
    projections: Vec<Linear>,
    /// The gain of each query head's norm and then each key head's, as `[heads, 1, head_size]`.
    head_gains: Option<Tensor>,
    epsilon: f64,
    rope: Option<usize>,
    query_growth: Option<QueryGrowth>,
    options: AttentionOptions<'static>,
    output: Linear,
}

impl Attention {
    pub(super) fn forward(
        &self,
        x: &Tensor,
        step: &mut DecoderStep<'_>,
    ) -> runtime::Result<Tensor> {
        let (heads, key_heads) = (self.heads, self.key_heads);
        let project = |layer: &Linear| split_heads(&layer.forward(x)?, self.head_size);
        let projected = self
            .projections
            .iter()
            .map(project)
            .collect::<runtime::Result<Vec<_>>>()?;
        let [query, key] = match &projected[..] {
            [query, key, _] => [self.encode(query, 0, step)?, self.encode(key, heads, step)?],
            // Where they lie side by side, each kernel does both.
            _ => {
                let both = self.encode(&projected[0].narrow(1, 0, heads + key_heads)?, 0, step)?;
                exactly(both.split_with_sizes([heads, key_heads], 1)?)?
            }
        };
        let last = &projected[projected.len() - 1];
        let value = last.narrow(1, last.size(1)? - key_heads, key_heads)?;
        let query = self.queried(&self.grown(query, step)?, step)?;
        let attended = step.attend(self.layer, [&query, &key, &value], self.options)?;
        self.output.forward(&merge_heads(&attended)?)
    }

    /// The tokens of `x` that attend. In the last layer, only those whose logits are wanted do.
    pub(super) fn queried(&self, x: &Tensor, step: &DecoderStep<'_>) -> runtime::Result<Tensor> {
        match self.is_last {
            true => step.wanted(x),
            false => Ok(x.clone()),
        }
    }

    fn grown(&self, query: Tensor, step: &DecoderStep<'_>) -> runtime::Result<Tensor> {
        let Some(QueryGrowth { beta, period }) = self.query_growth else {
            return Ok(query);
        };
        let positions = step.positions().to_device(query.device())?.unsqueeze(1)?;
        let periods = positions.div(period as i64)?.to_dtype(DType::F32)?;
        let factors = periods.log1p()?.mul(beta)?.add(1)?;
        query.mul(factors.to_dtype(query.dtype())?)
    }

    /// Normalises and turns some of the heads of the queries and the keys, from the `first`.
    fn encode(
        &self,
        heads: &Tensor,
        first: usize,
        step: &DecoderStep<'_>,
    ) -> runtime::Result<Tensor> {
        let mut heads = heads.clone();
        if let Some(gains) = &self.head_gains {
            let gains = gains.narrow(0, first, heads.size(1)?)?;
            heads = heads.rms_norm(None, self.epsilon)?.mul(gains)?;
        }
        match self.rope {
            Some(rope) => step.rotate(rope, &heads),
            None => Ok(heads),
        }
    }

    pub(super) fn load(store: Store<'_>, layer: usize) -> Result<Self> {
        let (config, sizes) = (store.config, store.config.sizes);
        let parts = store.among(&[Query, Key, Value, QueryKeyValue]);
        let mut projections = parts
            .map(|part| store.linear(part))
            .collect::<Result<Vec<_>>>()?;
        let alike = projections
            .iter()
            .take_while(|it| it.is_like(&projections[0]))
            .count();
        if store.prefers_joined() && alike > 1 {
            let joined = Linear::joined(&projections[..alike])?;
            projections.splice(..alike, [joined]);
        }

        let gains = |part, heads| -> Result<Tensor> {
            let gain = store.gain(part, store.weights.dtype())?;
            Ok(gain.broadcast_to([heads, 1, sizes.head_size])?)
        };
        let mut head_gains = None;
        if config.family.has_head_norms() {
            let both = [
                gains(QueryNorm, sizes.heads)?,
                gains(KeyNorm, sizes.key_heads)?,
            ];
            head_gains = Some(Tensor::cat(&both, 0)?);
        }

        let mut options = AttentionOptions::new().scale(config.query_scalar.sqrt().recip());
        if let Some(keys) = config.window_of(layer) {
            options = options.window(keys);
        }
        if let Some(cap) = config.attention_softcap {
            options = options.softcap(cap);
        }
        Ok(Self {
            layer,
            is_last: layer + 1 == sizes.layers,
            heads: sizes.heads,
            key_heads: sizes.key_heads,
            head_size: sizes.head_size,
            projections,
            head_gains,
            epsilon: config.epsilon,
            rope: config.rope_of(layer),
            query_growth: config.query_growth,
            options,
            output: store.linear(AttentionOutput)?,
        })
    }
}
