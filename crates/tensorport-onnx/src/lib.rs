//! Runs ONNX models on any device.

// In layers: each module imports only from those above it.
mod error;

#[doc(hidden)]
pub mod file;

mod qdq;
mod value;

mod node;

mod op;

mod ops;
mod segment;

mod program;

mod model;

#[doc(hidden)]
pub mod cases;

pub use error::{Error, Result, UnsupportedOp};
pub use model::{Model, Options, OutputKey, Outputs, Port};
pub use node::{FromAttribute, Node};
pub use ops::supported_ops;
pub use value::Value;
