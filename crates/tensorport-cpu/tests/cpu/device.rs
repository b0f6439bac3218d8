//! Options, memory and threads.

use crate::open;
use std::thread;
use tensorport_cpu::simd_levels;
use tensorport_runtime::{DType, Device, DeviceOptions, Error, Result, Tensor};

#[test]
fn a_bad_option_is_named() {
    for (key, value, hint) in [
        ("simd", "mmx", "portable"),
        ("threads", "0", "1 to 1024"),
        ("threads", "many", "threads=many"),
        ("thread", "2", "simd, threads"),
    ] {
        let error = Device::open_with("cpu", &DeviceOptions::new().with(key, value)).unwrap_err();
        assert!(error.to_string().contains(hint), "{key}={value}: {error}");
    }
}

#[test]
fn an_impossible_allocation_is_an_error() {
    let device = open("portable", 1);
    for len in [1 << 44, usize::MAX] {
        let result = device.backend().alloc(DType::F32, len);
        assert!(
            matches!(result, Err(Error::OutOfMemory { .. })),
            "{len} elements"
        );
    }
    assert_eq!(device.backend().alloc(DType::F32, 7).unwrap().capacity(), 7);
}

#[test]
fn long_sums_stay_exact() -> Result<()> {
    for level in simd_levels() {
        let ones = Tensor::ones([1 << 25], DType::F32, &open(level, 2))?;
        assert_eq!(ones.mean(..)?.item::<f32>()?, 1.0, "{level}");
        assert_eq!(
            ones.cumsum(0)?.select(0, -1)?.item::<f32>()?,
            33_554_432.0,
            "{level}"
        );
    }
    Ok(())
}

#[test]
fn results_do_not_depend_on_threads_or_on_other_callers() -> Result<()> {
    let compute = |device: &Device| -> Result<Vec<u8>> {
        let x = Tensor::arange(0, 300 * 700, 1, DType::F32, device)?
            .sin()?
            .reshape([300, 700])?;
        let y = x.linear(&x, None)?.softmax(-1)?.matmul(&x)?;
        Tensor::cat(&[y.sum(0)?, y.sum(..)?.reshape([1])?], 0)?.to_bytes()
    };
    let level = simd_levels()[0];
    let expected = compute(&open(level, 1))?;
    for threads in [2, 5] {
        let device = open(level, threads);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(compute(&device).unwrap() == expected, "{threads} threads"));
            }
        });
    }
    Ok(())
}
