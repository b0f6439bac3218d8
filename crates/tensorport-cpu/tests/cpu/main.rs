//! The CPU plugin, through the runtime.

mod attention;
mod blocks;
mod conformance;
mod device;
mod dlpack;
mod packing;
mod quantized;
mod superinstructions;

use tensorport_runtime::{Device, DeviceOptions};

fn open(level: &str, threads: usize) -> Device {
    let options = DeviceOptions::new()
        .with("simd", level)
        .with("threads", threads);
    let device = Device::open_with("cpu", &options).unwrap();
    device.set_strict(true);
    device
}
