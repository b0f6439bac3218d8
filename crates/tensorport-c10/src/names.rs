//! Between PyTorch's devices and tensorport's names. Any type but these two keeps its name, so
//! that an outside plugin called `xpu` serves PyTorch's `xpu`.

use crate::{Device, DeviceIndex, DeviceType, Error};
use tensorport_core::DeviceName;

const RENAMED: [(DeviceType, &str); 2] = [(DeviceType::HIP, "rocm"), (DeviceType::MPS, "metal")];

impl TryFrom<Device> for DeviceName {
    type Error = Error;

    /// Fails only for what C++ can hand over: a type whose code is unknown, or an index below -1.
    fn try_from(device: Device) -> Result<Self, Error> {
        let (theirs, index) = (device.device_type(), device.index().checked()?);
        let renamed = RENAMED
            .iter()
            .find(|(known, _)| *known == theirs)
            .map(|(_, ours)| *ours);
        let name = renamed
            .or(theirs.name())
            .and_then(|name| Self::new(name, index).ok());
        name.ok_or_else(|| theirs.nameless())
    }
}

impl TryFrom<&DeviceName> for Device {
    type Error = Error;

    fn try_from(name: &DeviceName) -> Result<Self, Error> {
        let renamed = RENAMED.iter().find(|(_, ours)| *ours == name.backend());
        let device_type =
            renamed.map_or_else(|| name.backend().parse(), |(theirs, _)| Ok(*theirs))?;
        let Some(index) = name.index() else {
            return Ok(Self::current(device_type));
        };
        let index = i64::try_from(index).map_err(|_| DeviceIndex::out_of_range(index))?;
        Self::new(device_type, index.try_into()?)
    }
}

impl TryFrom<DeviceName> for Device {
    type Error = Error;

    fn try_from(name: DeviceName) -> Result<Self, Error> {
        Self::try_from(&name)
    }
}
