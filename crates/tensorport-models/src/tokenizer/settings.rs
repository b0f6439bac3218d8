//! The settings in `tokenizer_config.json` that mean the same to every class.

use super::steps::{byte_level, isolate};
use crate::files::Config;
use crate::{Error, ModelFiles, Result};
use serde_json::{Value, json};

/// The version of transformers whose choices are followed.
const TRANSFORMERS: [u32; 3] = [5, 27, 0];
const MISTRAL_TYPES: [&str; 3] = ["ministral", "mistral", "mistral3"];
pub(super) const MISTRAL_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// A file of settings, which is empty if the model lacks it.
pub(super) fn read(files: &ModelFiles<'_>, name: &str) -> Result<Config> {
    match files.config(name)? {
        None => Config::parse("{}", name.into()),
        Some(settings) if settings.root().is_object() => Ok(settings),
        Some(other) => Err(Error::file(other.path, "it is not a JSON object")),
    }
}

/// A flag as Python reads it: null is false, whatever the default.
pub(super) fn flag(settings: &Config, key: &str, default: bool) -> Result<bool> {
    Ok(settings
        .get(key)?
        .unwrap_or(default && settings.root().get(key).is_none()))
}

/// The name of `tokenizer.json`, of which a model may have one for each version of transformers.
pub(super) fn json_name(settings: &Config) -> Result<String> {
    let mut names: Vec<String> = settings.get("fast_tokenizer_files")?.unwrap_or_default();
    names.sort();
    let versioned = names.iter().filter_map(|name| {
        Some((
            name,
            version(name.strip_prefix("tokenizer.")?.strip_suffix(".json")?),
        ))
    });
    let newest = versioned
        .take_while(|(_, version)| **version <= TRANSFORMERS[..])
        .last();
    Ok(newest.map_or("tokenizer.json", |it| it.0).into())
}

fn version(text: &str) -> Vec<u32> {
    text.split('.')
        .map_while(|number| number.parse().ok())
        .collect()
}

/// Whether `key` names the left side. Where it is absent, `saved` of `tokenizer.json` may.
pub(super) fn is_left(settings: &Config, key: &str, saved: &Value, default: bool) -> Result<bool> {
    match settings.get::<String>(key)?.as_deref() {
        Some(side @ ("left" | "right")) => Ok(side == "left"),
        Some(_) => Err(settings.unsupported(key, "\"left\" or \"right\"")),
        None if saved.is_null() => Ok(default),
        None => Ok(saved["direction"] == "Left"),
    }
}

pub(super) fn model_max_length(settings: &Config) -> Result<Option<usize>> {
    let is_current = settings.root().get("model_max_length").is_some();
    let key = if is_current {
        "model_max_length"
    } else {
        "max_len"
    };
    // For no limit, transformers writes 1e30, and Python may write `Infinity`.
    let length = if settings.root()[key] == "Infinity" {
        None
    } else {
        settings.get::<f64>(key)?
    };
    Ok(length
        .filter(|&length| length < 1e18)
        .map(|length| length as usize))
}

/// Whether decoding ends by removing the spaces before punctuation.
pub(super) fn cleans_up(settings: &Config, is_bpe: bool) -> Result<bool> {
    let forced = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    Ok(flag(settings, "clean_up_tokenization_spaces", false)?
        && (!is_bpe || flag(settings, forced, false)?))
}

/// Applies `fix_mistral_regex`, which concerns large vocabularies saved before transformers 5.
pub(super) fn fix_mistral_regex(
    saved: &mut Value,
    settings: &Config,
    config: &Config,
    vocabulary_size: usize,
) -> Result<()> {
    let text = |key| {
        config
            .value(key)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let is_affected = vocabulary_size > 100_000
        && version(text("transformers_version")) < vec![5]
        && MISTRAL_TYPES.contains(&text("model_type"));
    let words = isolate(MISTRAL_WORDS);
    if !flag(settings, "fix_mistral_regex", false)? || !is_affected || saved.is_null() {
        return Ok(());
    }
    if let Some(first) = saved.pointer_mut("/pretokenizers/0") {
        *first = words;
    } else if saved["type"] == "Metaspace" {
        *saved = json!({"pretokenizers": [words, byte_level(false, false)]});
    } else {
        *saved = json!({"pretokenizers": [words, saved]});
    }
    Ok(())
}
