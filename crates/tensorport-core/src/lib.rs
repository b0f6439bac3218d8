//! The vocabulary that tensorport's runtime and its plugins share.
//!
//! A backend needs this crate alone. It implements the three traits of the contract ([`Plugin`],
//! [`Backend`] and [`Kernel`]), runs the six primitives of [`Op`], and names itself with
//! [`register_plugin!`]. One that compiles whole graphs has a [`GraphCompiler`] too.

mod broadcast;
mod buffer;
mod device;
mod dim;
mod dtype;
mod element;
mod error;
mod exchange;
mod fact;
pub mod graph;
mod instruction;
mod launch;
mod layout;
pub mod op;
mod plugin;
pub mod quant;
mod region;
mod registry;
mod scalar;
mod subgraph;

pub use broadcast::broadcast_shapes;
pub use buffer::{Buffer, HostBytes};
pub use device::{
    DTypeSupport, DeviceClass, DeviceFact, DeviceInfo, DeviceName, DeviceOptions, Origin,
};
pub use dim::{Bindings, Dim, Dims, Polynomial, SymInt};
pub use dtype::DType;
pub use element::{Element, as_bytes};
pub use error::{Error, Result, abridge};
pub use exchange::{Interop, MemorySpace, Owner, Stream};
pub use fact::{Content, TensorFact};
pub use half::{bf16, f16};
pub use launch::{Launch, Operand, Request};
pub use layout::{Layout, MAX_RANK, Positions, element_count, merge_axes};
pub use op::Op;
pub use plugin::{
    Backend, BoxFuture, Claim, GraphCompiler, Kernel, Offer, PeerCopy, Plugin, Replay,
    shared_scratch,
};
pub use quant::BlockFormat;
pub use region::Region;
pub use registry::{linked_plugins, plugins, register};
pub use scalar::Scalar;

#[doc(hidden)]
pub mod __private {
    pub use crate::registry::{Loader, Registration};
    pub use inventory;
}
