//! The decoder's layers, as a function from tensors to tensors.

use super::LlamaConfig;
use crate::layers::{Linear, exactly, merge_heads, split_heads};
use crate::{Result, Weights};
use tensorport_runtime::{self as runtime, AttentionOptions, DType, Tensor};

pub(super) struct Network {
    pub(super) config: LlamaConfig,
    pub(super) embeddings: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Tensor,
}

/// Where in the context a step's tokens lie.
struct Place {
    positions: Tensor,
    /// How many tokens the cache holds after the step.
    length: Tensor,
    cos: Tensor,
    sin: Tensor,
}

impl Network {
    pub(super) fn load(config: &LlamaConfig, weights: &Weights<'_>) -> Result<Self> {
        let root = weights.prefix("model", "norm.weight");
        weights.expect_no(&format!("{root}layers.{}.input_layernorm.weight", config.layers))?;
        // The largest tensors come first, so that their temporary copies meet nothing else.
        let names = [&format!("{root}embed_tokens.weight"), "lm_head.weight"];
        let shape = [config.vocabulary, config.width];
        let [embeddings, head] = match config.tied_embeddings {
            true => weights.tied(names, &shape)?,
            false => [weights.get(names[0], &shape)?, weights.get(names[1], &shape)?],
        };
        embeddings.device().trim();
        let layer = |index| Layer::load(config, weights, &format!("{root}layers.{index}"));
        let layers = (0..config.layers).map(layer).collect::<Result<_>>()?;
        let norm = weights.get(&format!("{root}norm.weight"), &[config.width])?;
        embeddings.device().trim();
        Ok(Self { config: config.clone(), embeddings, layers, norm, head })
    }

    /// From the tokens above their positions, the table of rotations, and each layer's keys and
    /// values, to the updated keys and values and then the last token's logits.
    pub(super) fn step(&self, mut inputs: Vec<Tensor>) -> runtime::Result<Vec<Tensor>> {
        let mut cache = inputs.split_off(2).into_iter();
        let [ids, rotations] = exactly(inputs)?;
        let [tokens, positions] = exactly(ids.unbind(0)?)?;
        let [cos, sin] = exactly(rotations.index_select(0, &positions)?.chunk(2, -1)?)?;
        let place = Place { length: positions.select(0, -1)?.add(1)?, positions, cos, sin };

        let mut x = self.embeddings.index_select(0, &tokens.unsqueeze(0)?)?;
        let mut outputs = Vec::new();
        for layer in &self.layers {
            let past = exactly(cache.by_ref().take(2).collect())?;
            let (attended, present) = layer.attend(&self.config, &x, &place, past)?;
            x = layer.feed_forward(&self.config, &attended)?;
            outputs.extend(present);
        }
        let last = x.select(1, -1)?.rms_norm(Some(&self.norm), self.config.epsilon)?;
        outputs.push(last.linear(&self.head, None)?.to_dtype(DType::F32)?.squeeze(0)?);
        Ok(outputs)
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
        let LlamaConfig { width, feed_forward, heads, key_heads, head_size, .. } = *config;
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
        let (project, widen) = (|part, to| attention(part, [width, to]), [width, feed_forward]);
        let query_key_value =
            Linear::joined(&[project("q", queries)?, project("k", keys)?, project("v", keys)?])?;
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
        place: &Place,
        [keys, values]: [Tensor; 2],
    ) -> runtime::Result<(Tensor, [Tensor; 2])> {
        let LlamaConfig { heads, key_heads, head_size, epsilon, .. } = *config;
        let normal = x.rms_norm(Some(&self.attention_norm), epsilon)?;
        let all = split_heads(&self.query_key_value.forward(&normal)?, head_size)?;
        let [to_turn, value] = exactly(all.split_with_sizes([heads + key_heads, key_heads], 1)?)?;
        let turned = to_turn.rope(&place.cos, &place.sin)?;
        let [query, key] = exactly(turned.split_with_sizes([heads, key_heads], 1)?)?;

        let keys = keys.index_copy_unique(2, &place.positions, &key)?;
        let values = values.index_copy_unique(2, &place.positions, &value)?;
        let seen = AttentionOptions::new().causal(true).lengths(&place.length);
        let attended = merge_heads(&query.attention(&keys, &values, &seen)?)?;
        Ok((self.attention_output.forward(&attended)?.add(x)?, [keys, values]))
    }

    fn feed_forward(&self, config: &LlamaConfig, x: &Tensor) -> runtime::Result<Tensor> {
        let normal = x.rms_norm(Some(&self.feed_forward_norm), config.epsilon)?;
        let [gate, up] = exactly(self.gate_and_up.forward(&normal)?.chunk(2, -1)?)?;
        self.down.forward(&config.activation.apply(&gate)?.mul(up)?)?.add(x)
    }
}
