//! Runs ONNX models on any device.

// In layers: each module imports only from those above it.
mod error;

#[doc(hidden)]
pub mod file;

pub use error::{Error, Result, UnsupportedOp};
