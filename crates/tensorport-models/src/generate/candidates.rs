//! The tokens to choose among, read from the device.

use crate::layers::read_finite;
use crate::{Error, Result};
use std::cmp::Ordering;
use tensorport_runtime::{DType, DeviceClass, Tensor};

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) token: u32,
    pub(super) logit: f32,
}

pub(super) fn likeliest_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.total_cmp(&a.logit).then(a.token.cmp(&b.token))
}

/// Every token, in the order of their ids.
pub(super) fn all(logits: &Tensor) -> Result<Vec<Candidate>> {
    Ok(numbered(&read_finite(logits)?).collect())
}

fn numbered(logits: &[f32]) -> impl Iterator<Item = Candidate> {
    (0..)
        .zip(logits)
        .map(|(token, &logit)| Candidate { token, logit })
}

/// The likeliest tokens, with all else that a choice among them needs.
pub(super) struct Shortlist {
    /// In the order of their ids.
    pub(super) candidates: Vec<Candidate>,
    /// No token that is left out has a larger logit.
    pub(super) least: f32,
    /// The sum of `exp((logit - largest) / temperature)` over all tokens, given a temperature.
    pub(super) total: Option<f64>,
    pub(super) draw: f64,
}

impl Shortlist {
    /// A CPU's logits are at hand, and a plain plugin's decomposed top-k would take seconds.
    pub(super) fn select(
        logits: &Tensor,
        count: usize,
        temperature: Option<f32>,
        draw: &Tensor,
    ) -> Result<Self> {
        if logits.device().info().class != DeviceClass::Cpu {
            return Self::select_on_device(logits, count, temperature, draw);
        }
        let values = read_finite(logits)?;
        let least = *values
            .clone()
            .select_nth_unstable_by(count, |a, b| b.total_cmp(a))
            .1;
        let candidates = Vec::from_iter(numbered(&values).filter(|it| it.logit > least));
        let total = temperature.map(|temperature| {
            let largest = candidates.iter().map(|it| it.logit).fold(least, f32::max);
            values
                .iter()
                .map(|it| f64::from(((it - largest) / temperature).exp()))
                .sum()
        });
        Ok(Self {
            candidates,
            least,
            total,
            draw: draw.item::<f32>()?.into(),
        })
    }

    /// One small read brings everything.
    fn select_on_device(
        logits: &Tensor,
        count: usize,
        temperature: Option<f32>,
        draw: &Tensor,
    ) -> Result<Self> {
        let (values, tokens) = logits.topk(count, 0, true)?;
        // An f32 holds any id exactly, since a vocabulary has at most 2²⁴ tokens.
        let mut parts = vec![values.clone(), tokens.to_dtype(DType::F32)?, draw.clone()];
        if let Some(temperature) = temperature {
            let scaled = logits.sub(values.narrow(0, 0, 1)?)?.div(temperature)?;
            parts.push(scaled.exp()?.sum(0)?.unsqueeze(0)?);
        }
        let numbers: Vec<f32> = Tensor::cat(&parts, 0)?.to_vec()?;
        let (values, rest) = numbers.split_at(count);
        let (tokens, rest) = rest.split_at(count);
        // A NaN is the largest value.
        if !values[0].is_finite() {
            return Err(Error::NotFinite);
        }
        let candidate = |(&token, &logit): (&f32, _)| Candidate {
            token: token as u32,
            logit,
        };
        let mut candidates = Vec::from_iter(tokens.iter().zip(values).map(candidate));
        candidates.sort_unstable_by_key(|it| it.token);
        Ok(Self {
            candidates,
            least: values[count - 1],
            total: rest.get(1).filter(|it| it.is_finite()).map(|&it| it.into()),
            draw: rest[0].into(),
        })
    }
}
