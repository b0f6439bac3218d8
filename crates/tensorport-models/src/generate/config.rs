//! A model's `generation_config.json`, and a caller's options laid over it.

use super::GenerateOptions;
use super::processors::Processors;
use super::sampling::Sampling;
use crate::files::Config;
use crate::{Error, ModelFiles, Result};
use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// transformers stops after 20 tokens, which cuts almost every answer.
const DEFAULT_MAX_TOKENS: usize = 256;

/// The settings of a model's files.
pub(super) struct GenerationConfig {
    pub(super) end_tokens: Vec<u32>,
    /// A setting that cannot be honoured stops only the generations that would follow it.
    settings: Result<Settings>,
}

/// Everything that decides a generation's tokens, but its seed and its end tokens.
#[derive(Clone, Default)]
pub(super) struct Settings {
    max_new_tokens: Option<usize>,
    /// Counts the prompt too.
    max_length: Option<usize>,
    pub(super) do_sample: bool,
    pub(super) sampling: Sampling,
    pub(super) processors: Processors,
    pub(super) stop_strings: Vec<String>,
}

impl GenerationConfig {
    /// Older models keep these settings in `config.json`, which counts only if the other is absent.
    pub(super) fn read(files: &ModelFiles<'_>, vocabulary: usize) -> Result<Self> {
        let json = match files.config("generation_config.json")? {
            Some(json) => json,
            None => files.model_config()?,
        };
        let end_tokens = json.one_or_many("eos_token_id")?;
        Ok(Self {
            settings: Settings::read(&json, vocabulary, &end_tokens),
            end_tokens,
        })
    }

    pub(super) fn with(&self, options: &GenerateOptions) -> Result<Settings> {
        match options.ignore_generation_config {
            true => Settings::default().with(options),
            false => self.settings.clone()?.with(options),
        }
    }
}

impl Settings {
    pub(super) fn with(self, options: &GenerateOptions) -> Result<Self> {
        options.validate()?;
        let Self {
            sampling,
            processors,
            ..
        } = self;
        Ok(Self {
            max_new_tokens: options.max_tokens.or(self.max_new_tokens),
            max_length: self.max_length,
            do_sample: options.temperature.map_or(self.do_sample, |it| it > 0.0),
            sampling: Sampling {
                temperature: options.temperature.unwrap_or(sampling.temperature),
                top_k: options.top_k.unwrap_or(sampling.top_k),
                top_p: options.top_p.unwrap_or(sampling.top_p),
                min_p: options.min_p.unwrap_or(sampling.min_p),
                ..sampling
            },
            processors: Processors {
                repetition_penalty: options.repetition_penalty.or(processors.repetition_penalty),
                presence_penalty: options.presence_penalty,
                frequency_penalty: options.frequency_penalty,
                ..processors
            },
            stop_strings: options.stop.clone().unwrap_or(self.stop_strings),
        })
    }

    fn read(json: &Config, vocabulary: usize, end_tokens: &[u32]) -> Result<Self> {
        refuse_other_decoders(json)?;
        let stop_strings: Vec<String> = json.one_or_many("stop_strings")?;
        if stop_strings.iter().any(String::is_empty) {
            return Err(json.error("stop_strings", "holds an empty string"));
        }
        let sampling = read_sampling(json)?;
        Ok(Self {
            max_new_tokens: json.get("max_new_tokens")?,
            max_length: json.get("max_length")?,
            do_sample: json.get("do_sample")? == Some(true) && sampling.temperature > 0.0,
            sampling,
            processors: read_processors(json, vocabulary, end_tokens)?,
            stop_strings,
        })
    }

    /// The most tokens that may follow a prompt of this length.
    pub(super) fn max_tokens(&self, prompt: usize) -> Result<usize> {
        match (self.max_new_tokens, self.max_length) {
            (Some(tokens), _) => Ok(tokens),
            (None, Some(length)) if length > prompt => Ok(length - prompt),
            (None, Some(length)) => Err(Error::input(format!(
                "the model's `max_length` of {length} leaves no room after a prompt of {prompt} \
                 tokens; set the most tokens to generate"
            ))),
            (None, None) => Ok(DEFAULT_MAX_TOKENS),
        }
    }
}

/// Beam search and the other ways to decode that transformers has besides greedy and sampling.
fn refuse_other_decoders(json: &Config) -> Result<()> {
    for key in [
        "num_beams",
        "num_return_sequences",
        "guidance_scale",
        "encoder_repetition_penalty",
    ] {
        json.expect(key, 1)?;
    }
    for key in ["penalty_alpha", "encoder_no_repeat_ngram_size"] {
        json.expect(key, 0)?;
    }
    for key in ["token_healing", "force_bos_token_to_be_generated"] {
        json.expect(key, false)?;
    }
    for key in [
        "assistant_ensemble_weight",
        "constraints",
        "dola_layers",
        "exponential_decay_length_penalty",
        "force_words_ids",
        "max_time",
        "top_h",
        "watermarking_config",
    ] {
        json.expect(key, ())?;
    }
    match json.value("cache_implementation") {
        Some(kind) if kind == "quantized" => Err(json.unsupported("cache_implementation", "exact")),
        _ => Ok(()),
    }
}

fn read_sampling(json: &Config) -> Result<Sampling> {
    let (usual, share) = (Sampling::default(), |key| {
        number(json, key, 0.0..=1.0, "from 0 to 1")
    });
    // Configs that were written for vLLM switch top-k off with -1.
    let top_k = json
        .get::<i64>("top_k")?
        .map(|top_k| top_k.try_into().unwrap_or(0));
    Ok(Sampling {
        temperature: number(json, "temperature", 0.0..=f32::MAX, "0 or more")?
            .unwrap_or(usual.temperature),
        top_k: top_k.unwrap_or(usual.top_k),
        top_p: share("top_p")?.unwrap_or(usual.top_p),
        min_p: share("min_p")?.unwrap_or(usual.min_p),
        typical_p: share("typical_p")?.unwrap_or(usual.typical_p),
        epsilon_cutoff: share("epsilon_cutoff")?
            .filter(|&it| it < 1.0)
            .unwrap_or(0.0),
        eta_cutoff: share("eta_cutoff")?.filter(|&it| it < 1.0).unwrap_or(0.0),
    })
}

fn number(
    json: &Config,
    key: &str,
    range: impl RangeBounds<f32>,
    in_words: &str,
) -> Result<Option<f32>> {
    match json.get(key)? {
        Some(value) if !range.contains(&value) => Err(json.unsupported(key, in_words)),
        value => Ok(value),
    }
}

fn read_processors(json: &Config, vocabulary: usize, end_tokens: &[u32]) -> Result<Processors> {
    let known = |key: &str, tokens: &[u32]| match tokens
        .iter()
        .find(|&&it| it as usize >= vocabulary)
    {
        Some(token) => Err(json.error(key, format!("has token {token}, outside the vocabulary"))),
        None => Ok(()),
    };
    let forced = |key| {
        json.one_or_many(key)
            .and_then(|tokens| known(key, &tokens).map(|()| tokens))
    };

    let mut sequence_bias = BTreeMap::new();
    for (sequence, bias) in json.one_or_many::<(Vec<u32>, f32)>("sequence_bias")? {
        known("sequence_bias", &sequence)?;
        sequence_bias.insert(sequence, bias);
    }
    let mut bad_words: Vec<Vec<u32>> = json.one_or_many("bad_words_ids")?;
    known("bad_words_ids", &bad_words.concat())?;
    bad_words.retain(|word| !matches!(word[..], [token] if end_tokens.contains(&token)));

    let min_new_tokens = json.get("min_new_tokens")?;
    Ok(Processors {
        sequence_bias,
        repetition_penalty: number(json, "repetition_penalty", f32::MIN_POSITIVE.., "above 0")?,
        no_repeat_ngram_size: json.get("no_repeat_ngram_size")?.unwrap_or(0),
        bad_words,
        min_length: json
            .get("min_length")?
            .filter(|_| min_new_tokens.is_none())
            .unwrap_or(0),
        min_new_tokens: min_new_tokens.unwrap_or(0),
        forced_first: forced("forced_bos_token_id")?,
        forced_last: forced("forced_eos_token_id")?,
        suppressed: json.one_or_many("suppress_tokens")?,
        suppressed_first: json.one_or_many("begin_suppress_tokens")?,
        ..Processors::default()
    })
}
