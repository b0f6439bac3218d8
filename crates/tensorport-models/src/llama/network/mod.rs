//! The decoder, as a function from tokens to logits.

mod attention;
mod feed_forward;
mod norm;

use super::part::Part;
use super::store::Store;
use crate::layers::Linear;
use crate::{DecoderNetwork, DecoderStep, Matrix, Placement, Result};
use attention::Attention;
use feed_forward::FeedForward;
use norm::Norm;
use tensorport_runtime::{self as runtime, DType, Device, Tensor};

pub(super) struct Network {
    dtype: DType,
    embeddings: Matrix,
    embedding_scale: Option<f64>,
    positions: Option<Matrix>,
    layers: Vec<Layer>,
    norm: Norm,
    head: Linear,
    logit_softcap: Option<f64>,
}

struct Layer {
    device: Device,
    attention_norm: Norm,
    attention: Attention,
    post_attention_norm: Norm,
    feed_forward_norm: Norm,
    feed_forward: FeedForward,
    post_feed_forward_norm: Norm,
}

impl DecoderNetwork for Network {
    fn forward(&self, step: &mut DecoderStep<'_>) -> runtime::Result<Tensor> {
        let mut x = self.embeddings.rows(step.tokens(), self.dtype)?;
        if let Some(scale) = self.embedding_scale {
            x = x.mul(scale)?;
        }
        if let Some(positions) = &self.positions {
            x = x.add(positions.rows(step.positions(), self.dtype)?)?;
        }
        for layer in &self.layers {
            x = layer.forward(&x.to_device(&layer.device)?, step)?;
        }
        let x = self.norm.forward(&x.to_device(step.tokens().device())?)?;
        let logits = self.head.forward(&x)?;
        match self.logit_softcap {
            Some(cap) => logits
                .to_dtype(self.dtype.compute_dtype())?
                .div(cap)?
                .tanh()?
                .mul(cap),
            None => Ok(logits),
        }
    }
}

impl Layer {
    fn forward(&self, x: &Tensor, step: &mut DecoderStep<'_>) -> runtime::Result<Tensor> {
        let attended = self
            .attention
            .forward(&self.attention_norm.forward(x)?, step)?;
        let x = self.attention.queried(x, step)?;
        let x = self.post_attention_norm.forward(&attended)?.add(x)?;
        let fed = self
            .feed_forward
            .forward(&self.feed_forward_norm.forward(&x)?)?;
        self.post_feed_forward_norm.forward(&fed)?.add(x)
    }

    fn load(store: Store<'_>, index: usize) -> Result<Self> {
        Ok(Self {
            device: store.weights.device().clone(),
            attention_norm: Norm::load(store, Part::AttentionNorm)?,
            attention: Attention::load(store, index)?,
            post_attention_norm: Norm::load(store, Part::PostAttentionNorm)?,
            feed_forward_norm: Norm::load(store, Part::FeedForwardNorm)?,
            feed_forward: FeedForward::load(store, index)?,
            post_feed_forward_norm: Norm::load(store, Part::PostFeedForwardNorm)?,
        })
    }
}

impl Network {
    pub(super) fn load(store: Store<'_>, placement: &Placement) -> Result<Self> {
        let (config, dtype) = (store.config, store.weights.dtype());
        let weights = store.weights.on(&placement.embeddings);
        let outer = Store::new(config, &weights);
        // The largest tensors come first, so that their temporary copies meet nothing else.
        let [embeddings, head] = outer.tables()?;
        weights.device().trim();
        let mut layers = Vec::new();
        for run in placement.layers.chunk_by(PartialEq::eq) {
            let weights = weights.on(&run[0]);
            for index in layers.len()..layers.len() + run.len() {
                layers.push(Layer::load(
                    Store::new(config, &weights).layer(index),
                    index,
                )?);
            }
        }
        let positions = outer.among(&[Part::Positions]).next();
        Ok(Self {
            dtype,
            embeddings,
            embedding_scale: (config.family.is_gemma()).then(|| (config.sizes.width as f64).sqrt()),
            positions: positions.map(|part| outer.matrix(part)).transpose()?,
            layers,
            norm: Norm::load(outer, Part::FinalNorm)?,
            head: Linear::new(head, outer.bias(Part::Head, dtype)?),
            logit_softcap: config.logit_softcap,
        })
    }
}
