//! What the tests share.

use burn::tensor::{Device, Tensor};
use tensorport::DeviceOptions;

pub fn name() -> String {
    std::env::var("TENSORPORT_DEVICE").unwrap_or("cpu".into())
}

/// A device of the test's own, so that its seed, counters and memory are too.
pub fn ours() -> tensorport::Device {
    tensorport::Device::open_with(name(), &DeviceOptions::new()).unwrap()
}

pub fn device() -> Device {
    tensorport_burn_remote::device(&ours()).unwrap()
}

/// 0, 1, 2 and so on.
pub fn counting<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    let count = shape.iter().product::<usize>() as i64;
    Tensor::arange(0..count, device).float().reshape(shape)
}

pub fn values<const D: usize>(tensor: Tensor<D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

#[track_caller]
pub fn assert_close<const D: usize>(found: Tensor<D>, expected: &[f32]) {
    let found = values(found);
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * (1.0 + b.abs());
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "found {found:?}, expected {expected:?}"
    );
}
