//! Names and devices. Each kind of hardware is a plugin of its own, so that asking for candle's
//! CPU touches no GPU.

use crate::backend::CandleBackend;
use crate::support::computes;
use candle_core::{Device, DeviceLocation};
use std::sync::Arc;
use tensorport_core::{
    Backend, DType, DeviceClass, DeviceInfo, DeviceOptions, Error, Plugin, Result, register_plugin,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hardware {
    Cpu,
    Cuda,
    Metal,
}

register_plugin!(Hardware::Cpu);
#[cfg(feature = "cuda")]
register_plugin!(Hardware::Cuda);
#[cfg(feature = "metal")]
register_plugin!(Hardware::Metal);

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

    fn device(self, index: usize) -> Result<Device> {
        let device = match (self, index) {
            (Self::Cpu, 0) => Ok(Device::Cpu),
            // candle's default is a stream for each thread, which would not be one queue.
            (Self::Cuda, _) => Device::new_cuda_with_stream(index),
            (Self::Metal, 0) => Device::new_metal(0),
            _ => return Err(Error::unavailable(self.name(), "it has only one device")),
        };
        device.map_err(|error| Error::unavailable(self.name(), error))
    }
}

impl Plugin for Hardware {
    fn name(&self) -> &'static str {
        match self {
            Self::Cpu => "candle",
            Self::Cuda => "candle-cuda",
            Self::Metal => "candle-metal",
        }
    }

    fn aliases(&self) -> &'static [&'static str] {
        match self {
            Self::Cpu if cfg!(feature = "accelerate") => &["candle-cpu", "candle-accelerate"],
            Self::Cpu => &["candle-cpu"],
            _ => &[],
        }
    }

    /// Below tensorport's own plugins, but for the reference.
    fn rank(&self) -> i32 {
        -50
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        // candle counts no devices, so they are opened until one fails.
        let others = (1..).map_while(|index| self.device(index).ok());
        Ok([self.device(0)?]
            .into_iter()
            .chain(others)
            .map(|device| describe(&device))
            .collect())
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&[])?;
        Ok(Arc::new(CandleBackend::new(self.device(index)?)))
    }
}

pub(crate) fn describe(device: &Device) -> DeviceInfo {
    use DType::*;
    let mut info = match Hardware::of(device).0 {
        Hardware::Cpu if candle_core::utils::has_accelerate() => {
            DeviceInfo::new("candle's CPU kernels, with Accelerate", DeviceClass::Cpu)
        }
        Hardware::Cpu => DeviceInfo::new("candle's CPU kernels", DeviceClass::Cpu),
        Hardware::Cuda => DeviceInfo::new("candle's CUDA kernels", DeviceClass::DiscreteGpu),
        Hardware::Metal => DeviceInfo::new("candle's Metal kernels", DeviceClass::IntegratedGpu),
    };
    info.synchronous = device.is_cpu();
    info.emulated_dtypes = vec![U8, U16, U32, I8, I16, I32, F16, BF16];
    info.host_dtypes = DType::ALL
        .iter()
        .copied()
        .filter(|&it| !computes(device, it))
        .collect();
    info.notes
        .push("bit operations, and with them random numbers, run on the host".into());
    info
}
