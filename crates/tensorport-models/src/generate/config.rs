//! A model's `generation_config.json` or `general.sampling` keys.

use super::GenerateOptions;
use super::processors::Processors;
use super::sampling::{Sampling, Stage};
use super::settings::Settings;
use crate::files::Config;
use crate::{ModelFiles, Result, Tokenizer};
use std::collections::BTreeMap;
use std::ops::RangeBounds;
use tensorport_gguf::Gguf;

/// How many of the last tokens llama.cpp penalises, where a file does not say.
const GGUF_PENALTY_WINDOW: i64 = 64;

/// The settings of a model's files.
pub(super) struct GenerationConfig {
    pub(super) end_tokens: Vec<u32>,
    /// A setting that cannot be honoured stops only the generations that would follow it.
    pub(super) settings: Result<Settings>,
}

impl GenerationConfig {
    /// Older models keep these settings in `config.json`, which counts only if the other is absent.
    pub(super) fn read(
        files: &ModelFiles<'_>,
        vocabulary: usize,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        if let Some(gguf) = files.as_gguf()? {
            return Ok(Self {
                end_tokens: tokenizer.parts.end_tokens.clone(),
                settings: Settings::read_gguf(gguf, &files.gguf_config()?),
            });
        }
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

    /// GGUF has no `do_sample`, so tokens are drawn if the file says how.
    fn read_gguf(gguf: &Gguf<'_>, keys: &Config) -> Result<Self> {
        keys.expect(&gguf_key("mirostat"), 0)?;
        keys.expect(&gguf_key("xtc_probability"), 0)?;
        let names = ["temp", "top_k", "top_p", "min_p"].map(gguf_key);
        let sampling = read_common_sampling(keys, names.each_ref().map(String::as_str))?;
        let window = keys.get::<i64>(&gguf_key("penalty_last_n"))?;
        let settings = Self {
            do_sample: sampling.temperature > 0.0
                && names.iter().any(|it| keys.value(it).is_some()),
            sampling,
            processors: Processors {
                repetition_penalty: read_penalty(keys, &gguf_key("penalty_repeat"))?,
                repetition_window: window.unwrap_or(GGUF_PENALTY_WINDOW).try_into().ok(),
                suppressed: gguf
                    .get("tokenizer.ggml.suppress_tokens")?
                    .unwrap_or_default(),
                ..Processors::default()
            },
            ..Self::default()
        };
        settings.in_sequence(keys)
    }

    /// A file may list llama.cpp's samplers in an order of its own. Those that it leaves out are off,
    /// and any that GGUF has no setting for do nothing.
    fn in_sequence(mut self, keys: &Config) -> Result<Self> {
        let key = gguf_key("sequence");
        let Some(sequence) = keys.get::<String>(&key)?.filter(|it| !it.is_empty()) else {
            return Ok(self);
        };
        let sequence = sequence.to_lowercase().replace(['_', '-'], "");
        let place = |names: &[&str]| sequence.split(';').position(|it| names.contains(&it));
        let place_of = |step| match step {
            Stage::Temperature => place(&["temperature", "temp"]),
            Stage::TopK => place(&["topk"]),
            Stage::TopP => place(&["topp", "nucleus"]),
            Stage::MinP => place(&["minp"]),
        };
        let (sampling, penalty) = (&mut self.sampling, &mut self.processors.repetition_penalty);
        let penalties = place(&["penalties"]);
        penalty.take_if(|it| *it == 1.0 || penalties.is_none());
        for step in sampling.order {
            match (step, place_of(step)) {
                (Stage::Temperature, None) => sampling.temperature = 1.0,
                (Stage::TopK, None) => sampling.top_k = 0,
                (Stage::TopP, None) => sampling.top_p = 1.0,
                (Stage::MinP, None) => sampling.min_p = 0.0,
                // Both scale logits, so their order does not matter.
                (Stage::Temperature, _) => {}
                (_, place) if penalty.is_some() && place < penalties => {
                    return Err(keys.unsupported(&key, "an order that starts with the penalties"));
                }
                _ => {}
            }
        }
        sampling.order.sort_by_key(|&step| place_of(step));
        match place(&["infill"]) {
            Some(_) => Err(keys.unsupported(&key, "without `infill`")),
            None => Ok(self),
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

pub(super) fn gguf_key(name: &str) -> String {
    format!("general.sampling.{name}")
}

fn read_sampling(json: &Config) -> Result<Sampling> {
    let common = read_common_sampling(json, ["temperature", "top_k", "top_p", "min_p"])?;
    let cutoff = |key| share(json, key).map(|it| it.filter(|&it| it < 1.0).unwrap_or(0.0));
    Ok(Sampling {
        typical_p: share(json, "typical_p")?.unwrap_or(common.typical_p),
        epsilon_cutoff: cutoff("epsilon_cutoff")?,
        eta_cutoff: cutoff("eta_cutoff")?,
        ..common
    })
}

/// The settings that both kinds of file have, from these keys.
fn read_common_sampling(json: &Config, keys: [&str; 4]) -> Result<Sampling> {
    let (usual, [temperature, top_k, top_p, min_p]) = (Sampling::default(), keys);
    let temperature = number(json, temperature, 0.0..=f32::MAX, "0 or more")?;
    // Configs that were written for vLLM switch top-k off with -1.
    let top_k = json.get::<i64>(top_k)?.map(|it| it.try_into().unwrap_or(0));
    Ok(Sampling {
        temperature: temperature.unwrap_or(usual.temperature),
        top_k: top_k.unwrap_or(usual.top_k),
        top_p: share(json, top_p)?.unwrap_or(usual.top_p),
        min_p: share(json, min_p)?.unwrap_or(usual.min_p),
        ..usual
    })
}

fn share(json: &Config, key: &str) -> Result<Option<f32>> {
    number(json, key, 0.0..=1.0, "from 0 to 1")
}

fn read_penalty(json: &Config, key: &str) -> Result<Option<f32>> {
    number(json, key, f32::MIN_POSITIVE.., "above 0")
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
        repetition_penalty: read_penalty(json, "repetition_penalty")?,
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
