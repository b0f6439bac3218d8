//! Devices, tensors and `compile`, over whichever plugins the program links.
//!
//! Most programs depend on the `tensorport` facade, which re-exports this crate and links the
//! plugins. A library that should work with any plugin depends on this crate alone.

mod args;
mod compile;
mod decompose;
mod device;
mod dispatch;
mod formula;
mod ops;
pub mod safetensors;
mod tensor;

pub use args::{Axes, Axis, NewShape, PerAxis, TensorOrScalar};
pub use compile::{Compiled, KernelTime, Pass, Plan, Profile, compile, untraced};
pub use device::{Counters, Device, DeviceList, FoundDevice, MemoryStats, UnavailablePlugin};
pub use ops::{
    AttentionOptions, ConvOptions, CustomOffer, CustomOp, Generator, Interpolation, PadMode,
    PoolOptions,
};
pub use tensor::{ExportedBuffer, Tensor};
pub use tensorport_core::op::{Activation, ReduceOp};
pub use tensorport_core::{
    Bindings, Content, DType, DTypeSupport, DeviceClass, DeviceFact, DeviceInfo, DeviceName,
    DeviceOptions, Dim, Element, Error, Layout, Origin, Result, Scalar, TensorFact, bf16, f16,
};

/// What a backend, or a custom op's kernel, is written against.
pub use tensorport_core as plugin;
