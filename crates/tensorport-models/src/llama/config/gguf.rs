//! Reading a decoder's settings from GGUF's metadata.

use super::description::{
    Experts, LlamaConfig, QueryGrowth, Sizes, Window, experts_used, is_every,
};
use crate::decoder::{YARN_TURNS, yarn_attention_factor};
use crate::files::Config;
use crate::layers::Activation;
use crate::llama::family::Family;
use crate::{Error, Result, Rope, RopeScaling};
use std::collections::BTreeSet;
use tensorport_gguf::{Gguf, TensorType};

/// The tensors that hold a rope's factors.
pub(in crate::llama) const ROPE_FACTORS: &str = "rope_freqs.weight";
pub(in crate::llama) const SHORT_FACTORS: &str = "rope_factors_short.weight";
pub(in crate::llama) const LONG_FACTORS: &str = "rope_factors_long.weight";

const TRAINED_CONTEXT: &str = "rope.scaling.original_context_length";

/// GGUF has no key for the activation.
pub(in crate::llama) fn gguf_activation(family: Family) -> Activation {
    match family {
        Family::Gemma2 | Family::Gemma3 | Family::Gpt2 => Activation::GeluTanh,
        _ => Activation::Silu,
    }
}

/// Nor has it one for the scale of attention. The 27B Gemmas have their own, and are known by depth.
pub(in crate::llama) fn gguf_query_scalar(family: Family, sizes: Sizes) -> f64 {
    match (family, sizes.layers) {
        (Family::Gemma2, 46) | (Family::Gemma3, 62) => (sizes.width / sizes.heads) as f64,
        _ => sizes.head_size as f64,
    }
}

pub(super) fn read(file: &Gguf<'_>, metadata: &Config) -> Result<LlamaConfig> {
    let key = "general.architecture";
    let name: String = metadata.require(key)?;
    let Some(family) = Family::ALL.into_iter().find(|it| it.architecture() == name) else {
        let mut all = Family::ALL.map(Family::architecture).to_vec();
        all.dedup();
        return Err(metadata.unsupported(key, &format!("one of {}", all.join(", "))));
    };
    let reader = Reader {
        family,
        file,
        metadata,
    };
    reader.read()
}

struct Reader<'a> {
    family: Family,
    file: &'a Gguf<'a>,
    metadata: &'a Config,
}

impl Reader<'_> {
    fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.family.architecture())
    }

    fn size(&self, name: &str) -> Result<usize> {
        self.metadata.common_size(&self.key(name))
    }

    fn size_or(&self, name: &str, default: usize) -> Result<usize> {
        let value = self.metadata.value(&self.key(name));
        value.map_or(Ok(default), |_| self.size(name))
    }

    /// A number above 0. In GGUF, 0 stands for an absent one.
    fn number(&self, name: &str) -> Result<Option<f64>> {
        self.metadata.positive_if_set(&self.key(name))
    }

    fn read(&self) -> Result<LlamaConfig> {
        let (metadata, family) = (self.metadata, self.family);
        metadata.expect("general.type", "model")?;
        metadata.expect("prism.hadamard.version", ())?;
        metadata.expect(&self.key("attention.causal"), true)?;
        let sizes = self.sizes()?;
        let (rope, epsilon) = match family {
            Family::Gpt2 => (None, "attention.layer_norm_epsilon"),
            _ => (Some(self.rope(sizes)?), "attention.layer_norm_rms_epsilon"),
        };
        let (attention_softcap, logit_softcap) = match family {
            Family::Gemma2 => (
                self.number("attn_logit_softcapping")?.or(Some(50.0)),
                self.number("final_logit_softcapping")?.or(Some(30.0)),
            ),
            Family::Gemma3 => (None, self.number("final_logit_softcapping")?),
            _ => (None, None),
        };
        let sliding_theta = self.number("rope.freq_base_swa")?.unwrap_or(10_000.0);
        Ok(LlamaConfig {
            family,
            is_gguf: true,
            epsilon: metadata.positive(&self.key(epsilon), None)?,
            activation: gguf_activation(family),
            tied_embeddings: self.file.tensor("output.weight").is_none(),
            sliding_rope: (rope.as_ref().filter(|_| family == Family::Gemma3))
                .map(|rope| Rope::new(sliding_theta, rope.size)),
            layers_without_rope: self.layers_without_rope(sizes)?,
            window: self.window(sizes)?,
            query_scalar: gguf_query_scalar(family, sizes),
            query_growth: self.query_growth(sizes)?,
            attention_softcap,
            logit_softcap,
            experts: self.experts(sizes)?,
            ..LlamaConfig::plain(sizes, rope)
        })
    }

    fn sizes(&self) -> Result<Sizes> {
        let table = "token_embd.weight";
        let Some(&[vocabulary @ (1..), _]) = self.file.tensor(table).map(|it| it.shape()) else {
            let reason = format!("the weight `{table}` is missing, or is no matrix");
            return Err(Error::file(self.file.path(), reason));
        };
        let (width, heads) = (
            self.size("embedding_length")?,
            self.size("attention.head_count")?,
        );
        let names = [
            "block_count",
            "attention.head_count_kv",
            "attention.key_length",
        ];
        let sizes = Sizes {
            vocabulary,
            context: self.size("context_length")?,
            layers: self.size(names[0])?,
            width,
            feed_forward: self.size("feed_forward_length")?,
            heads,
            key_heads: self.size_or(names[1], heads)?,
            head_size: self.size_or(names[2], width / heads)?,
        };
        self.metadata
            .expect(&self.key("attention.value_length"), sizes.head_size)?;
        let keys = names.map(|name| self.key(name));
        sizes.checked(self.metadata, keys.each_ref().map(String::as_str))
    }

    fn rope(&self, sizes: Sizes) -> Result<Rope> {
        let size = self.size_or("rope.dimension_count", sizes.head_size)?;
        if size > sizes.head_size || !size.is_multiple_of(2) {
            let supported = format!("even, and at most a head's {}", sizes.head_size);
            return Err(self
                .metadata
                .unsupported(&self.key("rope.dimension_count"), &supported));
        }
        let scaling = self.scaling(size / 2, sizes.context)?;
        // This is transformers' `mscale_all_dim`, which llama.cpp reads for no other of the families.
        let power = self.number("rope.scaling.yarn_log_multiplier")?;
        let power = power.filter(|_| self.family == Family::Mistral3);
        let usual = match scaling {
            RopeScaling::Yarn { factor, .. } => {
                yarn_attention_factor(factor)
                    / yarn_attention_factor(factor.powf(power.unwrap_or(0.0)))
            }
            _ => 1.0,
        };
        Ok(Rope {
            theta: self.number("rope.freq_base")?.unwrap_or(10_000.0),
            size,
            interleaved: self.family.is_interleaved_in_gguf(),
            scaling,
            attention_factor: usual * self.number("rope.scaling.attn_factor")?.unwrap_or(1.0),
        })
    }

    fn scaling(&self, pairs: usize, context: usize) -> Result<RopeScaling> {
        let (metadata, kind) = (self.metadata, self.key("rope.scaling.type"));
        let factor = self.number("rope.scaling.factor")?;
        let factor = factor.or(self.number("rope.scale_linear")?).unwrap_or(1.0);
        let trained_context = self.size_or(TRAINED_CONTEXT, context)?;
        let has = |name| self.file.tensor(name).is_some();
        Ok(match metadata.get::<String>(&kind)?.as_deref() {
            Some("yarn") => RopeScaling::Yarn {
                factor,
                low: self
                    .number("rope.scaling.yarn_beta_slow")?
                    .unwrap_or(YARN_TURNS[0]),
                high: self
                    .number("rope.scaling.yarn_beta_fast")?
                    .unwrap_or(YARN_TURNS[1]),
                trained_context,
                truncate: metadata
                    .get(&self.key("rope.scaling.yarn_truncate"))?
                    .unwrap_or(true),
            },
            None | Some("linear") if factor != 1.0 => RopeScaling::Linear { factor },
            None | Some("linear" | "none" | "longrope") => {
                match (has(ROPE_FACTORS), has(LONG_FACTORS)) {
                    (true, _) => RopeScaling::PerPair {
                        factors: self.factors(ROPE_FACTORS, pairs)?,
                    },
                    (_, true) => RopeScaling::LongRope {
                        short: self.factors(SHORT_FACTORS, pairs)?,
                        long: self.factors(LONG_FACTORS, pairs)?,
                        trained_context,
                    },
                    _ if metadata.value(&kind).is_some_and(|it| it == "longrope") => {
                        return Err(
                            metadata.error(&kind, format!("needs the tensor `{LONG_FACTORS}`"))
                        );
                    }
                    _ => RopeScaling::None,
                }
            }
            Some(_) => return Err(metadata.unsupported(&kind, "none, linear, yarn or longrope")),
        })
    }

    fn query_growth(&self, sizes: Sizes) -> Result<Option<QueryGrowth>> {
        let beta = self.number("attention.temperature_scale")?;
        let beta = beta.filter(|_| self.family == Family::Mistral3);
        let period = self.size_or(TRAINED_CONTEXT, sizes.context)?;
        Ok(beta.map(|beta| QueryGrowth { beta, period }))
    }

    fn factors(&self, name: &str, pairs: usize) -> Result<Vec<f32>> {
        let wrong = || {
            let reason = format!("the weight `{name}` must be {pairs} f32 values above 0");
            Error::file(self.file.path(), reason)
        };
        let tensor = self.file.tensor(name).ok_or_else(wrong)?;
        if (tensor.shape(), tensor.tensor_type()) != (&[pairs], TensorType::F32) {
            return Err(wrong());
        }
        let bytes = self.file.data(name)?.to_bytes()?;
        let factors = bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it));
        let factors = factors.map(|it| (it > 0.0).then_some(it).ok_or_else(wrong));
        factors.collect()
    }

    fn layers_without_rope(&self, sizes: Sizes) -> Result<BTreeSet<usize>> {
        if self.family != Family::SmolLm3 {
            return Ok(BTreeSet::new());
        }
        let key = self.key("attention.rope_pattern");
        match self.metadata.get::<Vec<bool>>(&key)? {
            Some(list) => sizes.layers_listed(self.metadata, &key, &list, false),
            None => Ok(sizes.layers_where(|layer| is_every(4, layer))),
        }
    }

    fn window(&self, sizes: Sizes) -> Result<Option<Window>> {
        let (metadata, name) = (self.metadata, "attention.sliding_window");
        let keys = match (self.number(name)?, self.family) {
            (Some(_), _) => self.size(name)?,
            (None, Family::Gemma2) => 4096,
            (None, _) => return Ok(None),
        };
        // The pattern is a flag for each layer, or the period of those that do not slide.
        let key = self.key("attention.sliding_window_pattern");
        let layers = if metadata.value(&key).is_some_and(|it| it.is_array()) {
            sizes.layers_listed(metadata, &key, &metadata.require::<Vec<bool>>(&key)?, true)?
        } else {
            let period = metadata.get(&key)?.unwrap_or(match self.family {
                Family::Gemma2 => 2,
                Family::Gemma3 => 6,
                _ => 0,
            });
            sizes.layers_where(|layer| !is_every(period, layer))
        };
        Ok(Some(Window { keys, layers }))
    }

    fn experts(&self, sizes: Sizes) -> Result<Option<Experts>> {
        if self.number("expert_count")?.is_none() && self.family != Family::Qwen3Moe {
            return Ok(None);
        }
        if self.number("expert_group_count")? > Some(1.0) {
            return Err(self
                .metadata
                .unsupported(&self.key("expert_group_count"), "1"));
        }
        let count = self.size("expert_count")?;
        let used = experts_used(self.metadata, &self.key("expert_used_count"), count)?;
        Ok(Some(Experts {
            count,
            used,
            feed_forward: match self.family {
                Family::Qwen3Moe => {
                    self.size_or("expert_feed_forward_length", sizes.feed_forward / used)?
                }
                _ => sizes.feed_forward,
            },
            normalised: self
                .metadata
                .get(&self.key("expert_weights_norm"))?
                .unwrap_or(true),
            layers: sizes.layers_where(|_| true),
        }))
    }
}
