//! The device type that Burn's server sees.

use burn_backend::{BoolStore, DType, DeviceId, DeviceOps, DeviceSettings};
use tensorport_burn_ops::{misuse, numbering};
use tensorport_runtime as runtime;

/// The device of this number. It need not exist before a session asks for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Device(pub(crate) u16);

impl Device {
    pub(super) fn ours(&self) -> runtime::Device {
        numbering::device(self.0).unwrap_or_else(misuse)
    }
}

impl From<Device> for runtime::Device {
    fn from(device: Device) -> Self {
        device.ours()
    }
}

impl burn_backend::Device for Device {
    fn from_id(id: DeviceId) -> Self {
        Self(id.index_id)
    }

    fn to_id(&self) -> DeviceId {
        DeviceId::new(0, self.0)
    }
}

impl DeviceOps for Device {
    fn defaults(&self) -> DeviceSettings {
        DeviceSettings::with_dtypes(DType::F32, DType::I32, DType::Bool(BoolStore::Native))
    }
}
