//! `c10::Device`.

use crate::{DeviceIndex, DeviceType, Error};
use std::{fmt, str::FromStr};

/// A type and an index, in two bytes that C++ can take as a `c10::Device`.
///
/// It parses and prints as `torch.device` does, and serialises as that text. Unlike PyTorch, it
/// refuses `cpu:1` and an index that would wrap, and it parses every type that it prints.
///
/// ```
/// use tensorport_c10::{Device, DeviceIndex, DeviceType};
///
/// let device = Device::new(DeviceType::CUDA, DeviceIndex::try_from(1)?)?;
/// assert_eq!(device.to_string(), "cuda:1");
/// assert_eq!("mps".parse::<Device>()?, Device::current(DeviceType::MPS));
/// # Ok::<(), tensorport_c10::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(C)]
pub struct Device {
    device_type: DeviceType,
    index: DeviceIndex,
}

impl Device {
    /// `cpu`.
    pub const CPU: Self = Self::current(DeviceType::CPU);

    /// The device with this index. A CPU's is 0 or [`DeviceIndex::CURRENT`].
    pub fn new(device_type: DeviceType, index: DeviceIndex) -> Result<Self, Error> {
        if device_type == DeviceType::CPU && index.raw() > 0 {
            return Err(Error::Index {
                found: index.raw().to_string(),
                rule: "a CPU's must be 0, or left out",
            });
        }
        Ok(Self { device_type, index })
    }

    /// The current device of a type.
    pub const fn current(device_type: DeviceType) -> Self {
        Self {
            device_type,
            index: DeviceIndex::CURRENT,
        }
    }

    pub(crate) const fn cuda(index: DeviceIndex) -> Self {
        Self {
            device_type: DeviceType::CUDA,
            index,
        }
    }

    /// The kind of device.
    pub const fn device_type(self) -> DeviceType {
        self.device_type
    }

    /// Which one of its kind.
    pub const fn index(self) -> DeviceIndex {
        self.index
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, index) = text
            .split_once(':')
            .map_or((text, None), |(name, index)| (name, Some(index)));
        let is_word = !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        let is_number = |digits: &str| {
            digits == "0"
                || (digits.starts_with(|first| first != '0')
                    && digits.bytes().all(|byte| byte.is_ascii_digit()))
        };
        let device_type = name.parse();
        if (!is_word && device_type.is_err())
            || !index.is_none_or(|it| is_number(it.strip_prefix('-').unwrap_or(it)))
        {
            return Err(Error::Syntax { text: text.into() });
        }
        let Some(index) = index else {
            return device_type.map(Self::current);
        };
        let number = index
            .parse::<u8>()
            .map_err(|_| DeviceIndex::out_of_range(index));
        Self::new(device_type?, i64::from(number?).try_into()?)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            DeviceIndex::CURRENT => self.device_type.fmt(f),
            index => write!(f, "{}:{}", self.device_type, index.raw()),
        }
    }
}
