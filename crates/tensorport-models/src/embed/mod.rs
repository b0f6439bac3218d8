//! Sentence embeddings, as sentence-transformers computes them.

mod batch;
mod embedding_bag;
mod head;
mod input;
mod modules;
mod onnx;
mod pooling;
mod route;
mod routes;
mod settings;
mod static_embedding;
mod token_layers;
mod transformer;

use crate::{Error, ModelFiles, Precision, Result};
use modules::Pipeline;
use route::Route;
use routes::Routes;
use settings::Settings;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use tensorport_runtime::Device;

/// How many texts are tokenized at a time, and sorted into batches of like length.
const WINDOW: usize = 1024;

/// Turns texts into vectors that are near each other when the texts are alike. Clones share the
/// weights.
///
/// ```no_run
/// use tensorport::{DType, Device};
/// use tensorport_models::{Embedder, ModelFiles};
///
/// let files = ModelFiles::hub("sentence-transformers/all-MiniLM-L6-v2")?;
/// let embedder = Embedder::load(&files, DType::F32, &Device::auto()?)?;
/// let vectors = embedder.embed(&["A cat sleeps.", "The kitten naps."])?;
/// assert_eq!((vectors.len(), vectors[0].len()), (2, embedder.width()));
/// assert!(embedder.similarity(&vectors[0], &vectors[1])? > 0.5);
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Embedder(width {}, prompt {prompt:?})", self.width())]
pub struct Embedder {
    settings: Arc<Settings>,
    routes: Arc<Routes>,
    prompt: String,
    /// What chooses a Router's route, and between the limits of queries and documents.
    task: Option<String>,
}

/// The vectors of some texts, and what went into them.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Embeddings {
    /// One vector for each text, in the texts' order.
    pub vectors: Vec<Vec<f32>>,
    /// How many tokens the model read, prompts and special tokens included.
    pub tokens: usize,
    /// How many of the texts were cut at [`Embedder::max_tokens`].
    pub truncated: usize,
}

impl Embedder {
    /// Loads a dense model of sentence-transformers, such as all-MiniLM-L6-v2, a plain BERT, or any
    /// text encoder that has an ONNX file.
    pub fn load(
        files: &ModelFiles<'_>,
        precision: impl Into<Precision>,
        device: &Device,
    ) -> Result<Self> {
        files.expect_no_gguf("embedding")?;
        let pipeline = Pipeline::read(files)?;
        let settings = Settings::read(files, pipeline.is_some())?;
        let routes = match pipeline {
            Some(pipeline) => Routes::load(&pipeline, files, precision.into(), device)?,
            None => Routes::load_plain(files, precision.into(), device)?,
        };
        let prompt = settings.default_prompt.clone();
        Ok(Self {
            settings: settings.into(),
            routes: routes.into(),
            prompt,
            task: None,
        })
    }

    /// The same model with another of its prompts, or the route of that name.
    ///
    /// Every model has `query` and `document`, which are sentence-transformers' `encode_query`
    /// and `encode_document`. They are empty unless the model's files say otherwise.
    pub fn with_prompt(&self, name: &str) -> Result<Self> {
        let names = self.prompt_names();
        if !names.contains(&name) {
            let names = names.join(", ");
            return Err(Error::input(format!(
                "the model has no prompt `{name}`; it has {names}"
            )));
        }
        let prompt = self
            .settings
            .prompts
            .get(name)
            .unwrap_or(&self.settings.default_prompt);
        let task = self
            .routes
            .tasks()
            .find(|&task| task == name)
            .map(String::from);
        let chosen = Self {
            prompt: prompt.clone(),
            task,
            ..self.clone()
        };
        chosen.route()?;
        Ok(chosen)
    }

    /// The names that [`with_prompt`](Self::with_prompt) takes, in alphabetical order.
    pub fn prompt_names(&self) -> Vec<&str> {
        let prompts = self.settings.prompts.keys().map(String::as_str);
        Vec::from_iter(BTreeSet::from_iter(prompts.chain(self.routes.tasks())))
    }

    /// What is put before every text.
    pub fn prompt(&self) -> &str {
        &self.prompt
    }

    /// How many numbers a vector has.
    pub fn width(&self) -> usize {
        self.routes.width.min(self.settings.truncate_dim)
    }

    /// Where a text is cut, counted as [`count_tokens`](Self::count_tokens) counts. A static
    /// model may have no limit.
    pub fn max_tokens(&self) -> Option<usize> {
        self.route().ok()?.input.max_tokens(self.task.as_deref())
    }

    /// How many tokens a text has before it is cut, with the prompt and the special tokens.
    pub fn count_tokens(&self, text: &str) -> Result<usize> {
        let tokenizer = &self.route()?.input.tokenizer;
        Ok(tokenizer.encode("", true)?.len() + tokenizer.count(&self.prompted(text))?)
    }

    /// Whether `start` fills the limit, so that what follows it in a longer text need not be read.
    pub fn ignores_text_after(&self, start: &str) -> Result<bool> {
        Ok(!self.route()?.input.tokenizer.parts.truncates_left && self.tokenize(start)?.1)
    }

    /// One vector for each text. A long text is cut, at 256 tokens for MiniLM.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        Ok(self.embed_with_counts(texts)?.vectors)
    }

    /// As [`embed`](Self::embed), and counts the tokens and the texts that were cut.
    pub fn embed_with_counts(&self, texts: &[impl AsRef<str>]) -> Result<Embeddings> {
        let route = self.route()?;
        let prompt_length = route.input.prompt_length(&self.prompt)?;
        let mut embeddings = Embeddings::default();
        for window in texts.chunks(WINDOW) {
            let mut rows = Vec::new();
            for text in window {
                let (ids, was_cut) = self.tokenize(text.as_ref())?;
                embeddings.tokens += ids.len();
                embeddings.truncated += usize::from(was_cut);
                rows.push(ids);
            }
            embeddings
                .vectors
                .extend(route.run(&rows, prompt_length, self.width())?);
        }
        Ok(embeddings)
    }

    /// How alike two vectors are by the model's own measure, which is usually their cosine.
    /// Distances are negated, so a greater number always means more alike.
    pub fn similarity(&self, a: &[f32], b: &[f32]) -> Result<f32> {
        if a.len() != b.len() {
            let reason = format!(
                "cannot compare vectors of {} and {} numbers",
                a.len(),
                b.len()
            );
            return Err(Error::input(reason));
        }
        Ok(self.settings.similarity.between(a, b))
    }

    /// How often the network has been traced. Once serves texts of every length.
    pub fn traces(&self) -> usize {
        self.route().map_or(0, Route::traces)
    }

    fn route(&self) -> Result<&Route> {
        self.routes.get(self.task.as_deref())
    }

    fn prompted<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.prompt.is_empty() {
            text.into()
        } else {
            [&self.prompt, text].concat().into()
        }
    }

    fn tokenize(&self, text: &str) -> Result<(Vec<u32>, bool)> {
        self.route()?
            .input
            .tokenize(&self.prompted(text), self.task.as_deref())
    }
}
