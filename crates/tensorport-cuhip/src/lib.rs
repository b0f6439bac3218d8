//! The one driver behind tensorport's CUDA and ROCm plugins.
//!
//! HIP's calls mirror CUDA's, so one table of functions serves both, and AMD's GPUs run the code
//! that NVIDIA's have tested. Every library is found and loaded while the program runs.
//!
//! This crate adds no device by itself. To use a GPU, depend on `tensorport-cuda` or
//! `tensorport-rocm`. Depend on this one to write a plugin like them, with kernels of your own:
//!
//! | Item | Its job |
//! |---|---|
//! | [`Gpu`] | Finds and describes a [`Vendor`]'s GPUs. |
//! | [`Queue`], [`Memory`] | An open GPU's stream, and the memory in its buffers. |
//! | [`open`] | Makes a backend that runs the portable kernels on a queue. |
//! | [`OwnKernels`] | Offers kernels that are preferred to those, as the CUDA plugin does cuBLASLt's. |
//! | [`Search`], [`function_table!`] | Find a vendor's library, and its functions. |
//! | [`Compiler`] | NVRTC or hiprtc, which need no GPU. |
//!
//! ```
//! use std::sync::Arc;
//! use tensorport_core::{Backend, DeviceInfo, DeviceOptions, Plugin, Result};
//! use tensorport_cuhip::{Gpu, Queue, Vendor};
//!
//! struct Tuned;
//!
//! impl Plugin for Tuned {
//!     fn name(&self) -> &'static str {
//!         "tuned"
//!     }
//!     fn probe(&self) -> Result<Vec<DeviceInfo>> {
//!         Ok(Gpu::all(Vendor::Nvidia)?.iter().map(|gpu| gpu.info.clone()).collect())
//!     }
//!     fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
//!         options.allow_only(&[])?;
//!         let queue = Queue::new(Gpu::at(Vendor::Nvidia, index)?)?;
//!         Ok(tensorport_cuhip::open(queue, None)) // or Some(your own kernels)
//!     }
//! }
//!
//! tensorport_core::register(Tuned)?;
//! assert_eq!(tensorport_core::plugins().len(), 1);
//! # Ok::<(), tensorport_core::Error>(())
//! ```

mod api;
mod compiler;
mod copy_stream;
mod driver;
mod event;
mod gpu;
mod graph;
mod in_flight;
mod memory;
mod own_kernels;
mod pdl;
mod peer;
mod queue;
mod target;
mod vendor;

pub use api::Handle;
pub use compiler::Compiler;
pub use driver::open;
pub use gpu::Gpu;
pub use memory::Memory;
pub use own_kernels::OwnKernels;
pub use queue::Queue;
pub use target::Target;
pub use tensorport_vendor::{Library, Search, function_table, text};
pub use vendor::Vendor;
