//! Devices, tensors and `compile`, over whichever plugins the program links.
//!
//! Most programs depend on the `tensorport` facade, which re-exports this crate and links the
//! plugins. A library that should work with any plugin depends on this crate alone.

// In layers: each module imports only from those above it.
mod device;
mod size;

mod tensor;

mod args;
mod call_site;
mod custom;
mod formula;
mod linear_op;
mod pass;

mod trace;

mod rewrite;

mod partition;

mod lower;

mod plan;

mod compile;
mod op_error;
mod open;
mod ops;

mod decompose;
pub mod dlpack;
pub mod file;

pub mod safetensors;

pub use args::{Axes, Axis, NewShape, PerAxis, TensorOrScalar};
pub use compile::{Compiled, compile};
pub use custom::{CustomOffer, CustomOp};
pub use device::{Counters, Device, Generator, MemoryStats};
pub use open::{DeviceList, FoundDevice, UnavailablePlugin};
pub use ops::{
    AttentionOptions, ConvOptions, Coordinates, Filter, GateFunction, GridMode, GridPadding,
    Interpolation, PadMode, PoolOptions, QuantizedTensor, RecurrentOptions, ResizeOptions,
    Rounding,
};
pub use pass::Pass;
pub use plan::{KernelTime, Plan, Profile};
pub use tensor::{ExportedBuffer, Tensor, untraced};
pub use tensorport_core::graph::{self, Graph};
pub use tensorport_core::op::{Activation, Attribute, Attributes, ReduceOp};
pub use tensorport_core::{
    Bindings, BlockFormat, Content, DType, DTypeSupport, DeviceClass, DeviceFact, DeviceInfo,
    DeviceName, DeviceOptions, Dim, Dims, Element, Error, Layout, Origin, Result, Scalar, SymInt,
    TensorFact, bf16, f16,
};
pub use trace::{GraphBuilder, Module, guard};

/// What a backend, or a custom op's kernel, is written against.
pub use tensorport_core as plugin;
