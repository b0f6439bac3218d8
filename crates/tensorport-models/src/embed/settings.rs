//! `config_sentence_transformers.json`: the kind of model, its prompts and its similarity function.

use crate::files::Config;
use crate::{ModelFiles, Result};
use std::collections::BTreeMap;

// What a model is, when it is not a dense embedder.
pub(super) const RERANKER: &str = "a reranker (cross-encoder), which scores pairs of texts";
pub(super) const SPARSE: &str = "a sparse model such as SPLADE, which weighs a vocabulary's words";
pub(super) const MULTI_VECTOR: &str = "a multi-vector model such as ColBERT, which embeds tokens";

/// The reason to refuse a `value` that shows a model to be of another `kind`.
pub(super) fn not_dense(value: &str, kind: &str) -> String {
    format!("is \"{value}\", so this is {kind} and gives no dense vector for a text")
}

pub(super) struct Settings {
    pub(super) prompts: BTreeMap<String, String>,
    pub(super) default_prompt: String,
    /// How many of a vector's numbers are kept. They are not normalised again.
    pub(super) truncate_dim: usize,
    pub(super) similarity: Similarity,
}

impl Settings {
    /// sentence-transformers applies the file only to a model that has `modules.json`.
    pub(super) fn read(files: &ModelFiles<'_>, has_modules: bool) -> Result<Self> {
        let mut settings = Self {
            prompts: ["query", "document"]
                .map(|name| (name.into(), String::new()))
                .into(),
            default_prompt: String::new(),
            truncate_dim: usize::MAX,
            similarity: Similarity::Cosine,
        };
        if let Some(json) = files.config("config_sentence_transformers.json")? {
            expect_dense(&json)?;
            if has_modules {
                settings.apply(&json)?;
            }
        }
        Ok(settings)
    }

    fn apply(&mut self, json: &Config) -> Result<()> {
        let saved: BTreeMap<String, Option<String>> = json.get("prompts")?.unwrap_or_default();
        self.prompts.extend(
            saved
                .into_iter()
                .map(|(name, text)| (name, text.unwrap_or_default())),
        );
        if let Some(name) = json.get::<String>("default_prompt_name")? {
            let unknown = || json.unsupported("default_prompt_name", "one of `prompts`");
            self.default_prompt = self.prompts.get(&name).ok_or_else(unknown)?.clone();
        }
        self.truncate_dim = json.size_or("truncate_dim", usize::MAX)?;
        let key = "similarity_fn_name";
        if let Some(name) = json.get::<String>(key)? {
            let unknown = |_| json.unsupported(key, "cosine, dot, euclidean or manhattan");
            self.similarity = name.parse().map_err(unknown)?;
        }
        Ok(())
    }
}

fn expect_dense(json: &Config) -> Result<()> {
    let name: String = json.get("model_type")?.unwrap_or_default();
    let kind = match name.as_str() {
        "CrossEncoder" => RERANKER,
        "SparseEncoder" => SPARSE,
        "MultiVectorEncoder" | "ColBERT" => MULTI_VECTOR,
        _ => return json.expect("model_type", "SentenceTransformer"),
    };
    Err(json.error("model_type", not_dense(&name, kind)))
}

#[derive(Clone, Copy, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Similarity {
    Cosine,
    Dot,
    Euclidean,
    Manhattan,
}

impl Similarity {
    pub(super) fn between(self, a: &[f32], b: &[f32]) -> f32 {
        let sum = |term: fn(f64, f64) -> f64| -> f64 {
            a.iter()
                .zip(b)
                .map(|(&a, &b)| term(a.into(), b.into()))
                .sum()
        };
        let norm = |square| sum(square).sqrt().max(1e-12);
        let similarity = match self {
            Self::Cosine => sum(|a, b| a * b) / (norm(|a, _| a * a) * norm(|_, b| b * b)),
            Self::Dot => sum(|a, b| a * b),
            Self::Euclidean => -sum(|a, b| (a - b).powi(2)).sqrt(),
            Self::Manhattan => -sum(|a, b| (a - b).abs()),
        };
        similarity as f32
    }
}
