//! One wgpu device for both tensors and an application.

use crate::{adapters, driver::WgpuDriver, health::Health, limits};
use std::{any::Any, sync::Arc};
use tensorport_core::{Backend, DeviceName, Error, Result};
use tensorport_gpu::GpuBackend;
use tensorport_runtime::Device;

const NAME: &str = "wgpu-shared";

/// The features and limits with which tensors are fastest and largest on `adapter`. Add the
/// application's own before requesting the device.
///
/// It asks for all of the adapter's limits and, outside a browser, for `SUBGROUP` and `IMMEDIATES`
/// where the adapter has them. A later release may ask for more of what the adapter has. None of
/// that is required: `wgpu::Limits::default()` and no feature will do.
pub fn device_descriptor(adapter: &wgpu::Adapter) -> wgpu::DeviceDescriptor<'static> {
    limits::Settings::default().request(adapter)
}

/// A tensor device, named `wgpu-shared`, on the application's device and its queue.
///
/// Each call gives a new device, whose tensors do not mix with another's. So call it once, and
/// clone the result.
///
/// The application's error handler and lost-device callback stay as they are. Errors in tensor
/// work come back from the tensor calls, and never reach that handler.
pub fn share_device(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
    if let Some(shortfall) = limits::shortfall(&device.limits()) {
        return Err(Error::unavailable(NAME, shortfall));
    }
    let health = Health::new(NAME.into(), device.clone());
    let identity = adapters::identity(&[device.adapter_info()], 0);
    let driver = WgpuDriver::new(health, queue.clone(), limits::Settings::shared(), identity)?;
    let info = driver.describe();
    let backend = Arc::new(GpuBackend::new(Arc::new(driver)));
    Ok(Device::from_backend(
        DeviceName::new(NAME, None)?,
        info,
        backend,
    ))
}

/// The wgpu device and queue under a tensor device.
///
/// On a device that tensorport opened, an error that no scope catches makes the device lost.
pub fn device_and_queue(device: &Device) -> Result<(wgpu::Device, wgpu::Queue)> {
    let queue = &driver("device_and_queue", device)?.queue;
    Ok((queue.health.device.clone(), queue.raw.clone()))
}

/// Submits the ops so far without waiting, so that they run before whatever the application
/// submits or writes next. Exporting, reading and syncing do this too.
pub fn flush(device: &Device) -> Result<()> {
    driver("flush", device)?.queue.submit().map(drop)
}

pub(super) fn driver<'a>(op: &'static str, device: &'a Device) -> Result<&'a WgpuDriver> {
    let foreign = || Error::invalid_argument(op, format!("{device} is not a wgpu device"));
    driver_of(&**device.backend()).ok_or_else(foreign)
}

pub(super) fn driver_of(backend: &dyn Backend) -> Option<&WgpuDriver> {
    (backend as &dyn Any).downcast_ref::<GpuBackend>()?.driver()
}
