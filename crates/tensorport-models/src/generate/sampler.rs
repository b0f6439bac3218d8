//! Choosing the next token from its logits.

use super::GenerateOptions;
use super::config::Settings;
use super::processors::{Context, Processors};
use super::sampling::{Candidate, Sampling, likeliest_first};
use crate::layers::read_finite;
use crate::{Error, Result};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use tensorport_runtime::{DType, Generator, Tensor};

/// Chooses tokens as a [`Conversation`](crate::Conversation) does, for a loop of your own.
pub struct Sampler {
    processors: Processors,
    /// With none, decoding is greedy.
    sampling: Option<Sampling>,
    generator: Generator,
}

impl Sampler {
    /// One that follows the sampling options and the penalties of `options`.
    pub fn new(options: &GenerateOptions) -> Result<Self> {
        Ok(Self::with(
            &Settings::default().with(options)?,
            options.seed,
        ))
    }

    /// The token to follow `tokens`, of which the first `prompt_len` are the prompt, from its f32
    /// logits.
    pub fn sample(&self, logits: &Tensor, tokens: &[u32], prompt_len: usize) -> Result<u32> {
        let prompt_len = prompt_len.min(tokens.len());
        self.choose(
            logits,
            Context {
                tokens,
                prompt_len,
                is_last: false,
                end_tokens: &[],
            },
        )
    }

    pub(super) fn with(settings: &Settings, seed: Option<u64>) -> Self {
        Self {
            processors: settings.processors.clone(),
            sampling: settings.do_sample.then_some(settings.sampling),
            generator: Generator::new(seed.unwrap_or_else(|| RandomState::new().hash_one(0))),
        }
    }

    pub(super) fn choose(&self, logits: &Tensor, context: Context<'_>) -> Result<u32> {
        if self.sampling.is_none() && self.processors.change_nothing() {
            // A NaN is the largest value, and checking on the device needs no second read.
            let best = logits
                .max(0)?
                .isfinite()?
                .where_cond(logits.argmax(0)?, -1)?;
            return best.item::<i64>()?.try_into().map_err(|_| Error::NotFinite);
        }
        let mut values = read_finite(logits)?;
        self.processors.apply(&mut values, context);
        let allowed = (0..).zip(values).filter(|(_, logit)| logit.is_finite());
        let candidates = allowed.map(|(token, logit)| Candidate {
            token,
            logit: logit.into(),
        });
        let chosen = match self.sampling {
            None => candidates.min_by(likeliest_first).map(|it| it.token),
            Some(sampling) => {
                let draw: f32 = self
                    .generator
                    .rand([], DType::F32, logits.device())?
                    .item()?;
                sampling.pick(candidates.collect(), draw.into())
            }
        };
        chosen.ok_or_else(|| Error::input("the generation's settings ban every token"))
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler").finish_non_exhaustive()
    }
}
