//! What the tests share.

use burn_tensor::{BasicOps, Distribution, Float};
use tensorport::DeviceOptions;
use tensorport_burn::{Device, Tensorport};

pub type Tensor<const D: usize, K = Float> = burn_tensor::Tensor<Tensorport, D, K>;

fn name() -> String {
    std::env::var("TENSORPORT_DEVICE").unwrap_or("cpu".into())
}

pub fn device() -> Device {
    name().parse().unwrap()
}

/// A device of the test's own, so that its dtypes, seed, counters and memory are too.
pub fn private_device() -> Device {
    tensorport::Device::open_with(name(), &DeviceOptions::new())
        .unwrap()
        .into()
}

/// The same, on which Burn creates floats of `dtype`.
pub fn device_of(dtype: tensorport::DType) -> Device {
    let device = private_device();
    device.set_float_dtype(dtype).unwrap();
    device
}

/// The same values at each call, between -1 and 1.
pub fn noise<const D: usize>(shape: [usize; D]) -> Tensor<D> {
    let generator = tensorport::Generator::new(shape.iter().sum::<usize>() as u64);
    let uniform = generator
        .rand(shape, tensorport::DType::F32, device().as_ref())
        .unwrap();
    tensorport_burn::to_burn::<D, Float>(uniform).unwrap() * 2 - 1
}

pub fn normal<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), device)
}

pub fn values<const D: usize, K: BasicOps<Tensorport>>(tensor: Tensor<D, K>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

#[track_caller]
pub fn assert_close<const D: usize>(found: Tensor<D>, expected: Tensor<D>) {
    assert_eq!(found.dims(), expected.dims());
    let (found, expected) = (values(found), values(expected));
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * (1.0 + b.abs());
    assert!(
        found.iter().zip(&expected).all(close),
        "found {found:?}, expected {expected:?}"
    );
}
