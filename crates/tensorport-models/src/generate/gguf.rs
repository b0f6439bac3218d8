//! A folder's tokenizer, chat templates and generation settings as the keys of a GGUF file.

use super::config::{GenerationConfig, gguf_key};
use super::settings::Settings;
use crate::{ModelFiles, Result, Tokenizer, chat, tokenizer::gguf_keys};
use tensorport_gguf::Value;

/// `vocabulary` is the number of the model's embeddings.
pub(crate) fn gguf_metadata(
    files: &ModelFiles<'_>,
    vocabulary: usize,
) -> Result<Vec<(String, Value)>> {
    let tokenizer = Tokenizer::load(files)?;
    let generation = GenerationConfig::read(files, vocabulary, &tokenizer)?;
    let mut metadata = gguf_keys(files, &tokenizer.parts, vocabulary, &generation.end_tokens)?;
    metadata.extend(chat::gguf_metadata(files)?);
    metadata.extend(generation.settings.iter().flat_map(sampling_keys));
    Ok(metadata)
}

/// Those of the settings that GGUF has keys for.
fn sampling_keys(settings: &Settings) -> impl Iterator<Item = (String, Value)> {
    let sampling = settings.sampling;
    let draws: [(_, Value); 4] = [
        ("temp", sampling.temperature.into()),
        ("top_k", i32::try_from(sampling.top_k).unwrap_or(0).into()),
        ("top_p", sampling.top_p.into()),
        ("min_p", sampling.min_p.into()),
    ];
    let penalty = settings.processors.repetition_penalty;
    let draws = draws.into_iter().filter(|_| settings.do_sample);
    let all = draws.chain(penalty.map(|it| ("penalty_repeat", it.into())));
    all.map(|(name, value)| (gguf_key(name), value))
}
