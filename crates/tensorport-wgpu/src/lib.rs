//! The Vulkan, DX12, Metal and WebGPU plugin of tensorport.
//!
//! Linking this crate adds the devices `wgpu`, `webgpu`, `vulkan` and `wgpu-cpu` (the software
//! adapter). They run the kernels of `tensorport-gpu` as WGSL. With the feature `wgpu-30`, the
//! module `wgpu_30` shares a device and its buffers with an application.
//!
//! ```
//! use tensorport_wgpu as _;
//! use tensorport_runtime::{Device, Error, Tensor};
//!
//! match Device::open("wgpu") {
//!     Ok(device) => {
//!         let x = Tensor::from_slice(&[1f32, 2.], [2], &device)?;
//!         assert_eq!(x.add(1.0)?.to_vec::<f32>()?, [2., 3.]);
//!     }
//!     // The error says what the machine lacks.
//!     Err(error) => assert!(matches!(error, Error::Unavailable { .. }), "{error}"),
//! }
//! # Ok::<(), Error>(())
//! ```
//!
//! # Options
//!
//! An option overrides its environment variable.
//!
//! | Key | Variable | Meaning |
//! |---|---|---|
//! | `limits` | `TENSORPORT_WGPU_LIMITS` | `adapter`, the default, or `webgpu`: WebGPU's default limits and no optional feature |
//! | `max-binding-bytes` | `TENSORPORT_WGPU_MAX_BINDING_BYTES` | The most bytes in one binding, if fewer than the device allows |
//! | `max-work` | `TENSORPORT_WGPU_MAX_WORK` | About the most multiply-adds in one submission. The default keeps clear of the watchdog. |
//! | `breadcrumbs` | `TENSORPORT_WGPU_BREADCRUMBS` | Whether reads and syncs check that all work ran. The default is `true` on Metal alone. |
//! | `spin` | `TENSORPORT_WGPU_SPIN` | Whether a blocking read polls for up to 2 ms before it sleeps. The default is `true` on a discrete GPU alone. |

mod adapters;
mod batch;
mod breadcrumbs;
#[cfg(feature = "wgpu-30")]
mod custom;
mod driver;
mod encoder;
mod health;
mod limits;
mod memory;
mod pipeline;
mod platform;
mod plugin;
mod queue;
mod read;
mod verdicts;
#[cfg(feature = "wgpu-30")]
pub mod wgpu_30;

pub use plugin::WgpuPlugin;

tensorport_core::register_plugin!(WgpuPlugin::named("wgpu"));
