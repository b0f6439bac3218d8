//! The activation functions that configs name.

use crate::Result;
use crate::files::Config;
use tensorport_runtime::{self as runtime, Tensor};

/// The functions that a config's `hidden_act` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each is PyTorch's or transformers' function of that name"
)]
pub enum Activation {
    #[strum(serialize = "gelu", serialize = "gelu_python")]
    Gelu,
    #[strum(
        serialize = "gelu_new",
        serialize = "gelu_fast",
        serialize = "gelu_accurate"
    )]
    #[strum(serialize = "gelu_pytorch_tanh", serialize = "gelu_python_tanh")]
    GeluTanh,
    QuickGelu,
    Relu,
    #[strum(serialize = "relu2")]
    ReluSquared,
    Relu6,
    LeakyRelu,
    #[strum(serialize = "silu", serialize = "swish")]
    Silu,
    Mish,
    Hardswish,
    Sigmoid,
    Tanh,
    #[strum(serialize = "linear")]
    Identity,
}

impl Activation {
    /// The one that `key` names, as transformers spells them.
    pub fn read(json: &Config, key: &str, default: Self) -> Result<Self> {
        let unknown = |_| json.unsupported(key, "a usual activation, such as gelu or silu");
        let name = json.get::<String>(key)?;
        name.map_or(Ok(default), |name| name.parse().map_err(unknown))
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
