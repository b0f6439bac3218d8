//! Names and devices. Each kind of hardware is a plugin of its own, so that asking for candle's
//! CPU touches no GPU.

use crate::backend::CandleBackend;
use crate::hardware::Hardware;
use crate::support::computes;
use candle_core::Device;
use std::sync::Arc;
use tensorport_core::{
    Backend, DType, DeviceClass, DeviceInfo, DeviceOptions, Plugin, Result, register_plugin,
};

register_plugin!(Hardware::Cpu);
#[cfg(feature = "cuda")]
register_plugin!(Hardware::Cuda);
#[cfg(feature = "metal")]
register_plugin!(Hardware::Metal);

impl Plugin for Hardware {
    fn name(&self) -> &'static str {
        self.plugin_name()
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
