//! A weight that may be quantised.

use tensorport_runtime::{QuantizedTensor, Tensor};

/// A weight as its file stores it.
#[derive(Clone, Debug)]
pub enum Matrix {
    /// Floats, in the network's dtype or a narrower one.
    Dense(Tensor),
    /// Blocks, which stay quantised in memory.
    Quantized(QuantizedTensor),
}

impl From<Tensor> for Matrix {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl From<QuantizedTensor> for Matrix {
    fn from(blocks: QuantizedTensor) -> Self {
        Self::Quantized(blocks)
    }
}
