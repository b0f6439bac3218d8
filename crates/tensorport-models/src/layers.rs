//! The layers that the networks share.

use crate::{Result, Weights};
use tensorport_runtime::{self as runtime, Activation, Tensor};

#[derive(Clone, Debug)]
pub(crate) struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    pub(crate) fn load(
        weights: &Weights<'_>,
        name: &str,
        [inputs, outputs]: [usize; 2],
        has_bias: bool,
    ) -> Result<Self> {
        let weight = weights.get(&format!("{name}.weight"), &[outputs, inputs])?;
        let bias = has_bias.then(|| weights.get(&format!("{name}.bias"), &[outputs]));
        Ok(Self { weight, bias: bias.transpose()? })
    }

    /// Layers with one input as one layer, whose outputs are theirs side by side. One wide product
    /// is faster than several narrow ones.
    pub(crate) fn joined(parts: &[Self]) -> Result<Self> {
        let weights: Vec<_> = parts.iter().map(|part| &part.weight).collect();
        let biases: Option<Vec<_>> = parts.iter().map(|part| part.bias.as_ref()).collect();
        let bias = biases.map(|biases| Tensor::cat(&biases, 0)).transpose()?;
        Ok(Self { weight: Tensor::cat(&weights, 0)?, bias })
    }

    pub(crate) fn activated(&self, x: &Tensor, activation: Activation) -> runtime::Result<Tensor> {
        x.linear_activated(&self.weight, self.bias.as_ref(), activation)
    }

    pub(crate) fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

/// `[batch, tokens, heads × size]` as a view of `[batch, heads, tokens, size]`.
pub(crate) fn split_heads(x: &Tensor, size: usize) -> runtime::Result<Tensor> {
    x.reshape([x.size(0)?, x.size(1)?, x.size(2)? / size, size])?.transpose(1, 2)
}

/// The inverse of [`split_heads`].
pub(crate) fn merge_heads(x: &Tensor) -> runtime::Result<Tensor> {
    x.transpose(1, 2)?.flatten(2, 3)
}

/// The results of a compiled function that is known to have `N`, or its inputs.
pub(crate) fn exactly<const N: usize>(tensors: Vec<Tensor>) -> runtime::Result<[Tensor; N]> {
    tensors.try_into().map_err(|tensors: Vec<_>| {
        runtime::Error::invalid_argument(
            "model",
            format!("expected {N} tensors, not {}", tensors.len()),
        )
    })
}

/// A model's f32 results, which are no answer if one is NaN or infinite.
pub(crate) fn read_finite(results: &Tensor) -> Result<Vec<f32>> {
    let values: Vec<f32> = results.to_vec()?;
    values.iter().all(|value| value.is_finite()).then_some(values).ok_or(crate::Error::NotFinite)
}
