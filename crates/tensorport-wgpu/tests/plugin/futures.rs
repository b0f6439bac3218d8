//! Opening and reading without blocking.

use crate::{on_device, ramp};
use std::task::{Context, Waker};
use std::{pin::pin, thread};
use tensorport_conformance::open_or_skip;
use tensorport_runtime::plugin::Plugin;
use tensorport_runtime::{DType, Device, DeviceOptions, Error, Result, Tensor};
use tensorport_wgpu::WgpuPlugin;

/// Only a future that is `Send` can be given to this.
fn finish_on_another_thread<T: Send>(future: impl Future<Output = T> + Send) -> T {
    thread::scope(|scope| scope.spawn(|| pollster::block_on(future)).join().unwrap())
}

fn is_pending_at_first(future: impl Future) -> bool {
    pin!(future)
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
}

#[test]
fn opening_yields_and_may_be_abandoned() -> Result<()> {
    on_device(DeviceOptions::new(), |device| {
        let (plugin, options) = (WgpuPlugin::named("wgpu"), DeviceOptions::new());
        // The work is on another thread, which could happen to finish first.
        assert!((0..5).any(|_| is_pending_at_first(plugin.open_async(0, &options))));
        assert_eq!(
            finish_on_another_thread(plugin.probe_async())?,
            plugin.probe()?
        );
        assert_eq!(
            finish_on_another_thread(Device::open_async("wgpu"))?.name(),
            device.name()
        );
        let absent = finish_on_another_thread(plugin.open_async(99, &options));
        assert!(matches!(absent, Err(Error::Unavailable { .. })));
        Ok(())
    })
}

#[test]
fn a_read_finishes_with_nobody_polling_the_device() -> Result<()> {
    on_device(DeviceOptions::new(), |device| {
        let bytes = Tensor::from_slice(&[1u8, 2, 3, 4, 5, 6, 7], [7], &device)?.narrow(0, 1, 5)?;
        assert_eq!(
            finish_on_another_thread(bytes.to_vec_async::<u8>())?,
            [2, 3, 4, 5, 6]
        );
        let columns = ramp(4, &device)?.reshape([2, 2])?.t()?;
        assert_eq!(
            finish_on_another_thread(columns.to_vec_async::<f32>())?,
            [0., 2., 1., 3.]
        );
        Ok(())
    })
}

#[test]
fn abandoned_reads_do_no_harm() -> Result<()> {
    on_device(DeviceOptions::new(), |device| {
        let mut x = ramp(2, &device)?;
        for _ in 0..50 {
            x = x.add(1.0)?;
            is_pending_at_first(x.to_vec_async::<f32>());
        }
        assert_eq!(
            finish_on_another_thread(x.to_vec_async::<f32>())?,
            [50., 51.]
        );
        Ok(())
    })
}

#[test]
fn a_read_outlives_its_device() -> Result<()> {
    on_device(DeviceOptions::new(), |device| {
        let held = Tensor::from_slice(&[7u8, 8, 9], [3], &device)?.export_buffer()?;
        // SAFETY: the buffer is this backend's, holds three elements, and nothing writes it.
        let reading = unsafe { device.backend().read_async(held.buffer(), 1..3) };
        drop((held, device));
        assert_eq!(finish_on_another_thread(reading)?, [8, 9]);
        Ok(())
    })
}

/// A software adapter is slow enough that its work is surely still running.
#[test]
fn a_read_yields_while_the_device_works() -> Result<()> {
    let Some(device) = open_or_skip("wgpu-cpu", &DeviceOptions::new()) else {
        return Ok(());
    };
    device.set_strict(true);
    let ones = Tensor::ones([256, 256], DType::F32, &device)?.contiguous()?;
    let attempt = |_| {
        ones.matmul(&ones)
            .is_ok_and(|y| is_pending_at_first(y.to_vec_async::<f32>()))
    };
    assert!((0..5).any(attempt));
    device.sync()
}
