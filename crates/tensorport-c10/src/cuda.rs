//! A device that is known to be CUDA.

use crate::{Device, DeviceIndex, DeviceType, Error};
use std::str::FromStr;

/// A [`Device`] whose type is `cuda`, with the same layout.
///
/// ```
/// use tensorport_c10::{CudaDevice, Device};
///
/// assert_eq!("cuda:2".parse::<CudaDevice>()?.index().get(), Some(2));
/// assert!(CudaDevice::try_from(Device::CPU).is_err());
/// # Ok::<(), tensorport_c10::Error>(())
/// ```
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    derive_more::Into,
    derive_more::Display,
)]
#[repr(transparent)]
pub struct CudaDevice(Device);

impl CudaDevice {
    /// The CUDA device with this index.
    pub const fn new(index: DeviceIndex) -> Self {
        Self(Device::cuda(index))
    }

    /// Which GPU.
    pub const fn index(self) -> DeviceIndex {
        self.0.index()
    }
}

impl TryFrom<Device> for CudaDevice {
    type Error = Error;

    fn try_from(device: Device) -> Result<Self, Error> {
        match device.device_type() {
            DeviceType::CUDA => Ok(Self(device)),
            other => Err(Error::Type {
                found: other.to_string(),
                expected: "cuda".into(),
            }),
        }
    }
}

impl FromStr for CudaDevice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse::<Device>()?.try_into()
    }
}
