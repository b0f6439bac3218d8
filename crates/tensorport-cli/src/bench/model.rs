//! `--model`: the rows that llama-bench has, on a model's own files.

use super::work::{Decoding, Work};
use crate::source::HubOptions;
use anyhow::Result;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use tensorport::Device;
use tensorport_models::{Llama, LlamaConfig, Precision, Weights};

/// Decoding goes back to its depth after this many tokens.
const DECODED: usize = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "A language model's rows (by default, prompt-512 and decode-128)")]
#[group(multiple = true, requires = "model", conflicts_with_all = ["rows", "data"])]
pub struct ModelRows {
    /// A GGUF or ONNX file, a folder, or an id on the Hugging Face hub
    #[arg(long)]
    model: Option<PathBuf>,

    /// Time a prompt of N tokens
    #[arg(long, value_name = "N", value_delimiter = ',')]
    prompt: Vec<NonZeroUsize>,

    /// Time a greedy token after N others
    #[arg(long, value_name = "N", value_delimiter = ',')]
    decode: Vec<usize>,
}

#[derive(Clone, Copy, derive_more::Display)]
pub enum ModelRow {
    #[display("prompt-{tokens}")]
    Prompt { tokens: usize },
    #[display("decode-{depth}")]
    Decode { depth: usize },
}

impl ModelRows {
    pub fn path(&self) -> Option<&Path> {
        self.model.as_deref()
    }

    pub fn has_rows(&self) -> bool {
        !self.prompt.is_empty() || !self.decode.is_empty()
    }

    /// The model, if one was named.
    pub fn load(
        &self,
        hub: &HubOptions,
        precision: Precision,
        device: &Device,
    ) -> Result<Option<Llama>> {
        let load = |model: &PathBuf| {
            hub.load(model, |files| {
                let config = LlamaConfig::read(files)?;
                let weights = Weights::open(files, precision, device)?;
                Ok(Llama::new(&config, &weights)?)
            })
        };
        self.model.as_ref().map(load).transpose()
    }

    pub fn rows(&self) -> Vec<ModelRow> {
        let prompt = |tokens| ModelRow::Prompt { tokens };
        let decode = |depth| ModelRow::Decode { depth };
        if !self.has_rows() {
            return vec![prompt(512), decode(128)];
        }
        let prompts = self.prompt.iter().map(|tokens| prompt(tokens.get()));
        prompts
            .chain(self.decode.iter().copied().map(decode))
            .collect()
    }
}

impl ModelRow {
    pub fn prepare(self, llama: &Llama, compiled: bool) -> Result<Work> {
        let (kept, step, steps) = match self {
            Self::Prompt { tokens } => (0, tokens, 1),
            Self::Decode { depth } => (depth, 1, DECODED),
        };
        let mut cache = llama.cache(kept.saturating_add(step * steps))?;
        let vocabulary = llama.spec().vocabulary;
        let scattered =
            |count| Vec::from_iter((0..count).map(|at| (at * 7919 % vocabulary) as u32));
        if kept > 0 {
            llama.forward(&mut cache, &scattered(kept))?;
        }
        Ok(Work::Decoding(Box::new(Decoding {
            llama: llama.clone(),
            cache,
            tokens: scattered(step),
            kept,
            compiled,
        })))
    }
}
