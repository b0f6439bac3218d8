//! What the system says about this machine.

use std::{env, sync::LazyLock};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

/// The name of the plugin, and of its device in errors.
pub const NAME: &str = "cpu";

/// The processor's name, and the bytes of memory if the system tells them.
static HARDWARE: LazyLock<(String, Option<u64>)> = LazyLock::new(|| {
    let wanted = RefreshKind::nothing()
        .with_cpu(CpuRefreshKind::nothing())
        .with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted);
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim());
    let name = brand
        .filter(|brand| !brand.is_empty())
        .unwrap_or(env::consts::ARCH);
    let installed = Some(system.total_memory()).filter(|&bytes| bytes > 0);
    let allowed = installed
        .and_then(|_| system.cgroup_limits())
        .map(|limits| limits.total_memory);
    (
        name.into(),
        allowed.filter(|&bytes| bytes > 0).or(installed),
    )
});

pub fn processor_name() -> &'static str {
    &HARDWARE.0
}

pub fn total_memory() -> Option<u64> {
    HARDWARE.1
}
