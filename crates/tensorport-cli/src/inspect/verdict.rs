//! Whether a model can run here, and in how much memory.

use crate::options;
use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use serde::Serialize;
use tensorport::{DType, Device};
use tensorport_models::{
    BertConfig, ChatTemplate, Classifier, Embedder, Llama, LlamaConfig, LoadOptions, ModelFiles,
    Precision, ResNetConfig, Tokenizer, Weights,
};

#[derive(Default, Serialize)]
pub struct Verdict {
    pub memory: Option<Memory>,
    pub runs: bool,
    /// The commands that take the model.
    pub commands: Vec<&'static str>,
    /// One device, or where each layer goes.
    pub device: Option<String>,
    pub reason: Option<String>,
}

/// Bytes on the device.
#[derive(Serialize)]
pub struct Memory {
    pub dtype: DType,
    pub weights: usize,
    #[serde(flatten)]
    pub cache: Option<Cache>,
}

#[derive(Serialize)]
pub struct Cache {
    pub context: usize,
    pub cache_per_token: usize,
    pub full_cache: usize,
}

impl Verdict {
    pub fn refusal(reason: &str) -> Self {
        Self {
            reason: Some(reason.into()),
            ..Self::default()
        }
    }

    pub fn of(files: &ModelFiles<'_>, options: &options::Placement) -> Self {
        let mut verdict = Self::default();
        match verdict.check(files, options) {
            Ok(()) => verdict.runs = true,
            Err(error) => verdict.reason = Some(format!("{error:#}")),
        }
        verdict
    }

    /// Keeps what it has learnt, such as the memory needed, if a later check fails.
    fn check(&mut self, files: &ModelFiles<'_>, options: &options::Placement) -> Result<()> {
        let (device, precision) = (&options.device.open()?, options.dtype);
        // Classifiers and embedders are small enough to try.
        let command = if files.as_gguf()?.is_some() {
            return self.check_language_model(files, precision, device);
        } else if ResNetConfig::read(files).is_ok() {
            Classifier::load(files, precision, device).map(|_| "classify")?
        } else if BertConfig::read(files).is_ok() || files.path("modules.json")?.is_some() {
            Embedder::load(files, precision, device).map(|_| "embed")?
        } else {
            return self.check_language_model(files, precision, device);
        };
        self.memory = Some(Memory::of(&Weights::open(files, precision, device)?, None));
        (self.commands, self.device) = (vec![command], Some(device.to_string()));
        Ok(())
    }

    fn check_language_model(
        &mut self,
        files: &ModelFiles<'_>,
        precision: Precision,
        device: &Device,
    ) -> Result<()> {
        let config = LlamaConfig::read(files)?;
        let weights = Weights::open(files, precision, device)?;
        let cache = Cache {
            context: config.context(),
            cache_per_token: config.cache_bytes(1, weights.dtype()),
            full_cache: config.cache_bytes(config.context(), weights.dtype()),
        };
        self.memory = Some(Memory::of(&weights, Some(cache)));

        let (needs, placement) = Llama::plan(&config, &weights, &LoadOptions::new())?;
        // Whatever fits nowhere else is on this device.
        let last = &placement.embeddings;
        let layers = needs.layers.iter().zip(&placement.layers);
        let left = layers.filter(|it| it.1 == last).map(|it| *it.0 as u64);
        let needed = left.fold(needs.embeddings as u64, u64::saturating_add);
        let memory = last.info().memory.unwrap_or(u64::MAX);
        ensure!(
            needed <= memory,
            "it needs {} on {last}, which has {}",
            HumanBytes(needed),
            HumanBytes(memory)
        );

        let template = ChatTemplate::read(files, &Tokenizer::load(files)?)?;
        self.commands = vec!["generate"];
        self.commands.extend(template.map(|_| "chat"));
        self.device = Some(match placement.is_split() {
            true => placement.to_string(),
            false => last.to_string(),
        });
        Ok(())
    }
}

impl Memory {
    fn of(weights: &Weights<'_>, cache: Option<Cache>) -> Self {
        let names = weights.names();
        let sizes = names.iter().filter_map(|name| weights.bytes_of(name));
        Self {
            dtype: weights.dtype(),
            weights: sizes.fold(0, usize::saturating_add),
            cache,
        }
    }
}
