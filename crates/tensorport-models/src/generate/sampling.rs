//! Choosing the next token from its logits.

use crate::layers::read_finite;
use crate::{Error, Result};
use std::hash::{BuildHasher, RandomState};
use tensorport_runtime::{DType, Generator, Tensor};

/// How long a generation may be, and how its tokens are chosen.
///
/// ```
/// use tensorport_models::GenerateOptions;
///
/// let options = GenerateOptions::new().max_tokens(100).temperature(0.7).top_p(0.9).seed(1);
/// options.validate()?;
/// assert!(options.top_p(1.5).validate().is_err());
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct GenerateOptions {
    pub(super) max_tokens: usize,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    seed: Option<u64>,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self { max_tokens: 256, temperature: 0.0, top_k: 0, top_p: 1.0, seed: None }
    }
}

impl GenerateOptions {
    /// Up to 256 tokens, each the likeliest.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most tokens to generate. The cache makes room for them all at the start.
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// What logits are divided by before a token is drawn. At 0 the likeliest is taken.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// Draws only among the `top_k` likeliest tokens. 0 sets no limit.
    pub fn top_k(self, top_k: usize) -> Self {
        Self { top_k, ..self }
    }

    /// Draws only among the fewest tokens whose probabilities add up to `top_p`.
    pub fn top_p(self, top_p: f32) -> Self {
        Self { top_p, ..self }
    }

    /// Makes the draws the same on every run.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// An error if the temperature or top-p is out of range, as generating would give.
    pub fn validate(&self) -> Result<()> {
        let Self { temperature, top_p, .. } = *self;
        if !(temperature.is_finite() && temperature >= 0.0) {
            return Err(Error::input(format!(
                "the temperature must be 0 or more, not {temperature}"
            )));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(Error::input(format!("top-p must be above 0 and at most 1, not {top_p}")));
        }
        Ok(())
    }

    /// The token at `draw`, from 0 to 1, along the probabilities of those that may be drawn.
    fn pick(&self, logits: &[f32], draw: f64) -> u32 {
        let mut tokens: Vec<u32> = (0..logits.len() as u32).collect();
        let likeliest_first =
            |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
        if (1..tokens.len()).contains(&self.top_k) {
            tokens.select_nth_unstable_by(self.top_k, likeliest_first);
            tokens.truncate(self.top_k);
        }
        if self.top_k > 0 || self.top_p < 1.0 {
            tokens.sort_unstable_by(likeliest_first);
        }
        let largest = logits.iter().copied().fold(f32::MIN, f32::max);
        let running_totals = tokens.iter().scan(0.0, |total, &token| {
            *total += f64::from(((logits[token as usize] - largest) / self.temperature).exp());
            Some(*total)
        });
        let totals: Vec<f64> = running_totals.collect();
        let enough = totals[totals.len() - 1] * f64::from(self.top_p);
        let last = totals.partition_point(|&total| total < enough);
        tokens[totals[..last].partition_point(|&total| total <= draw * totals[last])]
    }
}

pub(super) struct Sampler {
    options: GenerateOptions,
    generator: Generator,
}

impl Sampler {
    pub(super) fn new(options: &GenerateOptions) -> Result<Self> {
        options.validate()?;
        let seed = options.seed.unwrap_or_else(|| RandomState::new().hash_one(0));
        Ok(Self { options: options.clone(), generator: Generator::new(seed) })
    }

    pub(super) fn choose(&self, logits: &Tensor) -> Result<u32> {
        if self.options.temperature == 0.0 {
            // A NaN is the largest value, and checking on the device needs no second read.
            let best = logits.max(0)?.isfinite()?.where_cond(logits.argmax(0)?, -1)?;
            return best.item::<i64>()?.try_into().map_err(|_| Error::NotFinite);
        }
        let draw = self.generator.rand([], DType::F32, logits.device())?;
        Ok(self.options.pick(&read_finite(logits)?, draw.item::<f32>()?.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each token comes up in 1,000 evenly spaced draws.
    fn counts(options: GenerateOptions) -> [usize; 4] {
        let (logits, mut counts) = ([0.1f32, 0.4, 0.2, 0.3].map(f32::ln), [0; 4]);
        for step in 0..1000 {
            counts[options.pick(&logits, (f64::from(step) + 0.5) / 1000.0) as usize] += 1;
        }
        counts
    }

    #[test]
    fn draws_follow_the_probabilities_that_the_options_leave() {
        let warm = || GenerateOptions::new().temperature(1.0);
        assert_eq!(counts(warm()), [100, 400, 200, 300]);
        assert_eq!(counts(warm().temperature(0.5)), [33, 534, 133, 300]);
        assert_eq!(counts(warm().temperature(1e-40)), [0, 1000, 0, 0]);
        assert_eq!(counts(warm().top_k(2)), [0, 571, 0, 429]);
        assert_eq!(counts(warm().top_k(9)), [100, 400, 200, 300]);
        assert_eq!(counts(warm().top_p(0.8)), [0, 444, 222, 334]);
        assert_eq!(counts(warm().top_p(0.01)), [0, 1000, 0, 0]);
        assert_eq!(counts(warm().top_k(2).top_p(0.5)), [0, 1000, 0, 0]);
    }
}
