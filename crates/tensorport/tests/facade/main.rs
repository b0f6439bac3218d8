//! What must hold across the plugins, on every device that is present.

mod across_devices;
#[path = "../../../tensorport-runtime/tests/runtime/chaos.rs"]
mod chaos;
mod compiled_equals_eager;
mod limits;
mod mapping;
mod packing;
mod scratch;
mod threads;

use std::process::Command;
use tensorport::{Device, DeviceOptions};

/// Runs `body` as the only test of a new process, for what belongs to a whole process.
fn alone(body: impl FnOnce()) {
    const IS_CHILD: &str = "TENSORPORT_TEST_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        return body();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(IS_CHILD, "1");
    let output = command.output().unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(passed && output.status.success(), "{output:?}");
}

/// A new instance of each plugin's best device, if it has kernels. An absent one is reported as skipped.
fn devices() -> Vec<Device> {
    let list = Device::list();
    let present = list.devices.iter().map(|device| device.name.backend());
    let mut plugins: Vec<_> = present
        .chain(list.unavailable.iter().map(|absent| &*absent.plugin))
        .collect();
    plugins.sort_unstable();
    plugins.dedup();
    let devices: Vec<_> = plugins
        .iter()
        .filter_map(|name| tensorport_conformance::open_or_skip(name, &DeviceOptions::new()))
        .filter(|device| !device.info().graphs_only)
        .collect();
    assert!(!devices.is_empty(), "no plugin has a device");
    devices
}
