//! Whatever wgpu reports comes back as a typed error.

use crate::{EachElement, default_limits, on_device, ramp};
use tensorport_runtime::{DType, Device, DeviceOptions, Error, Result, Tensor};
use tensorport_wgpu::wgpu_30;

fn assert_works(device: &Device) -> Result<()> {
    assert_eq!(ramp(3, device)?.add(1.0)?.to_vec::<f32>()?, [1., 2., 3.]);
    Ok(())
}

#[test]
fn invalid_wgsl_is_an_error_and_the_device_still_works() -> Result<()> {
    on_device(DeviceOptions::new(), |device| {
        for (statement, clue) in [("y[i] = nonesuch;", "nonesuch"), ("x[i] = 1.0;", "invalid")] {
            let error = EachElement(statement).on(&ramp(3, &device)?).unwrap_err();
            assert!(
                matches!(&error, Error::Backend { message, .. } if message.contains(clue)),
                "{error}"
            );
        }
        assert_works(&device)
    })
}

#[test]
fn a_tensor_larger_than_any_buffer_is_out_of_memory() -> Result<()> {
    on_device(default_limits(), |device| {
        for len in [(256 << 20) + 1, 1 << 40] {
            let huge = Tensor::ones([len], DType::U8, &device).and_then(|ones| ones.contiguous());
            assert!(
                matches!(huge, Err(Error::OutOfMemory { .. })),
                "{len} bytes were given"
            );
        }
        assert_works(&device)
    })
}

/// A software adapter's memory is the process's, which a child can be kept short of.
#[test]
#[cfg(target_os = "linux")]
fn exhausted_memory_is_an_error_and_the_device_still_works() -> Result<()> {
    const IN_CHILD: &str = "TENSORPORT_TEST_SHORT_OF_MEMORY";
    let Some(device) = tensorport_conformance::open_or_skip("wgpu-cpu", &DeviceOptions::new())
    else {
        return Ok(());
    };
    if std::env::var_os(IN_CHILD).is_none() {
        let mut child = std::process::Command::new("sh");
        child.args(["-c", r#"ulimit -v 8000000 && exec "$0" "$@""#]);
        child
            .arg(std::env::current_exe().unwrap())
            .env(IN_CHILD, "1")
            .env("MALLOC_ARENA_MAX", "2");
        let test = "failures::exhausted_memory_is_an_error_and_the_device_still_works";
        crate::pass_in_child(&mut child, test);
        return Ok(());
    }
    let allocate = |_| device.backend().alloc(DType::U8, 1 << 30);
    let mut attempts: Vec<_> = (0..9).map(allocate).collect();
    assert!(attempts[0].is_ok(), "{attempts:?}");
    assert_eq!(
        attempts.pop().unwrap().unwrap_err(),
        Error::out_of_memory(&device, 1 << 30)
    );
    attempts.clear();
    allocate(0)?;
    assert_works(&device)
}

#[test]
fn a_vast_broadcast_is_refused_without_planning_all_of_it() -> Result<()> {
    on_device(DeviceOptions::new(), |device| {
        let vast = ramp(1, &device)?.broadcast_to([1 << 60])?;
        assert!(matches!(vast.neg(), Err(Error::OutOfMemory { .. })));
        let sum = vast.sum(0);
        assert!(matches!(sum, Err(Error::InvalidShape { .. })), "{sum:?}");
        Ok(())
    })
}

#[test]
fn a_lost_device_says_so_and_can_be_opened_again() -> Result<()> {
    on_device(DeviceOptions::new(), |_| {
        let device = Device::open("wgpu")?;
        let (x, pending) = (ramp(3, &device)?, ramp(3, &device)?.add(1.0)?);
        wgpu_30::device_and_queue(&device)?.0.destroy();

        let outcomes = [
            pending.to_vec::<f32>().map(drop),
            pollster::block_on(pending.to_vec_async::<f32>()).map(drop),
            x.mul(2.0).map(drop),
            ramp(1000, &device).map(drop),
            device.sync(),
        ];
        assert!(
            outcomes
                .iter()
                .all(|it| matches!(it, Err(Error::DeviceLost { .. }))),
            "{outcomes:?}"
        );

        let reopened = Device::open("wgpu")?;
        assert_ne!(reopened, device);
        assert_works(&reopened)
    })
}
