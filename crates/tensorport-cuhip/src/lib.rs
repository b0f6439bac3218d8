//! The one driver behind tensorport's CUDA and ROCm plugins.
//!
//! HIP's calls mirror CUDA's, so one table of functions serves both, and AMD's GPUs run the code
//! that NVIDIA's have tested. Every library is found and loaded while the program runs.
//!
//! **This crate has no public API.** Its items are hidden, serve those two plugins alone, and may
//! change in any release. Depend on `tensorport-cuda` or `tensorport-rocm`, since this crate adds
//! no device by itself:
//!
//! ```
//! use tensorport_cuhip as _;
//!
//! let plugins = tensorport_core::plugins();
//! assert!(plugins.iter().all(|plugin| !["cuda", "rocm"].contains(&plugin.name())));
//! ```

mod api;
mod cache;
mod compiler;
mod driver;
mod folders;
mod gpu;
mod graph;
mod library;
mod own_kernels;
mod pdl;
mod queue;
mod target;
mod vendor;

#[doc(hidden)]
pub use {
    api::Handle,
    compiler::Compiler,
    driver::open,
    gpu::Gpu,
    library::{Library, Search, text},
    own_kernels::OwnKernels,
    queue::{Memory, Queue},
    target::Target,
    vendor::Vendor,
};
