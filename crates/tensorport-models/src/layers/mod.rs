//! The layers that networks share.

mod activation;
mod linear;

pub use activation::Activation;
pub use linear::Linear;

use crate::{Result, Weights};
use tensorport_runtime::{self as runtime, Tensor};

/// Layer normalisation over the last axis, with a weight and a bias.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    epsilon: f64,
}

impl LayerNorm {
    /// Loads `NAME.weight` and `NAME.bias`, or `gamma` and `beta`, as the first BERTs call them.
    pub fn load(weights: &Weights<'_>, name: &str, width: usize, epsilon: f64) -> Result<Self> {
        let get = |part, old_part| {
            let [name, old] = [part, old_part].map(|part| format!("{name}.{part}"));
            let is_old = !weights.contains(&name) && weights.contains(&old);
            weights.get(if is_old { &old } else { &name }, &[width])
        };
        Ok(Self {
            weight: get("weight", "gamma")?,
            bias: get("bias", "beta")?,
            epsilon,
        })
    }

    /// `x`, normalised.
    pub fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        x.layer_norm(Some(&self.weight), Some(&self.bias), self.epsilon)
    }
}

/// `[batch, tokens, heads × size]` as a view of `[batch, heads, tokens, size]`.
pub fn split_heads(x: &Tensor, size: usize) -> runtime::Result<Tensor> {
    let heads = x.size(2)?.checked_div(size).unwrap_or(0);
    x.reshape_symbolic(&[x.dim(0)?, x.dim(1)?, heads.into(), size.into()])?
        .transpose(1, 2)
}

/// The inverse of [`split_heads`].
pub fn merge_heads(x: &Tensor) -> runtime::Result<Tensor> {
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
    values
        .iter()
        .all(|value| value.is_finite())
        .then_some(values)
        .ok_or(crate::Error::NotFinite)
}
