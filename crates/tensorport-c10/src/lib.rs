//! PyTorch's device, laid out as C++'s `c10::Device`, and its conversions to tensorport's names.
//!
//! ```
//! use tensorport_c10::{Device, DeviceType};
//! use tensorport_core::DeviceName;
//!
//! let device: Device = "hip:1".parse()?;
//! assert_eq!(device.device_type(), DeviceType::HIP);
//! assert_eq!(DeviceName::try_from(device)?.to_string(), "rocm:1");
//! # Ok::<(), tensorport_c10::Error>(())
//! ```
//!
//! A PyTorch that is built for ROCm calls its devices `cuda`. [`TorchBuild`] converts those.
//!
//! Two features are off by default:
//!
//! - `cxx` makes [`Device`], [`DeviceType`] and [`DeviceIndex`] trivial extern types for the C++
//!   types of those names in the namespace `c10`.
//! - `pyo3` converts them to and from Python's `torch.device`, `str`, and `int` or `None`,
//!   through PyO3 0.30.

mod build;
#[cfg(feature = "cxx")]
mod cpp;
mod cuda;
mod device;
mod device_type;
mod error;
mod index;
mod names;
#[cfg(feature = "pyo3")]
mod python;

pub use build::TorchBuild;
pub use cuda::CudaDevice;
pub use device::Device;
pub use device_type::DeviceType;
pub use error::Error;
pub use index::DeviceIndex;

/// Gives a type serde through its `Display` and its `FromStr`.
macro_rules! serde_as_text {
    ($Type:ty) => {
        impl serde::Serialize for $Type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $Type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}

serde_as_text!(CudaDevice);
serde_as_text!(Device);
serde_as_text!(DeviceType);
