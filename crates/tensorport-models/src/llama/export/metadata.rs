//! A decoder's settings under GGUF's keys.

use crate::decoder::{YARN_TURNS, yarn_attention_factor};
use crate::llama::LlamaConfig;
use crate::llama::config::gguf_activation;
use crate::llama::family::Family::*;
use crate::{Error, Result, Rope, RopeScaling};
use std::collections::BTreeSet;
use tensorport_gguf::Value;

/// Keys without their architecture's prefix.
type Settings = Vec<(&'static str, Value)>;

fn size(size: usize) -> Value {
    // A config's sizes are at most 2²⁴, or four times that.
    (size as u32).into()
}

fn number(number: f64) -> Value {
    (number as f32).into()
}

impl LlamaConfig {
    /// The architecture and its settings. A setting that GGUF cannot state is an error.
    pub(crate) fn gguf_metadata(&self) -> Result<Vec<(String, Value)>> {
        self.expect_gguf_parts(!self.tied_embeddings)?;
        let sizes = self.sizes;
        let epsilon = match self.family {
            Gpt2 => "attention.layer_norm_epsilon",
            _ => "attention.layer_norm_rms_epsilon",
        };
        let mut settings = vec![
            ("vocab_size", size(sizes.vocabulary)),
            ("context_length", size(sizes.context)),
            ("block_count", size(sizes.layers)),
            ("embedding_length", size(sizes.width)),
            ("feed_forward_length", size(sizes.feed_forward)),
            ("attention.head_count", size(sizes.heads)),
            ("attention.head_count_kv", size(sizes.key_heads)),
            ("attention.key_length", size(sizes.head_size)),
            ("attention.value_length", size(sizes.head_size)),
            (epsilon, number(self.epsilon)),
        ];
        settings.extend(self.rope.iter().flat_map(rope_settings));
        settings.extend(
            self.sliding_rope
                .iter()
                .map(|it| ("rope.freq_base_swa", number(it.theta))),
        );
        settings.extend(
            self.attention_softcap
                .map(|cap| ("attn_logit_softcapping", number(cap))),
        );
        settings.extend(
            self.logit_softcap
                .map(|cap| ("final_logit_softcapping", number(cap))),
        );
        settings.extend(
            self.query_growth
                .map(|it| ("attention.temperature_scale", number(it.beta))),
        );

        let flags = |layers: &BTreeSet<usize>, flag: bool| -> Value {
            Vec::from_iter((0..sizes.layers).map(|it| layers.contains(&it) == flag)).into()
        };
        if self.family == SmolLm3 {
            settings.push((
                "attention.rope_pattern",
                flags(&self.layers_without_rope, false),
            ));
        }
        if let Some(window) = &self.window {
            settings.push(("attention.sliding_window", size(window.keys)));
            settings.push((
                "attention.sliding_window_pattern",
                flags(&window.layers, true),
            ));
        }
        if let Some(experts) = &self.experts {
            settings.push(("expert_count", size(experts.count)));
            settings.push(("expert_used_count", size(experts.used)));
            if self.family == Qwen3Moe {
                settings.push(("expert_feed_forward_length", size(experts.feed_forward)));
                settings.push(("expert_weights_norm", experts.normalised.into()));
            }
        }

        let architecture = self.family.architecture();
        let first = ("general.architecture".to_owned(), architecture.into());
        let settings = settings
            .into_iter()
            .map(|(name, value)| (format!("{architecture}.{name}"), value));
        Ok([first].into_iter().chain(settings).collect())
    }

    /// Refuses what GGUF's form of the family has no key or no tensor for.
    pub(super) fn expect_gguf_parts(&self, has_head: bool) -> Result<()> {
        let (family, sizes) = (self.family, self.sizes);
        let is_llama = family.architecture() == "llama";
        let takes_biases = is_llama || family == Gpt2;
        let takes_scaling = match self.rope.as_ref().map(|it| &it.scaling) {
            Some(RopeScaling::Yarn { .. }) => true,
            // Its queries grow by YaRN's trained context.
            _ if family == Mistral3 => false,
            Some(RopeScaling::Llama3 { .. }) => is_llama,
            Some(RopeScaling::LongRope { .. }) => is_llama || family == Phi3,
            _ => true,
        };
        let has_dense_layers = (0..sizes.layers).any(|it| self.experts_of(it).is_none());
        let gemma2 = family == Gemma2;
        let unstated = [
            (
                self.activation != gguf_activation(family),
                "this activation",
            ),
            (
                !takes_biases && self.biases.attention_output,
                "`attention_bias`",
            ),
            (!takes_biases && self.biases.feed_forward, "`mlp_bias`"),
            (!takes_scaling, "this `rope_type`"),
            (
                self.sliding_rope
                    .iter()
                    .any(|it| *it != Rope::new(it.theta, it.size)),
                "a scaled rope in its sliding layers",
            ),
            (
                family == Qwen3Moe && has_dense_layers,
                "layers without experts",
            ),
            (
                family == Gpt2 && self.query_scalar != sizes.head_size as f64,
                "`scale_attn_weights` off",
            ),
            (gemma2 && has_head, "a head that is not tied"),
            (gemma2 && self.window.is_none(), "no sliding window"),
            (
                gemma2 && self.attention_softcap.and(self.logit_softcap).is_none(),
                "a soft cap off",
            ),
        ];
        match unstated.into_iter().find(|it| it.0) {
            Some((_, setting)) => {
                let model = family.model_type();
                Err(Error::input(format!(
                    "GGUF cannot describe a {model} model with {setting}"
                )))
            }
            None => Ok(()),
        }
    }
}

fn rope_settings(rope: &Rope) -> Settings {
    let mut settings = vec![
        ("rope.dimension_count", size(rope.size)),
        ("rope.freq_base", number(rope.theta)),
    ];
    let mut attention_factor = rope.attention_factor;
    match rope.scaling {
        RopeScaling::Linear { factor } => settings.extend([
            ("rope.scaling.type", "linear".into()),
            ("rope.scaling.factor", number(factor)),
        ]),
        RopeScaling::Yarn {
            factor,
            low,
            high,
            trained_context,
            truncate,
        } => {
            // A reader applies the paper's factor by itself.
            attention_factor /= yarn_attention_factor(factor);
            settings.extend([
                ("rope.scaling.type", "yarn".into()),
                ("rope.scaling.factor", number(factor)),
                (
                    "rope.scaling.original_context_length",
                    size(trained_context),
                ),
            ]);
            if [low, high] != YARN_TURNS || !truncate {
                settings.extend([
                    ("rope.scaling.yarn_beta_slow", number(low)),
                    ("rope.scaling.yarn_beta_fast", number(high)),
                    ("rope.scaling.yarn_truncate", truncate.into()),
                ]);
            }
        }
        RopeScaling::LongRope {
            trained_context, ..
        } => settings.extend([
            ("rope.scaling.type", "longrope".into()),
            (
                "rope.scaling.original_context_length",
                size(trained_context),
            ),
        ]),
        // Their factors are a tensor.
        RopeScaling::None | RopeScaling::Llama3 { .. } | RopeScaling::PerPair { .. } => {}
    }
    if attention_factor != 1.0 {
        settings.push(("rope.scaling.attn_factor", number(attention_factor)));
    }
    settings
}
