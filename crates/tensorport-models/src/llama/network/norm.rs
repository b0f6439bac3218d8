//! The norms around a layer's blocks.

use crate::Result;
use crate::llama::part::Part;
use crate::llama::store::Store;
use tensorport_runtime::{self as runtime, Tensor};

pub(super) enum Norm {
    /// The family has none here.
    Absent,
    Rms {
        gain: Tensor,
        epsilon: f64,
    },
    Layer {
        gain: Tensor,
        bias: Tensor,
        epsilon: f64,
    },
}

impl Norm {
    pub(super) fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        match self {
            Self::Absent => Ok(x.clone()),
            Self::Rms { gain, epsilon } => x.rms_norm(Some(gain), *epsilon),
            Self::Layer {
                gain,
                bias,
                epsilon,
            } => x.layer_norm(Some(gain), Some(bias), *epsilon),
        }
    }

    pub(super) fn load(store: Store<'_>, part: Part) -> Result<Self> {
        if !store.parts().contains(&part) {
            return Ok(Self::Absent);
        }
        let (dtype, epsilon) = (store.weights.dtype(), store.config.epsilon);
        let gain = store.gain(part, dtype)?;
        Ok(match store.bias(part, dtype)? {
            Some(bias) => Self::Layer {
                gain,
                bias,
                epsilon,
            },
            None => Self::Rms { gain, epsilon },
        })
    }
}
