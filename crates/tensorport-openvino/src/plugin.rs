//! Listing OpenVINO's devices, and opening one with the user's settings.

use crate::{NAME, api::Core, backend::OpenVino, compiler::Compiler};
use std::{num::NonZero, sync::Arc};
use tensorport_core::{
    Backend, DType, DeviceClass, DeviceInfo, DeviceOptions, Error, Plugin, Result, register_plugin,
};

struct OpenVinoPlugin;

register_plugin!(OpenVinoPlugin);

impl Plugin for OpenVinoPlugin {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_automatic(&self) -> bool {
        false
    }

    /// This only has it probed first when devices are listed. A Vulkan driver would load the
    /// system's libstdc++, which may be too old for conda-forge's OpenVINO.
    fn rank(&self) -> i32 {
        100
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        let core = Core::new()?;
        core.devices()?
            .iter()
            .map(|it| describe(&core, it))
            .collect()
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&["precision", "threads"])?;
        let precision = options.get_or_env("precision", "TENSORPORT_OPENVINO_PRECISION")?;
        let precision = precision.unwrap_or(DType::F32);
        let threads: Option<NonZero<u16>> =
            options.get_or_env("threads", "TENSORPORT_OPENVINO_THREADS")?;
        let (capability, exact) = match precision {
            DType::F32 => ("FP32", 1 << 24),
            DType::F16 => ("FP16", 1 << 11),
            DType::BF16 => ("BF16", 1 << 8),
            _ => {
                let text = format!("precision={precision}");
                return Err(Error::parse("option", &text, "use f32, f16 or bf16"));
            }
        };

        let core = Core::new()?;
        let device = core.devices()?.into_iter().nth(index);
        let device = device.ok_or_else(|| Error::unavailable(NAME, "the device has gone"))?;
        let capabilities = core.property(&device, "OPTIMIZATION_CAPABILITIES")?;
        if !capabilities.split(' ').any(|it| it == capability) {
            let reason = format!(
                "its {device} does not compute in {precision}, but has {capabilities}; set \
                 TENSORPORT_OPENVINO_PRECISION, or name another device"
            );
            return Err(Error::unavailable(NAME, reason));
        }
        // Left to itself, OpenVINO computes in 16 bits wherever the hardware can.
        let mut settings = vec![
            ("INFERENCE_PRECISION_HINT", precision.to_string()),
            ("PERFORMANCE_HINT", "LATENCY".into()),
        ];
        let threads = threads.filter(|_| device == "CPU");
        settings.extend(threads.map(|it| ("INFERENCE_NUM_THREADS", it.to_string())));
        let compiler = Arc::new(Compiler::new(core, device, &settings)?);
        Ok(Arc::new(OpenVino { compiler, exact }))
    }
}

fn describe(core: &Core, device: &str) -> Result<DeviceInfo> {
    let class = match device.split('.').next() {
        Some("CPU") => DeviceClass::Cpu,
        Some("GPU") if core.property(device, "DEVICE_TYPE")? == "discrete" => {
            DeviceClass::DiscreteGpu
        }
        Some("GPU") => DeviceClass::IntegratedGpu,
        _ => DeviceClass::Accelerator,
    };
    let name = core.property(device, "FULL_DEVICE_NAME")?;
    let release = core.version().split('-').next().unwrap_or_default();
    let mut info = DeviceInfo::new(
        format!("{}, through OpenVINO {release}", name.trim()),
        class,
    );
    (info.synchronous, info.graphs_only) = (true, true);
    info.emulated_dtypes = vec![DType::U32, DType::I64];
    info.host_dtypes = DType::ALL.to_vec();
    (info.host_dtypes).retain(|it| {
        !matches!(
            it,
            DType::Bool | DType::U32 | DType::I32 | DType::I64 | DType::F32
        )
    });
    info.notes = vec!["it runs only compiled functions, and `auto` never chooses it".into()];
    Ok(info)
}
