//! A weight that may be quantised.

use tensorport_runtime::{QuantizedTensor, Tensor};

/// A weight as its file stores it.
#[derive(Clone, Debug, derive_more::From)]
pub enum Matrix {
    /// Floats, in the network's dtype or a narrower one.
    Dense(Tensor),
    /// Blocks, which stay quantised in memory.
    Quantized(QuantizedTensor),
}
