//! Names, and probing on machines that lack things.

use crate::{on_device, pass_in_child, this_program};
use tensorport_runtime::{Device, DeviceClass, DeviceInfo, DeviceOptions, Error, Result};

#[test]
fn each_name_opens_the_best_adapter_that_it_covers() -> Result<()> {
    on_device(DeviceOptions::new(), |_| {
        let mut found = Device::list().devices;
        found.retain(|device| device.name.backend() == "wgpu");
        let covers = |name, info: &DeviceInfo| match name {
            "vulkan" => info.description.contains("Vulkan"),
            "wgpu-cpu" => info.class == DeviceClass::SoftwareGpu,
            _ => true,
        };
        for name in ["wgpu", "webgpu", "vulkan", "wgpu-cpu"] {
            let best = found.iter().find(|device| covers(name, &device.info));
            match (Device::open_with(name, &DeviceOptions::new()), best) {
                (Ok(device), Some(best)) => assert_eq!(device.name(), &best.name),
                (Err(Error::Unavailable { .. }), None) => {}
                (opened, best) => panic!("`{name}` gave {opened:?} for {best:?}"),
            }
        }
        Ok(())
    })
}

#[test]
fn a_software_adapter_ranks_below_the_cpu() {
    let devices = Device::list().devices;
    let before_cpu = devices
        .iter()
        .take_while(|device| device.info.class != DeviceClass::Cpu);
    assert!(
        before_cpu
            .into_iter()
            .all(|device| device.info.class.is_real_gpu()),
        "{devices:?}"
    );
}

#[test]
fn it_opens_or_says_why_not() {
    match Device::open_with("wgpu", &DeviceOptions::new()) {
        Ok(device) => device.sync().unwrap(),
        Err(Error::Unavailable { reason, .. }) => println!("unavailable: {reason}"),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn nothing_is_printed_without_a_display() {
    let mut child = this_program();
    child
        .env_remove("XDG_RUNTIME_DIR")
        .env_remove("DISPLAY")
        .env_remove("WAYLAND_DISPLAY");
    let output = pass_in_child(&mut child, "adapters::it_opens_or_says_why_not");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_driver_the_reason_says_what_to_install() {
    let mut child = this_program();
    child
        .env("VK_DRIVER_FILES", "/nonexistent.json")
        .env("VK_ICD_FILENAMES", "/nonexistent.json");
    let output = pass_in_child(&mut child, "adapters::it_opens_or_says_why_not");
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("mesa-vulkan-drivers"),
        "{output:?}"
    );
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
