//! Attention with Burn's masks.

use tensorport_runtime::{AttentionOptions, DType, Result, Tensor};

/// Burn's mask is true where a key is hidden, and its causal queries are the last positions.
pub fn attend(
    [query, key, value]: [&Tensor; 3],
    hidden: Option<&Tensor>,
    bias: Option<&Tensor>,
    causal: bool,
    scale: Option<f64>,
) -> Result<Tensor> {
    let mask = match (hidden, bias) {
        (Some(hidden), Some(bias)) => Some(bias.masked_fill(hidden, f32::NEG_INFINITY)?),
        (Some(hidden), None) => Some(hidden.logical_not()?),
        (None, bias) => bias.cloned(),
    };
    let keys = key.size(-2)?;
    let lengths = (causal && keys != query.size(-2)?)
        .then(|| Tensor::full([], keys as u64, DType::I32, query.device()))
        .transpose()?;

    let ours = AttentionOptions::new().causal(causal);
    let ours = mask.iter().fold(ours, AttentionOptions::mask);
    let ours = lengths.iter().fold(ours, AttentionOptions::lengths);
    let ours = scale.into_iter().fold(ours, AttentionOptions::scale);
    query.attention(key, value, &ours)
}
