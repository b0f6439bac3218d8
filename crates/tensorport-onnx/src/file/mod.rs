//! Reading a model's file into a checked form, with no device and no knowledge of any op.
//!
//! The command line and the tests use this module, but it is no part of the crate's API.

// In layers: each module imports only from those above it.
pub mod proto;
mod types;

mod initializer;

mod graph;
mod source;

mod external;
mod order;
mod scope;

mod tensors;

mod resolve;
mod stored;

mod document;

pub use document::{Document, NEWEST_OPSET};
pub use external::external_files;
pub use graph::{Attribute, Graph, Node, Port, ValueId};
pub use initializer::Initializer;
pub use stored::Stored;
pub use types::{ElementType, Size, Type};
