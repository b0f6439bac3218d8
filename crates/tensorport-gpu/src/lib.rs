//! The GPU kernels of tensorport, and one backend over a small driver trait.
//!
//! Each kernel is written once, in CubeCL, and compiled to CUDA C++, HIP or WGSL when it is first
//! needed. The feature `cpp` builds the compiler for CUDA and HIP, and `wgsl` the one for WGSL.
//!
//! A plugin implements [`Driver`] for its API, and opens a device as a [`GpuBackend`] over it.
//! [`Capabilities`] decide which kernels the driver is given, and a [`DryRun`] shows them with no
//! device:
//!
//! ```
//! use tensorport_core::{DType, DeviceClass, DeviceInfo, Layout, Op, Operand, Request};
//! use tensorport_gpu::{Capabilities, DryRun, Language};
//!
//! let mut capabilities = Capabilities::new(Language::Wgsl);
//! capabilities.max_bindings = 16;
//!
//! // What the plugin's `probe` says of the device.
//! let mut info = DeviceInfo::new("My GPU", DeviceClass::DiscreteGpu);
//! capabilities.describe(&mut info);
//! assert_eq!(info.host_dtypes, [DType::F64]);
//!
//! // What its driver's `load` gets.
//! let operand = Operand::new(DType::F32, Layout::dense(&[4, 8])?);
//! let copy = Request::new(Op::Copy, vec![operand.clone()], vec![operand]);
//! assert!(DryRun::new(capabilities).sources(&copy)?[0].text.contains("@compute"));
//! # Ok::<(), tensorport_core::Error>(())
//! ```
//!
//! How a kernel is called is stable, as [`Source`] describes it. Which kernels an op takes, and
//! their names and text, may change in any release. The repository's `docs/kernels.md` says how to
//! write one.

#![allow(
    clippy::manual_is_multiple_of,
    clippy::needless_range_loop,
    reason = "inside a shader there are no iterators, and few of the integers' methods"
)]

mod backend;
mod compile;
mod composite;
mod driver;
mod dry_run;
mod operand;
mod plan;
mod primitive;
mod rows;
mod shader;

pub use backend::GpuBackend;
pub use driver::{Binding, Capabilities, Command, Dispatch, Driver, Language, Pipeline, Source};
pub use dry_run::DryRun;
