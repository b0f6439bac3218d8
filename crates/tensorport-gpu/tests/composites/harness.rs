//! Runs a function on each GPU, and on the plain reference plugin through the decompositions.

use parking_lot::Mutex;
use std::sync::LazyLock;
use tensorport_conformance::open_or_skip;
use tensorport_core::{DType, DeviceOptions, Result};
use tensorport_runtime::{Device, Tensor};
use {tensorport_cuda as _, tensorport_ndarray as _, tensorport_wgpu as _};

/// The bytes in a binding of the second device.
const CRAMPED_BINDING: usize = 512 << 10;

static REFERENCE: LazyLock<Device> = LazyLock::new(|| Device::open("ndarray").unwrap());

/// The second has no subgroups. Its bindings and its dispatches are so small that the larger cases
/// are split. One check at a time has them, so that their counters count only its ops.
pub static DEVICES: LazyLock<Mutex<Vec<Device>>> = LazyLock::new(|| {
    let cramped = DeviceOptions::new()
        .with("limits", "webgpu")
        .with("max-binding-bytes", CRAMPED_BINDING)
        .with("max-work", 1 << 24);
    let wanted = [
        ("wgpu", DeviceOptions::new()),
        ("wgpu", cramped),
        ("cuda", DeviceOptions::new()),
    ];
    let devices: Vec<_> = wanted
        .iter()
        .filter_map(|(name, options)| open_or_skip(name, options))
        .collect();
    devices.iter().for_each(|device| device.set_strict(true));
    Mutex::new(devices)
});

pub fn is_cramped(device: &Device) -> bool {
    device.info().limits.get("binding-bytes") == Some(&(CRAMPED_BINDING as u64))
}

/// A tensor whose elements are a function of their numbers.
pub fn tensor(shape: &[usize], dtype: DType, value: impl Fn(usize) -> f32) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
    Tensor::from_slice(&values, shape, &REFERENCE)
        .unwrap()
        .to_dtype(dtype)
        .unwrap()
}

/// Floats from -1 to 1, or integers from -100 to 100. Each shape has its own.
pub fn noise(shape: &[usize], dtype: DType) -> Tensor {
    let seed = shape.iter().fold(7, |seed, size| seed * 31 + size);
    tensor(shape, dtype, |at| {
        let mixed = ((at + seed) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let unit = (mixed >> 40) as f32 / (1 << 23) as f32 - 1.0;
        if dtype.is_float() { unit } else { 100.0 * unit }
    })
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor
        .to_device(&REFERENCE)
        .unwrap()
        .to_dtype(DType::F64)
        .unwrap()
        .to_vec()
        .unwrap()
}

/// Every op must run as the GPU's own kernel, since a decomposition would give the same numbers.
///
/// Integers must be equal. A float may differ by a few roundings of the largest result.
#[track_caller]
pub fn check(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    compare(inputs, function, |_| false);
}

/// As [`check`], for a kernel that binds some operand whole. The cramped device may decline it where
/// an input takes more than half of a binding.
#[track_caller]
pub fn check_unsplit(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let is_large = |x: &Tensor| x.dtype().bytes_for(x.numel()) > CRAMPED_BINDING / 2;
    compare(inputs, function, |it| {
        is_cramped(it) && inputs.iter().any(is_large)
    });
}

/// As [`check`], for an epilogue that cuBLASLt lacks. CUDA may run the library's GEMM and then a map.
#[track_caller]
pub fn check_epilogue(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    compare(inputs, function, |it| it.name().backend() == "cuda");
}

/// As [`check`], for a quantised layer. On CUDA, many rows of halves meet the dequantised weight.
#[track_caller]
pub fn check_quantized(inputs: &[Tensor], function: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let is_for_tensor_cores = inputs[0].dtype().is_half() && inputs[0].shape()[0] > 48;
    compare(inputs, function, |it| {
        is_for_tensor_cores && it.name().backend() == "cuda"
    });
}

pub fn is_reference(tensor: &Tensor) -> bool {
    *tensor.device() == *REFERENCE
}

#[track_caller]
fn compare(
    inputs: &[Tensor],
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
    may_decline: impl Fn(&Device) -> bool,
) {
    let wide = |x: &Tensor| {
        x.to_dtype(if x.dtype().is_float() {
            DType::F64
        } else {
            x.dtype()
        })
    };
    let widened = inputs.iter().map(wide).collect::<Result<Vec<_>>>().unwrap();
    let expected = numbers(&function(&widened).unwrap());
    let largest = expected
        .iter()
        .fold(0f64, |largest, value| largest.max(value.abs()));
    let facts: Vec<_> = inputs.iter().map(|x| (x.dtype(), x.shape())).collect();
    for (number, device) in DEVICES.lock().iter().enumerate() {
        let case = format!("{facts:?} on device {number}, {device}");
        let moved = inputs
            .iter()
            .map(|x| x.to_device(device))
            .collect::<Result<Vec<_>>>();
        let before = device.counters();
        let result = function(&moved.unwrap()).unwrap_or_else(|error| panic!("{case}: {error}"));
        let after = device.counters();
        assert!(after.native > before.native, "{case}: no kernel ran");
        if !may_decline(device) {
            assert_eq!(
                after.decomposed, before.decomposed,
                "{case}: it was decomposed"
            );
            assert_eq!(
                after.simplified, before.simplified,
                "{case}: it was simplified"
            );
        }
        let bound = largest
            * match result.dtype() {
                DType::BF16 => 8e-3,
                DType::F16 => 1e-3,
                DType::F32 => 2e-5,
                _ => 0.0,
            };
        let found = numbers(&result);
        assert_eq!(found.len(), expected.len(), "{case}");
        for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert!(
                (found - expected).abs() <= bound,
                "{case}: [{at}] is {found}, not {expected}"
            );
        }
    }
}
