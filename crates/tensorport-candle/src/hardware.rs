//! The kinds of hardware that candle runs on.

use candle_core::{Device, DeviceLocation};
use tensorport_core::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hardware {
    Cpu,
    Cuda,
    Metal,
}

impl Hardware {
    /// The hardware behind `device`, and the device's index unless it is the CPU.
    pub(crate) fn of(device: &Device) -> (Self, Option<usize>) {
        match device.location() {
            DeviceLocation::Cpu => (Self::Cpu, None),
            DeviceLocation::Cuda { gpu_id } => (Self::Cuda, Some(gpu_id)),
            // Its id is the system's, and no index.
            DeviceLocation::Metal { .. } => (Self::Metal, Some(0)),
        }
    }

    pub(crate) fn plugin_name(self) -> &'static str {
        match self {
            Self::Cpu => "candle",
            Self::Cuda => "candle-cuda",
            Self::Metal => "candle-metal",
        }
    }

    pub(crate) fn device(self, index: usize) -> Result<Device> {
        let device = match (self, index) {
            (Self::Cpu, 0) => Ok(Device::Cpu),
            // candle's default is a stream for each thread, which would not be one queue.
            (Self::Cuda, _) => Device::new_cuda_with_stream(index),
            (Self::Metal, 0) => Device::new_metal(0),
            _ => {
                return Err(Error::unavailable(
                    self.plugin_name(),
                    "it has only one device",
                ));
            }
        };
        device.map_err(|error| Error::unavailable(self.plugin_name(), error))
    }
}
