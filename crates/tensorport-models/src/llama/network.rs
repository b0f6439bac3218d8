//! The decoder's layers, as a function from tensors to tensors.

use super::LlamaConfig;
use crate::layers::{Linear, exactly, merge_heads, split_heads};
use crate::{DecoderNetwork, DecoderStep, Result, Weights};
use tensorport_runtime::{self as runtime, Tensor};

pub(super) struct Network {
    config: LlamaConfig,
    embeddings: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Tensor,
}

impl Network {
    pub(super) fn load(config: &LlamaConfig, weights: &Weights<'_>) -> Result<Self> {
        let root = weights.prefix("model", "norm.weight");
        weights.expect_no(&format!(
            "{root}layers.{}.input_layernorm.weight",
            config.layers
        ))?;
        // The largest tensors come first, so that their temporary copies meet nothing else.
        let names = [&format!("{root}embed_tokens.weight"), "lm_head.weight"];
        let shape = [config.vocabulary, config.width];
        let [embeddings, head] = match config.tied_embeddings {
            true => weights.tied(names, &shape)?,
            false => [
                weights.get(names[0], &shape)?,
                weights.get(names[1], &shape)?,
            ],
        };
        embeddings.device().trim();
        let layer = |index| Layer::load(config, weights, &format!("{root}layers.{index}"));
        let layers = (0..config.layers).map(layer).collect::<Result<_>>()?;
        let norm = weights.get(&format!("{root}norm.weight"), &[config.width])?;
        embeddings.device().trim();
        Ok(Self {
            config: config.clone(),
            embeddings,
            layers,
            norm,
            head,
        })
    }
}

impl DecoderNetwork for Network {
    fn forward(&self, step: &mut DecoderStep) -> runtime::Result<Tensor> {
        let mut x = self.embeddings.index_select(0, step.tokens())?;
        for (index, layer) in self.layers.iter().enumerate() {
            let attended = layer.attend(&self.config, &x, step, index)?;
            x = layer.feed_forward(&self.config, &attended)?;
        }
        x.select(1, -1)?
            .rms_norm(Some(&self.norm), self.config.epsilon)?
            .linear(&self.head, None)
    }
}

struct Layer {
    attention_norm: Tensor,
    query_key_value: Linear,
    attention_output: Linear,
    feed_forward_norm: Tensor,
    gate_and_up: Linear,
    down: Linear,
}

impl Layer {
    fn load(config: &LlamaConfig, weights: &Weights<'_>, name: &str) -> Result<Self> {
        let LlamaConfig {
            width,
            feed_forward,
            heads,
            key_heads,
            head_size,
            ..
        } = *config;
        let [queries, keys] = [heads, key_heads].map(|count| count.saturating_mul(head_size));
        let norm = |part| weights.get(&format!("{name}.{part}_layernorm.weight"), &[width]);
        let attention = |part, shape| {
            Linear::load(
                weights,
                &format!("{name}.self_attn.{part}_proj"),
                shape,
                config.attention_bias,
            )
        };
        let mlp = |part, shape| {
            Linear::load(
                weights,
                &format!("{name}.mlp.{part}_proj"),
                shape,
                config.feed_forward_bias,
            )
        };
        let (project, widen) = (
            |part, to| attention(part, [width, to]),
            [width, feed_forward],
        );
        let query_key_value = Linear::joined(&[
            project("q", queries)?,
            project("k", keys)?,
            project("v", keys)?,
        ])?;
        let gate_and_up = Linear::joined(&[mlp("gate", widen)?, mlp("up", widen)?])?;
        Ok(Self {
            attention_norm: norm("input")?,
            query_key_value,
            attention_output: attention("o", [queries, width])?,
            feed_forward_norm: norm("post_attention")?,
            gate_and_up,
            down: mlp("down", [feed_forward, width])?,
        })
    }

    fn attend(
        &self,
        config: &LlamaConfig,
        x: &Tensor,
        step: &mut DecoderStep,
        index: usize,
    ) -> runtime::Result<Tensor> {
        let LlamaConfig {
            heads,
            key_heads,
            head_size,
            epsilon,
            ..
        } = *config;
        let normal = x.rms_norm(Some(&self.attention_norm), epsilon)?;
        let all = split_heads(&self.query_key_value.forward(&normal)?, head_size)?;
        let [to_rotate, value] = exactly(all.split_with_sizes([heads + key_heads, key_heads], 1)?)?;
        let [query, key] = exactly(
            step.rotate(&to_rotate)?
                .split_with_sizes([heads, key_heads], 1)?,
        )?;
        let [keys, values] = step.update_cache(index, &key, &value)?;
        let attended = merge_heads(&query.attention(&keys, &values, &step.attention_options())?)?;
        self.attention_output.forward(&attended)?.add(x)
    }

    fn feed_forward(&self, config: &LlamaConfig, x: &Tensor) -> runtime::Result<Tensor> {
        let normal = x.rms_norm(Some(&self.feed_forward_norm), config.epsilon)?;
        let [gate, up] = exactly(self.gate_and_up.forward(&normal)?.chunk(2, -1)?)?;
        self.down
            .forward(&config.activation.apply(&gate)?.mul(up)?)?
            .add(x)
    }
}
