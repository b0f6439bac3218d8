//! Sharing a device and its buffers with an application that uses wgpu 30.
//!
//! ```no_run
//! use tensorport_runtime::{DType, Device};
//! use tensorport_wgpu::wgpu_30::{self, wgpu};
//!
//! # async fn frame(adapter: wgpu::Adapter, vertices: wgpu::Buffer, mut pass: wgpu::RenderPass<'_>)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! let (gpu, queue) = adapter.request_device(&wgpu_30::device_descriptor(&adapter)).await?;
//! let device = wgpu_30::share_device(&gpu, &queue)?;
//! Device::set_default(device.clone());
//!
//! let positions = wgpu_30::import(&vertices, [1000, 3], DType::F32, &device)?;
//! let scaled = wgpu_30::export(&positions.mul(2.0)?)?;
//! pass.set_vertex_buffer(0, scaled.slice());
//! # Ok(())
//! # }
//! ```

mod buffer;
mod device;
mod kernel;

pub use buffer::{Exported, export, import};
pub use device::{device_and_queue, device_descriptor, flush, share_device};
pub use kernel::WgslKernel;
/// The version of wgpu whose types this module takes and gives.
pub use wgpu;
