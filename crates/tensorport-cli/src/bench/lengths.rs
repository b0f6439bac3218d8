//! The rows of new lengths: whole models, with random weights, on texts of one word repeated.

use anyhow::{Context, Result};
use serde_json::json;
use std::path::Path;
use std::time::{Duration, Instant};
use tensorport::safetensors;
use tensorport_models::{
    Embedder, GenerateOptions, LanguageModel, Llama, LlamaConfig, ModelFiles, Weights,
};

/// Makes an input of so many tokens, and gives the time that a model then takes on it.
pub type Model = Box<dyn FnMut(usize) -> Result<Duration>>;

/// The first length. Each batch then takes the next, far enough on that it needs a new plan.
pub const FIRST: usize = 97;
pub const STEP: usize = 16;

/// An `Embedder` with MiniLM's shape.
pub fn embedder(random: &Weights<'_>) -> Result<Model> {
    let (width, hidden, layers) = (384, 1536, 6);
    let mut shapes = vec![
        ("embeddings.word_embeddings".to_owned(), vec![30522, width]),
        ("embeddings.position_embeddings".into(), vec![512, width]),
        ("embeddings.token_type_embeddings".into(), vec![2, width]),
        ("embeddings.LayerNorm".into(), vec![width]),
    ];
    let parts: [(&str, &[usize]); 8] = [
        ("attention.self.query", &[width, width]),
        ("attention.self.key", &[width, width]),
        ("attention.self.value", &[width, width]),
        ("attention.output.dense", &[width, width]),
        ("attention.output.LayerNorm", &[width]),
        ("intermediate.dense", &[hidden, width]),
        ("output.dense", &[width, hidden]),
        ("output.LayerNorm", &[width]),
    ];
    for layer in 0..layers {
        shapes.extend(parts.map(|(part, it)| (format!("encoder.layer.{layer}.{part}"), it.into())));
    }
    let mut tensors = Vec::new();
    for (name, shape) in &shapes {
        for (kind, shape) in [("weight", &shape[..]), ("bias", &shape[..1])] {
            let name = format!("{name}.{kind}");
            tensors.push((name.clone(), random.get(&name, shape)?));
        }
    }
    let folder = tempfile::tempdir()?;
    safetensors::save(folder.path().join("model.safetensors"), tensors)?;
    let config = json!({
        "model_type": "bert", "hidden_size": width, "intermediate_size": hidden,
        "num_hidden_layers": layers
    });
    let files = model_files(folder.path(), &config)?;
    let embedder = Embedder::load(&files, random.dtype(), random.device())?;
    let added = embedder.count_tokens("")?;
    Ok(Box::new(move |length| {
        let _files_in_use = &folder;
        let (texts, start) = ([text(length - added)], Instant::now());
        embedder.embed(&texts)?;
        Ok(start.elapsed())
    }))
}

/// The first token of a new conversation with a `LanguageModel`.
pub fn language_model(config: &LlamaConfig, random: &Weights<'_>) -> Result<Model> {
    let folder = tempfile::tempdir()?;
    let files = model_files(folder.path(), &json!({}))?;
    let model = LanguageModel::new(&files, Llama::new(config, random)?.into())?;
    let options = GenerateOptions::new().max_tokens(1);
    Ok(Box::new(move |length| {
        let (prompt, start) = (text(length), Instant::now());
        let mut conversation = model.conversation();
        let first = conversation.generate(&prompt, &options)?.next();
        first.context("the model gave no token")??;
        Ok(start.elapsed())
    }))
}

fn text(words: usize) -> String {
    vec!["word"; words].join(" ")
}

/// Adds a config, and a tokenizer in which each word is a token.
fn model_files(folder: &Path, config: &serde_json::Value) -> Result<ModelFiles<'static>> {
    let tokenizer = json!({
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"other": 0, "word": 1}, "unk_token": "other"}
    });
    let class = json!({"tokenizer_class": "PreTrainedTokenizerFast"});
    for (name, json) in [
        ("config", config),
        ("tokenizer", &tokenizer),
        ("tokenizer_config", &class),
    ] {
        std::fs::write(folder.join(format!("{name}.json")), json.to_string())?;
    }
    Ok(ModelFiles::folder(folder))
}
