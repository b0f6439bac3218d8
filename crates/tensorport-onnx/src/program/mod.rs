//! A loaded graph, and the interpreter that runs it.
//!
//! Nodes are traced in segments, each as long as it can be. A node that needs a traced value on the
//! host is a graph break: it runs eagerly from then on, between two segments.

mod block;

mod batch_norm;

mod build;
mod control;
mod run;

pub(crate) use block::{Block, CustomOp, CustomOps, Mode, Observer};
pub(crate) use build::{Initializers, build};
