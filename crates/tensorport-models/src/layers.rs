//! The layers that the networks share.

use crate::files::Config;
use crate::{Result, Weights};
use tensorport_runtime::{self as runtime, Tensor};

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
        match activation.epilogue() {
            Some(epilogue) => x.linear_activated(&self.weight, self.bias.as_ref(), epilogue),
            None => activation.apply(&self.forward(x)?),
        }
    }

    pub(crate) fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

/// The functions that a config's `hidden_act` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Gelu,
    GeluTanh,
    QuickGelu,
    Relu,
    ReluSquared,
    Relu6,
    LeakyRelu,
    Silu,
    Mish,
    Hardswish,
    Sigmoid,
    Tanh,
    Identity,
}

impl Activation {
    pub(crate) fn read(json: &Config, key: &str, default: Self) -> Result<Self> {
        let Some(name) = json.get::<String>(key)? else { return Ok(default) };
        Ok(match name.as_str() {
            "gelu" | "gelu_python" => Self::Gelu,
            "gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh"
            | "gelu_python_tanh" => Self::GeluTanh,
            "quick_gelu" => Self::QuickGelu,
            "relu" => Self::Relu,
            "relu2" => Self::ReluSquared,
            "relu6" => Self::Relu6,
            "leaky_relu" => Self::LeakyRelu,
            "silu" | "swish" => Self::Silu,
            "mish" => Self::Mish,
            "hardswish" => Self::Hardswish,
            "sigmoid" => Self::Sigmoid,
            "tanh" => Self::Tanh,
            "linear" => Self::Identity,
            _ => return Err(json.unsupported(key, "a usual activation, such as gelu or silu")),
        })
    }

    pub(crate) fn apply(self, x: &Tensor) -> runtime::Result<Tensor> {
        match self {
            Self::Gelu => x.gelu(),
            Self::GeluTanh => x.gelu_tanh(),
            Self::QuickGelu => x.mul(1.702)?.sigmoid()?.mul(x),
            Self::Relu => x.relu(),
            Self::ReluSquared => x.relu()?.square(),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::LeakyRelu => x.leaky_relu(0.01),
            Self::Silu => x.silu(),
            Self::Mish => x.mish(),
            Self::Hardswish => x.hardswish(),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            Self::Identity => Ok(x.clone()),
        }
    }

    /// The same function, if a matmul can apply it as it writes its result.
    fn epilogue(self) -> Option<runtime::Activation> {
        match self {
            Self::Gelu => Some(runtime::Activation::Gelu),
            Self::GeluTanh => Some(runtime::Activation::GeluTanh),
            Self::Relu => Some(runtime::Activation::Relu),
            Self::Silu => Some(runtime::Activation::Silu),
            _ => None,
        }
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
