//! The plugin: its names, and how it lists and opens adapters.

use crate::adapters::{self, Gpu};
use crate::{driver::WgpuDriver, health::Health, limits::Settings, platform};
use std::sync::Arc;
use tensorport_core::{
    Backend, BoxFuture, DeviceClass, DeviceInfo, DeviceOptions, Error, Plugin, Result,
};
use tensorport_gpu::GpuBackend;

/// Every adapter that wgpu finds. Linking this crate registers it as `wgpu`.
///
/// A plugin that gives some of them a name and a rank of their own, as `tensorport-metal` does,
/// forwards to a [named](Self::named) one. It needs aliases of its own, since these are taken.
///
/// ```
/// use tensorport_core::Plugin;
/// use tensorport_wgpu::WgpuPlugin;
///
/// static ADAPTERS: WgpuPlugin = WgpuPlugin::named("console");
/// assert_eq!(ADAPTERS.name(), "console");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WgpuPlugin {
    name: &'static str,
}

impl WgpuPlugin {
    /// The same adapters under another name, for a plugin that wraps this one.
    pub const fn named(name: &'static str) -> Self {
        Self { name }
    }

    async fn list(self) -> Result<Vec<DeviceInfo>> {
        let settings = Settings::new(&DeviceOptions::new())?;
        let describe = |Gpu { adapter, identity }| {
            let (info, request) = (adapter.get_info(), settings.request(&adapter));
            adapters::describe(
                &info,
                identity,
                request.required_features,
                &request.required_limits,
            )
        };
        Ok(adapters::find(self.name)
            .await?
            .into_iter()
            .map(describe)
            .collect())
    }

    async fn connect(self, index: usize, options: DeviceOptions) -> Result<Arc<dyn Backend>> {
        let settings = Settings::new(&options)?;
        let name = format!("{}:{index}", self.name);
        let gpus = adapters::find(self.name).await?;
        let absent = || Error::unavailable(&name, format!("there are {} adapters", gpus.len()));
        let Gpu { adapter, identity } = gpus.get(index).ok_or_else(absent)?;
        let request = adapter.request_device(&settings.request(adapter));
        let (device, queue) = request
            .await
            .map_err(|error| Error::unavailable(&name, error))?;
        let health = Health::new(name, device);
        health.take_over_handlers();
        let driver = WgpuDriver::new(health, queue, settings, identity.clone())?;
        Ok(Arc::new(GpuBackend::new(Arc::new(driver))))
    }
}

impl Plugin for WgpuPlugin {
    fn name(&self) -> &'static str {
        self.name
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["vulkan", "webgpu", "wgpu-cpu"]
    }

    fn alias_covers(&self, alias: &str, device: &DeviceInfo) -> bool {
        match alias {
            "vulkan" => adapters::is_vulkan(device),
            "wgpu-cpu" => device.class == DeviceClass::SoftwareGpu,
            _ => true,
        }
    }

    fn rank(&self) -> i32 {
        10
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        platform::block_on(self.name, "`Device::open_async`", self.list())
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        platform::block_on(
            self.name,
            "`Device::open_async`",
            self.connect(index, options.clone()),
        )
    }

    fn probe_async(&self) -> BoxFuture<'_, Result<Vec<DeviceInfo>>> {
        platform::unblock(self.name, Box::pin(self.list()))
    }

    fn open_async<'a>(
        &'a self,
        index: usize,
        options: &'a DeviceOptions,
    ) -> BoxFuture<'a, Result<Arc<dyn Backend>>> {
        platform::unblock(self.name, Box::pin(self.connect(index, options.clone())))
    }
}
