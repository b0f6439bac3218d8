//! Describing the processor, and opening it with the user's settings.

use crate::host::{NAME, processor_name, total_memory};
use crate::{cpu::Cpu, simd::Level, threads::Threads};
use std::{sync::Arc, thread};
use tensorport_core::{
    Backend, DType, DeviceClass, DeviceInfo, DeviceOptions, Error, Plugin, Result, register_plugin,
};

const MAX_THREADS: usize = 1024;

/// The values of the option `simd` that this processor can run, fastest first: some of
/// `avx512-vnni`, `avx512`, `avx-vnni`, `avx2`, `neon-dotprod` and `neon`, and then `portable`.
pub fn simd_levels() -> Vec<&'static str> {
    Level::available().map(Level::name).collect()
}

fn level_named(text: &str) -> Result<Level> {
    let name = text.trim().to_ascii_lowercase();
    Level::available()
        .find(|level| level.name() == name)
        .ok_or_else(|| {
            let present = format!("this processor runs {}", simd_levels().join(", "));
            match name.as_str() {
                "avx512-vnni" | "avx512" | "avx-vnni" | "avx2" | "neon-dotprod" | "neon" => {
                    Error::unavailable(format!("{NAME} with {name}"), present)
                }
                _ => Error::parse("SIMD level", text, present),
            }
        })
}

struct CpuPlugin;

register_plugin!(CpuPlugin);

impl Plugin for CpuPlugin {
    fn name(&self) -> &'static str {
        NAME
    }

    fn rank(&self) -> i32 {
        50
    }

    fn is_host(&self) -> bool {
        true
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        let description = format!("{} ({})", processor_name(), simd_levels()[0]);
        let mut info = DeviceInfo::new(description, DeviceClass::Cpu);
        info.memory = total_memory();
        info.synchronous = true;
        info.emulated_dtypes = vec![DType::F16, DType::BF16];
        Ok(vec![info])
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        if index != 0 {
            return Err(Error::unavailable(
                format!("{NAME}:{index}"),
                "all cores are one device",
            ));
        }
        options.allow_only(&["simd", "threads"])?;
        let level = match options.get_or_env::<String>("simd", "TENSORPORT_CPU_SIMD")? {
            None => Level::available().next().unwrap_or(Level::Portable),
            Some(name) => level_named(&name)?,
        };
        let threads = match options.get_or_env("threads", "TENSORPORT_CPU_THREADS")? {
            None => thread::available_parallelism()
                .map_or(1, usize::from)
                .min(MAX_THREADS),
            Some(threads @ 1..=MAX_THREADS) => threads,
            Some(threads) => {
                let reason = format!("use 1 to {MAX_THREADS}");
                return Err(Error::parse("thread count", &threads.to_string(), reason));
            }
        };
        Ok(Arc::new(Cpu {
            level,
            threads: Arc::new(Threads::new(threads)),
        }))
    }
}
