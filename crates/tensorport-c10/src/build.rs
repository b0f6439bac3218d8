//! Whose GPUs PyTorch means by `cuda`.

use crate::{Device, DeviceType, Error};
use tensorport_core::DeviceName;

/// The GPUs that a PyTorch was built for. One for ROCm calls AMD's GPUs `cuda`, so a [`Device`]
/// alone does not say which of tensorport's plugins has the GPU.
///
/// ```
/// use tensorport_c10::TorchBuild;
///
/// let name = TorchBuild::Rocm.name_of("cuda:1".parse()?)?;
/// assert_eq!(name.to_string(), "rocm:1");
/// assert_eq!(TorchBuild::Rocm.device_of(&name)?.to_string(), "cuda:1");
/// # Ok::<(), tensorport_c10::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TorchBuild {
    /// Any build but ROCm's. It converts as `TryFrom` does.
    Standard,
    /// A build in which `torch.version.hip` is set, and C++ has `USE_ROCM`.
    Rocm,
}

impl TorchBuild {
    /// tensorport's name for one of this build's devices.
    pub fn name_of(self, device: Device) -> Result<DeviceName, Error> {
        match (self, device.device_type()) {
            (Self::Rocm, DeviceType::CUDA) => {
                Device::new(DeviceType::HIP, device.index())?.try_into()
            }
            _ => device.try_into(),
        }
    }

    /// This build's device for one of tensorport's names. A build for ROCm has none for `cuda`.
    pub fn device_of(self, name: &DeviceName) -> Result<Device, Error> {
        let device = Device::try_from(name)?;
        match (self, device.device_type()) {
            (Self::Rocm, DeviceType::HIP) => Ok(Device::cuda(device.index())),
            (Self::Rocm, DeviceType::CUDA) => Err(Error::Type {
                found: name.backend().into(),
                expected: "rocm, since this PyTorch is built for ROCm".into(),
            }),
            _ => Ok(device),
        }
    }
}
