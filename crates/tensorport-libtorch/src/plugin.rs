//! Names and devices.

use crate::backend::{LibtorchBackend, NAME};
use crate::support::has_f64;
use std::sync::Arc;
use tch::{Cuda, Device};
use tensorport_core::{
    Backend, DType, DeviceClass, DeviceInfo, DeviceOptions, Error, Plugin, Result, register_plugin,
};

struct LibtorchPlugin;

register_plugin!(LibtorchPlugin);

/// The CUDA devices come first, so that they keep their numbers.
fn devices() -> impl Iterator<Item = Device> {
    let cards = (0..usize::try_from(Cuda::device_count()).unwrap_or(0)).map(Device::Cuda);
    cards
        .chain(tch::utils::has_mps().then_some(Device::Mps))
        .chain([Device::Cpu])
}

fn describe(device: Device) -> DeviceInfo {
    use DType::*;
    let mut info = match device {
        Device::Cuda(index) => {
            DeviceInfo::new(format!("LibTorch's cuda:{index}"), DeviceClass::DiscreteGpu)
        }
        Device::Mps => DeviceInfo::new("LibTorch's MPS kernels", DeviceClass::IntegratedGpu),
        _ => DeviceInfo::new("LibTorch's CPU kernels", DeviceClass::Cpu),
    };
    info.synchronous = device == Device::Cpu;
    info.emulated_dtypes = vec![U16, U32, U64, F16, BF16];
    info.host_dtypes.extend((!has_f64(device)).then_some(F64));
    info
}

impl Plugin for LibtorchPlugin {
    fn name(&self) -> &'static str {
        NAME
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["libtorch-cpu", "libtorch-cuda", "libtorch-mps"]
    }

    fn alias_covers(&self, alias: &str, device: &DeviceInfo) -> bool {
        device.class
            == match alias {
                "libtorch-cuda" => DeviceClass::DiscreteGpu,
                "libtorch-mps" => DeviceClass::IntegratedGpu,
                _ => DeviceClass::Cpu,
            }
    }

    /// Below tensorport's own plugins, but for the reference.
    fn rank(&self) -> i32 {
        -40
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        Ok(devices().map(describe).collect())
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&[])?;
        let missing = || Error::unavailable(NAME, format!("it has no device {index}"));
        Ok(Arc::new(LibtorchBackend(
            devices().nth(index).ok_or_else(missing)?,
        )))
    }
}
