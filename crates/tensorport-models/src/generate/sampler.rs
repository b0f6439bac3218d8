//! Choosing the next token from its logits.

use super::GenerateOptions;
use super::candidates::{self, Candidate, Shortlist, likeliest_first};
use super::processors::{Context, Processors};
use super::sampling::Sampling;
use super::settings::Settings;
use crate::{Error, Result};
use std::hash::{BuildHasher, RandomState};
use tensorport_runtime::{DType, Generator, Tensor};

/// The fewest tokens in a shortlist. Penalties seldom push so many below the top-k.
const SHORTLIST: usize = 256;

/// Chooses tokens as a [`Conversation`](crate::Conversation) does, for a loop of your own.
#[derive(derive_more::Debug)]
#[debug("Sampler {{ .. }}")]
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
        let draw = self.generator.rand([1], DType::F32, logits.device())?;
        if let Some(token) = self.choose_from_shortlist(logits, &draw, context)? {
            return Ok(token);
        }
        let allowed = self.process(candidates::all(logits)?, f32::NEG_INFINITY, context);
        let chosen = match self.sampling {
            None => likeliest(allowed),
            Some(sampling) => sampling.pick(allowed, draw.item::<f32>()?.into()),
        };
        chosen.ok_or_else(|| Error::input("the generation's settings ban every token"))
    }

    /// The token that all the logits would give, if the likeliest are enough to tell.
    fn choose_from_shortlist(
        &self,
        logits: &Tensor,
        draw: &Tensor,
        context: Context<'_>,
    ) -> Result<Option<u32>> {
        let top_k = self.sampling.map_or(1, |it| it.top_k);
        let count = top_k.saturating_mul(2).max(SHORTLIST);
        // The device's total is that of the logits as they come.
        let lacks_total = top_k == 0 && !self.processors.change_nothing();
        if count >= logits.numel() || self.processors.may_raise() || lacks_total {
            return Ok(None);
        }
        let temperature = self
            .sampling
            .filter(|_| top_k == 0)
            .map(|it| it.temperature);
        let list = Shortlist::select(logits, count, temperature, draw)?;
        let allowed = self.process(list.candidates, list.least, context);
        Ok(match self.sampling {
            None => likeliest(allowed),
            Some(sampling) => sampling.pick_from_likeliest(allowed, list.total, list.draw),
        })
    }

    /// The candidates whose logits are above `floor` after the penalties and bans.
    fn process(&self, mut all: Vec<Candidate>, floor: f32, context: Context<'_>) -> Vec<Candidate> {
        self.processors.apply(&mut all, context);
        all.retain(|it| it.logit > floor);
        all
    }
}

fn likeliest(candidates: Vec<Candidate>) -> Option<u32> {
    candidates
        .into_iter()
        .min_by(likeliest_first)
        .map(|it| it.token)
}
