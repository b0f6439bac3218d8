//! The activation functions that configs name.

use crate::Result;
use crate::files::Config;
use tensorport_runtime::{self as runtime, Tensor};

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
    pub(super) fn epilogue(self) -> Option<runtime::Activation> {
        match self {
            Self::Gelu => Some(runtime::Activation::Gelu),
            Self::GeluTanh => Some(runtime::Activation::GeluTanh),
            Self::Relu => Some(runtime::Activation::Relu),
            Self::Silu => Some(runtime::Activation::Silu),
            _ => None,
        }
    }
}
