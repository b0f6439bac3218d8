//! A model's settings, and a caller's options laid over them.

use super::GenerateOptions;
use super::processors::Processors;
use super::sampling::Sampling;
use crate::{Error, Result};

/// transformers stops after 20 tokens, which cuts almost every answer.
const DEFAULT_MAX_TOKENS: usize = 256;

/// Everything that decides a generation's tokens, but its seed and its end tokens.
#[derive(Clone, Default)]
pub(super) struct Settings {
    pub(super) max_new_tokens: Option<usize>,
    /// Counts the prompt too.
    pub(super) max_length: Option<usize>,
    pub(super) do_sample: bool,
    pub(super) sampling: Sampling,
    pub(super) processors: Processors,
    pub(super) stop_strings: Vec<String>,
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
                repetition_window: processors
                    .repetition_window
                    .filter(|_| options.repetition_penalty.is_none()),
                presence_penalty: options.presence_penalty,
                frequency_penalty: options.frequency_penalty,
                ..processors
            },
            stop_strings: options.stop.clone().unwrap_or(self.stop_strings),
        })
    }

    /// How tokens are drawn, unless decoding is greedy.
    pub(super) fn drawing(&self) -> Option<Sampling> {
        self.do_sample.then_some(self.sampling)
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
