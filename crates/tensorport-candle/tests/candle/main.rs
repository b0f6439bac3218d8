//! The candle plugin against the conformance suite, PyTorch's MiniLM and candle's own tensors.

mod conformance;
mod conversion;
mod devices;
mod minilm;

// The host, for what candle declines.
use tensorport_cpu as _;

use tensorport_candle::candle_0_11::candle_core;
use tensorport_runtime::{Device, DeviceOptions};

/// A device with counters of its own.
fn candle() -> Device {
    Device::open_with("candle", &DeviceOptions::new()).unwrap()
}

/// candle's CPU, which reports a bad index late, as its GPUs do.
fn queued_candle() -> Device {
    let device = candle();
    let mut info = device.info().clone();
    info.synchronous = false;
    Device::from_backend(device.name().clone(), info, device.backend().clone())
}
