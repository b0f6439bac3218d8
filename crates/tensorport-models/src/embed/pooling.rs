//! The Pooling module, which makes one vector of a text's token states.

use super::batch::Batch;
use crate::Result;
use crate::files::Config;
use serde::Deserialize;
use tensorport_runtime::{self as runtime, DType, Tensor};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Cls,
    Max,
    Mean,
    MeanSqrtLenTokens,
    #[serde(rename = "weightedmean")]
    WeightedMean,
    #[serde(rename = "lasttoken")]
    LastToken,
}

/// The older format has a flag for each mode, and joins their vectors in this order.
const FLAGS: [(&str, Mode); 6] = [
    ("pooling_mode_cls_token", Mode::Cls),
    ("pooling_mode_max_tokens", Mode::Max),
    ("pooling_mode_mean_tokens", Mode::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Mode::MeanSqrtLenTokens),
    ("pooling_mode_weightedmean_tokens", Mode::WeightedMean),
    ("pooling_mode_lasttoken", Mode::LastToken),
];

pub(super) struct Pooling {
    modes: Vec<Mode>,
    include_prompt: bool,
}

impl Pooling {
    pub(super) fn mean() -> Self {
        Self {
            modes: vec![Mode::Mean],
            include_prompt: true,
        }
    }

    pub(super) fn read(json: &Config) -> Result<Self> {
        // Every Pooling's config has a width, so a file without one is some other module's.
        if json.value("word_embedding_dimension").is_none() {
            json.size("embedding_dimension")?;
        }
        let mut modes = json.one_or_many("pooling_mode")?;
        if modes.is_empty() {
            json.expect("pooling_mode", ())?;
            for (flag, mode) in FLAGS {
                modes.extend((json.get(flag)? == Some(true)).then_some(mode));
            }
        }
        if modes.is_empty() {
            modes.push(Mode::Mean);
        }
        Ok(Self {
            modes,
            include_prompt: json.get("include_prompt")?.unwrap_or(true),
        })
    }

    /// How many vectors it joins.
    pub(super) fn mode_count(&self) -> usize {
        self.modes.len()
    }

    /// From `[batch, tokens, width]` to `[batch, modes × width]`. With no token to pool, a mode
    /// gives zeros.
    pub(super) fn forward(&self, states: &Tensor, batch: &Batch) -> runtime::Result<Tensor> {
        let (positions, end) = (batch.positions()?, batch.ends()?);
        let start = batch.prompt_length.mul(i32::from(!self.include_prompt))?;
        let is_padding = batch.is_padding()?;
        let is_left_out = is_padding.logical_or(positions.lt(&start)?)?;
        let has_tokens = end.gt(&start)?;

        let sum = |values: &Tensor| values.masked_fill(&is_left_out, 0.0)?.sum(1);
        let total_weight = |weights: &Tensor| match &batch.word_weight_sums {
            Some(sums) => sums.clamp_min(1e-9),
            None => sum(weights)?.clamp_min(1e-9),
        };
        let ranks = positions.add(1)?.to_dtype(DType::F32)?;
        let count = || total_weight(&ranks.ones_like()?);
        let pool = |mode: &Mode| match mode {
            Mode::Cls => {
                // When the prompt is all that there is, its first token serves.
                let is_other = positions.ne(has_tokens.where_cond(&start, 0)?)?;
                states
                    .masked_fill(&is_other.logical_or(&is_padding)?, 0.0)?
                    .sum(1)
            }
            Mode::Max => {
                let largest = states.masked_fill(&is_left_out, f32::MIN)?.max(1)?;
                has_tokens.squeeze(1)?.where_cond(largest, 0.0)
            }
            Mode::Mean => sum(states)?.div(count()?),
            Mode::MeanSqrtLenTokens => sum(states)?.div(count()?.sqrt()?),
            Mode::WeightedMean => sum(&states.mul(&ranks)?)?.div(total_weight(&ranks)?),
            Mode::LastToken => sum(&states.masked_fill(&positions.ne(end.sub(1)?)?, 0.0)?),
        };
        Tensor::cat(
            &self
                .modes
                .iter()
                .map(pool)
                .collect::<runtime::Result<Vec<_>>>()?,
            1,
        )
    }
}
