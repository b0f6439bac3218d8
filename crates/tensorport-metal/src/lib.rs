//! The Apple GPU plugin of tensorport.
//!
//! Linking this crate adds the device `metal`, also called `mps`, which is the first choice on a
//! Mac. It is the driver of [`tensorport_wgpu`] on Metal's adapters, and takes the same options.
//!
//! ```
//! use tensorport_metal as _;
//! use tensorport_runtime::{Device, Error, Tensor};
//!
//! match Device::open("metal") {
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
//! This plugin has not run on Apple's hardware.

use std::sync::Arc;
use tensorport_core::{Backend, BoxFuture, DeviceInfo, DeviceOptions, Error, Plugin, Result};
use tensorport_wgpu::WgpuPlugin;

const NAME: &str = "metal";

struct MetalPlugin;

tensorport_core::register_plugin!(MetalPlugin);

/// On Apple's systems, the wgpu plugin lists Metal's adapters and no others.
fn adapters() -> Result<&'static WgpuPlugin> {
    static ADAPTERS: WgpuPlugin = WgpuPlugin::named(NAME);
    if cfg!(target_vendor = "apple") {
        return Ok(&ADAPTERS);
    }
    Err(Error::unavailable(
        NAME,
        "Metal exists only on macOS and Apple's other systems",
    ))
}

impl Plugin for MetalPlugin {
    fn name(&self) -> &'static str {
        NAME
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["mps"]
    }

    fn rank(&self) -> i32 {
        80
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        adapters()?.probe()
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        adapters()?.open(index, options)
    }

    fn probe_async(&self) -> BoxFuture<'_, Result<Vec<DeviceInfo>>> {
        Box::pin(async { adapters()?.probe_async().await })
    }

    fn open_async<'a>(
        &'a self,
        index: usize,
        options: &'a DeviceOptions,
    ) -> BoxFuture<'a, Result<Arc<dyn Backend>>> {
        Box::pin(async move { adapters()?.open_async(index, options).await })
    }
}
