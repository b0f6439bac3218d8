//! The first stage: from a function of tensors to a [`Graph`](crate::Graph) of logical ops.

mod builder;
pub mod guard;
mod module;
mod tracer;
mod view;

pub use builder::GraphBuilder;
pub use module::Module;
pub(crate) use tracer::Tracer;
