//! Reading a decoder's `config.json` as transformers does.

use super::defaults::defaults;
use super::description::{
    Biases, Experts, LlamaConfig, QueryGrowth, Sizes, Window, experts_used, is_every,
};
use crate::files::Config;
use crate::layers::Activation;
use crate::llama::family::Family;
use crate::{Result, Rope};
use serde_json::{Map, Value};
use std::collections::BTreeSet;

pub(super) fn read(file: &Config) -> Result<LlamaConfig> {
    let name = file.get::<String>("model_type")?.unwrap_or("llama".into());
    let text_type = || file.get::<String>("text_config.model_type");
    let multimodal = match &*name {
        "gemma3" => Some(Family::Gemma3),
        "mistral3" => Some(match text_type()?.as_deref() {
            None | Some("mistral") => Family::Mistral,
            Some("ministral3") => Family::Mistral3,
            _ => return Err(file.unsupported("text_config.model_type", "mistral or ministral3")),
        }),
        _ => None,
    };
    if let Some(family) = multimodal {
        // Its text model, whose head is tied by default and caps no logits.
        file.expect("text_config.final_logit_softcapping", ())?;
        return Ok(LlamaConfig {
            tied_embeddings: file.get("tie_word_embeddings")?.unwrap_or(true),
            ..Reader::new(&file.section("text_config")?, family).read()?
        });
    }
    let Some(family) = Family::ALL.into_iter().find(|it| it.model_type() == name) else {
        let all = Family::ALL.map(Family::model_type).join(", ");
        return Err(file.unsupported("model_type", &format!("one of {all}, gemma3, mistral3")));
    };
    match family {
        Family::Gpt2 => Reader::new(file, family).read_gpt2(),
        _ => Reader::new(file, family).read(),
    }
}

struct Reader {
    family: Family,
    defaults: Map<String, Value>,
    /// The file over the defaults.
    json: Config,
}

impl Reader {
    fn new(file: &Config, family: Family) -> Self {
        let defaults = defaults(family);
        Self {
            family,
            json: file.clone().with_defaults(&defaults),
            defaults,
        }
    }

    /// Whether this is one of the family's settings.
    fn knows(&self, key: &str) -> bool {
        self.defaults.contains_key(key)
    }

    fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.knows(key) && self.json.get(key)? == Some(true))
    }

    /// `key`, unless the file has the other name that transformers takes for it.
    fn either<'a>(&self, key: &'a str, other: &'a str) -> &'a str {
        self.json.value(other).map_or(key, |_| other)
    }

    fn read(&self) -> Result<LlamaConfig> {
        let (json, family) = (&self.json, self.family);
        json.expect("is_causal", true)?;
        json.expect("use_bidirectional_attention", false)?;
        for key in ["attention_chunk_size", "kv_sharing_modes"] {
            json.expect(key, ())?;
        }
        let sizes = self.sizes()?;
        let (rope, sliding_rope) = self.ropes(sizes)?;
        let layers_without_rope = self.layers_without_rope(sizes)?;
        let mut config = LlamaConfig {
            family,
            epsilon: json.positive("rms_norm_eps", Some(1e-6))?,
            activation: match family.is_gemma() {
                true => Activation::read(json, "hidden_activation", Activation::GeluTanh)?,
                false => Activation::read(json, "hidden_act", Activation::Silu)?,
            },
            tied_embeddings: json.get("tie_word_embeddings")?.unwrap_or(false),
            biases: Biases {
                query_key_value: family == Family::Qwen2 || self.is_on("attention_bias")?,
                attention_output: self.is_on("attention_bias")?,
                feed_forward: self.is_on("mlp_bias")?,
            },
            sliding_rope,
            window: self.window(sizes, &layers_without_rope)?,
            layers_without_rope,
            experts: self.experts(sizes)?,
            ..LlamaConfig::plain(sizes, Some(rope))
        };
        if family.is_gemma() {
            config.query_scalar = json.positive("query_pre_attn_scalar", None)?;
            config.attention_softcap = json.positive_if_set("attn_logit_softcapping")?;
            config.logit_softcap = json.positive_if_set("final_logit_softcapping")?;
        }
        if family == Family::Gemma3 {
            json.expect("attn_logit_softcapping", ())?;
        }
        if family == Family::Mistral3 {
            let section = self.either("rope_parameters", "rope_scaling");
            let period = json.size(&format!("{section}.original_max_position_embeddings"))?;
            let beta = json.positive_if_set(&format!("{section}.llama_4_scaling_beta"))?;
            config.query_growth = beta.map(|beta| QueryGrowth { beta, period });
        }
        Ok(config)
    }

    fn sizes(&self) -> Result<Sizes> {
        let json = &self.json;
        let (width, heads) = (json.size("hidden_size")?, json.size("num_attention_heads")?);
        let keys = ["num_hidden_layers", "num_key_value_heads", "head_dim"];
        let sizes = Sizes {
            vocabulary: json.size("vocab_size")?,
            context: json.size("max_position_embeddings")?,
            layers: json.size(keys[0])?,
            width,
            feed_forward: json.size("intermediate_size")?,
            heads,
            key_heads: json.size_or(keys[1], heads)?,
            head_size: json.size_or(keys[2], width / heads)?,
        };
        sizes.checked(json, keys)
    }

    /// The rope, and that of the sliding layers if they have their own.
    fn ropes(&self, sizes: Sizes) -> Result<(Rope, Option<Rope>)> {
        let (json, head_size, context) = (&self.json, sizes.head_size, sizes.context);
        if !head_size.is_multiple_of(2) {
            return Err(json.error("head_dim", format!("is {head_size}, and must be even")));
        }
        let from =
            |sections: &[&str], theta| Rope::read_from(json, sections, theta, head_size, context);
        let (rope, sliding) = match self.family {
            Family::Gemma3 => (
                from(
                    &["rope_scaling", "rope_parameters.full_attention"],
                    "rope_theta",
                )?,
                Some(from(
                    &["rope_parameters.sliding_attention"],
                    "rope_local_base_freq",
                )?),
            ),
            _ => (Rope::read(json, head_size, context)?, None),
        };
        if self.family != Family::Phi3
            && sliding.iter().chain([&rope]).any(|it| it.size < head_size)
        {
            return Err(json.error("partial_rotary_factor", "must be 1 in any model but Phi-3"));
        }
        Ok((rope, sliding))
    }

    fn layers_without_rope(&self, sizes: Sizes) -> Result<BTreeSet<usize>> {
        let (json, key) = (&self.json, "no_rope_layers");
        if self.family != Family::SmolLm3 {
            return Ok(BTreeSet::new());
        }
        // Despite its name, the list has 1 for a layer with rope.
        if let Some(list) = json.get::<Vec<u8>>(key)? {
            return sizes.layers_listed(json, key, &list, 0);
        }
        let period = json.size("no_rope_layer_interval")?;
        Ok(sizes.layers_where(|layer| is_every(period, layer)))
    }

    fn window(&self, sizes: Sizes, without_rope: &BTreeSet<usize>) -> Result<Option<Window>> {
        let (json, key) = (&self.json, "sliding_window");
        if !self.knows(key) {
            json.expect(key, ())?;
        }
        let is_used = !self.knows("use_sliding_window") || self.is_on("use_sliding_window")?;
        let slides = is_used && json.value(key).is_some();
        let usual = match self.family {
            _ if !slides => BTreeSet::new(),
            Family::Qwen2 | Family::Qwen3 => {
                let first: usize = json.require("max_window_layers")?;
                sizes.layers_where(|layer| layer >= first)
            }
            Family::Gemma2 => sizes.layers_where(|layer| !is_every(2, layer)),
            Family::Gemma3 => {
                let period = json.size("sliding_window_pattern")?;
                sizes.layers_where(|layer| !is_every(period, layer))
            }
            Family::SmolLm3 => without_rope.clone(),
            _ => sizes.layers_where(|_| true),
        };
        let layers = match self.sliding_layers(sizes)? {
            None => usual,
            Some(listed) if listed == usual || (slides && self.takes_layer_types()) => listed,
            Some(_) => {
                let usual = "what this model's `sliding_window` implies";
                return Err(json.unsupported("layer_types", usual));
            }
        };
        if layers.is_empty() {
            return Ok(None);
        }
        let keys = json.size(key)?;
        Ok(Some(Window { keys, layers }))
    }

    /// In the other families, all layers attend alike.
    fn takes_layer_types(&self) -> bool {
        use Family::*;
        matches!(
            self.family,
            Mistral | Qwen2 | Qwen3 | Gemma2 | Gemma3 | SmolLm3
        )
    }

    fn sliding_layers(&self, sizes: Sizes) -> Result<Option<BTreeSet<usize>>> {
        let (json, key) = (&self.json, "layer_types");
        let Some(types) = json.get::<Vec<String>>(key)? else {
            return Ok(None);
        };
        let (full, sliding) = ("full_attention", "sliding_attention");
        if types.iter().any(|it| it != full && it != sliding) {
            return Err(json.unsupported(key, &format!("a list of {full} and {sliding}")));
        }
        sizes
            .layers_listed(json, key, &types, sliding.into())
            .map(Some)
    }

    fn experts(&self, sizes: Sizes) -> Result<Option<Experts>> {
        let json = &self.json;
        let key = match self.family {
            Family::Mixtral => self.either("num_local_experts", "num_experts"),
            Family::Qwen3Moe => self.either("num_experts", "num_local_experts"),
            _ => return Ok(None),
        };
        if json.get(key)? == Some(0) {
            return Ok(None);
        }
        let count = json.size(key)?;
        let mut experts = Experts {
            count,
            used: experts_used(json, "num_experts_per_tok", count)?,
            feed_forward: sizes.feed_forward,
            normalised: true,
            layers: sizes.layers_where(|_| true),
        };
        if self.family == Family::Qwen3Moe {
            experts.feed_forward = json.size("moe_intermediate_size")?;
            experts.normalised = self.is_on("norm_topk_prob")?;
            let period = json.size("decoder_sparse_step")?;
            let dense: BTreeSet<usize> = json.get("mlp_only_layers")?.unwrap_or_default();
            let is_sparse = |layer: &usize| is_every(period, *layer) && !dense.contains(layer);
            experts.layers.retain(is_sparse);
        }
        Ok(Some(experts))
    }

    fn read_gpt2(&self) -> Result<LlamaConfig> {
        let json = &self.json;
        json.expect("is_causal", true)?;
        json.expect("add_cross_attention", false)?;
        json.expect("scale_attn_by_inverse_layer_idx", false)?;
        let layers = self.either("n_layer", "num_hidden_layers");
        let heads = self.either("n_head", "num_attention_heads");
        let (keys, heads) = ([layers, heads, heads], json.size(heads)?);
        let width = json.size(self.either("n_embd", "hidden_size"))?;
        let sizes = Sizes {
            vocabulary: json.size("vocab_size")?,
            context: json.size(self.either("n_positions", "max_position_embeddings"))?,
            layers: json.size(layers)?,
            width,
            feed_forward: json.size_or("n_inner", 4 * width)?,
            heads,
            key_heads: heads,
            head_size: width / heads,
        };
        let is_scaled = json.get("scale_attn_weights")?.unwrap_or(true);
        Ok(LlamaConfig {
            family: Family::Gpt2,
            epsilon: json.positive("layer_norm_epsilon", None)?,
            activation: Activation::read(json, "activation_function", Activation::GeluTanh)?,
            tied_embeddings: self.is_on("tie_word_embeddings")?,
            biases: Biases {
                query_key_value: true,
                attention_output: true,
                feed_forward: true,
            },
            query_scalar: if is_scaled {
                sizes.head_size as f64
            } else {
                1.0
            },
            ..LlamaConfig::plain(sizes.checked(json, keys)?, None)
        })
    }
}
