//! The device type that Burn sees.

use crate::{Tensorport, types};
use burn_backend::{DeviceId, DeviceOps};
use tensorport_burn_ops::{misuse, numbering};
use tensorport_runtime::{self as runtime, DType, Error, Result};

/// Any device of any linked plugin, as Burn sees it. It converts from and to the runtime's device,
/// and `as_ref` lends that one, with its counters and memory.
///
/// Once Burn has used a device, it stays open until the process ends.
///
/// ```
/// use tensorport_burn::Device;
///
/// let device = Device::open("cpu")?;
/// assert_eq!(device, Device::from(tensorport::Device::open("cpu")?));
/// assert!("abacus".parse::<Device>().is_err());
/// # Ok::<(), tensorport::Error>(())
/// ```
#[derive(
    Clone,
    PartialEq,
    Eq,
    Hash,
    derive_more::From,
    derive_more::Into,
    derive_more::Display,
    derive_more::Debug,
)]
#[debug("{_0:?}")]
pub struct Device(pub(crate) runtime::Device);

impl Device {
    /// The device that the runtime's [`auto`](runtime::Device::auto) chooses.
    pub fn auto() -> Result<Self> {
        runtime::Device::auto().map(Self)
    }

    /// Opens the first of a list of names that can be opened, such as `"cuda:1,wgpu,cpu"`, as the
    /// runtime's [`open`](runtime::Device::open) does.
    pub fn open(names: impl AsRef<str>) -> Result<Self> {
        runtime::Device::open(names).map(Self)
    }

    /// Makes `dtype` that of the float tensors that Burn creates here, in place of f32. It holds for
    /// every handle to this device.
    ///
    /// Burn fixes a device's dtypes at this call, or when it first uses the device. After that,
    /// another choice is an error.
    ///
    /// ```
    /// use tensorport::DType;
    /// use tensorport_burn::{Device, Tensorport};
    ///
    /// let device = Device::open("cpu")?;
    /// device.set_float_dtype(DType::BF16)?;
    /// let x = burn_tensor::Tensor::<Tensorport, 1>::ones([2], &device);
    /// assert_eq!(x.dtype(), burn_tensor::DType::BF16);
    /// assert!(device.set_float_dtype(DType::F32).is_err());
    /// # Ok::<(), tensorport::Error>(())
    /// ```
    pub fn set_float_dtype(&self, dtype: DType) -> Result<()> {
        let op = "set_float_dtype";
        if !dtype.is_float() {
            return Err(Error::InvalidDType {
                op,
                dtype,
                expected: "a float",
            });
        }
        // Burn refuses a second choice even if it is the same, so only the outcome counts.
        let _ = burn_backend::set_default_float_dtype::<Tensorport>(self, types::burns(dtype)?);
        let fixed = types::ours(burn_backend::get_device_settings::<Tensorport>(self).float_dtype)?;
        if fixed != dtype {
            return Err(Error::invalid_argument(
                op,
                format!("Burn already uses {fixed} on {self}"),
            ));
        }
        Ok(())
    }
}

impl Default for Device {
    /// The device called `auto`.
    ///
    /// # Panics
    /// If it cannot be opened. [`Device::auto`] gives that as an error.
    fn default() -> Self {
        Self::auto().unwrap_or_else(|error| panic!("{error}"))
    }
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(names: &str) -> Result<Self> {
        Self::open(names)
    }
}

impl AsRef<runtime::Device> for Device {
    fn as_ref(&self) -> &runtime::Device {
        &self.0
    }
}

impl burn_backend::Device for Device {
    fn from_id(id: DeviceId) -> Self {
        assert!(id.type_id == 0, "no device has {id}");
        Self(numbering::device(id.index_id).unwrap_or_else(misuse))
    }

    fn to_id(&self) -> DeviceId {
        DeviceId::new(0, numbering::number(&self.0).unwrap_or_else(misuse))
    }
}

impl DeviceOps for Device {}
