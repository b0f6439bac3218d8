//! The pool, its account and its limits.

use crate::support::{allocations, floats, gpu_like, plain, run_short};
use tensorport_runtime::{DType, Error, Result, Tensor, compile};

#[test]
fn buffers_are_reused_and_accounted_for() -> Result<()> {
    let device = gpu_like(|_| true);
    let mut x = Tensor::zeros([1024], DType::F32, &device)?;
    for _ in 0..20 {
        x = x.add(1.0)?;
    }
    let memory = device.memory();
    assert_eq!(
        (
            allocations(&device),
            memory.live,
            memory.cached,
            memory.peak
        ),
        (2, 4096, 4096, 8192)
    );
    drop(x);
    device.trim();
    assert_eq!((device.memory().live, device.memory().cached), (0, 0));
    Ok(())
}

#[test]
fn what_is_cached_follows_the_temporaries_and_not_the_weights() -> Result<()> {
    let device = gpu_like(|_| true);
    let bytes = |count: usize| Tensor::from_slice(&vec![0u8; count], [count], &device);
    let _weights = bytes(64 << 20)?;
    for quarters in 1..=16 {
        bytes(quarters << 18)?;
    }
    assert!(device.memory().cached <= 10 << 20, "{:?}", device.memory());

    let round = || {
        [4, 2, 1]
            .into_iter()
            .try_for_each(|size| bytes(size << 20).map(drop))
    };
    round()?;
    let warm = allocations(&device);
    round()?;
    assert_eq!(allocations(&device), warm);
    Ok(())
}

#[test]
fn at_the_limit_the_cache_gives_way_and_then_the_error_is_typed() -> Result<()> {
    let device = plain();
    device.set_memory_limit(Some(6000));
    drop(Tensor::zeros([1024], DType::I32, &device)?);
    let x = Tensor::ones([1024], DType::F32, &device)?;
    assert!(matches!(
        x.neg(),
        Err(Error::OutOfMemory { bytes: 4096, .. })
    ));
    assert_eq!(floats(&x.sum(..)?), [1024.]);
    Ok(())
}

#[test]
fn a_kernel_with_no_room_for_its_scratch_is_tried_again_after_a_trim() -> Result<()> {
    let device = gpu_like(|_| true);
    let x = Tensor::ones([4], DType::F32, &device)?;
    drop(Tensor::zeros([1024], DType::I32, &device)?);
    run_short(&device, 1);
    let negated = x.neg()?;
    assert_eq!(
        (floats(&negated), device.memory().cached),
        (vec![-1.; 4], 0)
    );
    run_short(&device, 2);
    assert!(matches!(x.neg(), Err(Error::OutOfMemory { .. })));

    // The first call meets the shortage in a launch, and the second while it is recorded.
    let function = compile(|x| Ok(vec![x[0].sum(0)?.neg()?]));
    for shortages in [1, 1, 0] {
        run_short(&device, shortages);
        assert_eq!(floats(&function.call([x.clone()])?[0]), [-4.]);
    }
    assert_eq!(device.counters().replays, 1);
    Ok(())
}

#[test]
fn sizes_that_cannot_exist_are_errors() -> Result<()> {
    let device = plain();
    assert!(matches!(
        Tensor::zeros([1 << 61], DType::F64, &device),
        Err(Error::OutOfMemory { .. })
    ));
    assert!(matches!(
        Tensor::zeros([1 << 40, 1 << 40], DType::U8, &device),
        Err(Error::InvalidShape { .. })
    ));
    let vast = Tensor::ones([], DType::F32, &device)?.broadcast_to([1 << 56])?;
    assert!(matches!(
        vast.to_vec::<f32>(),
        Err(Error::OutOfMemory { .. })
    ));
    assert_eq!(floats(&vast.narrow(0, 1 << 50, 2)?), [1., 1.]);
    Ok(())
}
