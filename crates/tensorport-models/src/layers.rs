//! The layers that networks share.

use crate::files::Config;
use crate::{Result, Weights};
use tensorport_runtime::{self as runtime, Tensor};

/// A fully connected layer.
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    /// A layer with a weight of `[outputs, inputs]`, and a bias of `[outputs]`.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight, bias }
    }

    /// Loads `NAME.weight` and, if it has one, `NAME.bias`.
    pub fn load(
        weights: &Weights<'_>,
        name: &str,
        [inputs, outputs]: [usize; 2],
        has_bias: bool,
    ) -> Result<Self> {
        let weight = weights.get(&format!("{name}.weight"), &[outputs, inputs])?;
        let bias = has_bias.then(|| weights.get(&format!("{name}.bias"), &[outputs]));
        Ok(Self {
            weight,
            bias: bias.transpose()?,
        })
    }

    /// Layers with one input as one layer, whose outputs are theirs side by side. One wide matmul
    /// is faster than several narrow ones.
    pub fn joined(parts: &[Self]) -> Result<Self> {
        let weights: Vec<_> = parts.iter().map(|part| &part.weight).collect();
        let biases: Option<Vec<_>> = parts.iter().map(|part| part.bias.as_ref()).collect();
        let bias = biases.map(|biases| Tensor::cat(&biases, 0)).transpose()?;
        Ok(Self {
            weight: Tensor::cat(&weights, 0)?,
            bias,
        })
    }

    /// The layer and then `activation`, in one kernel where the device has one.
    pub fn activated(&self, x: &Tensor, activation: Activation) -> runtime::Result<Tensor> {
        match activation.epilogue() {
            Some(epilogue) => x.linear_activated(&self.weight, self.bias.as_ref(), epilogue),
            None => activation.apply(&self.forward(x)?),
        }
    }

    /// The layer, over the last axis of `x`.
    pub fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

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

/// The functions that a config's `hidden_act` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each is PyTorch's or transformers' function of that name"
)]
pub enum Activation {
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
    /// The one that `key` names, as transformers spells them.
    pub fn read(json: &Config, key: &str, default: Self) -> Result<Self> {
        let Some(name) = json.get::<String>(key)? else {
            return Ok(default);
        };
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

    /// The function, at each element of `x`.
    pub fn apply(self, x: &Tensor) -> runtime::Result<Tensor> {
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
