//! An application's own device, buffers and kernels.

use crate::{EachElement, default_limits, on_device, ramp};
use std::sync::{Arc, Mutex};
use tensorport_runtime::{DType, Device, Error, Result, Tensor};
use tensorport_wgpu::wgpu_30::{self, Exported, wgpu};
use wgpu::BufferUsages;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

const IMPORTABLE: BufferUsages = BufferUsages::STORAGE
    .union(BufferUsages::COPY_SRC)
    .union(BufferUsages::COPY_DST);

struct Application {
    gpu: wgpu::Device,
    queue: wgpu::Queue,
    /// What its own handlers were told.
    heard: Arc<Mutex<Vec<&'static str>>>,
    device: Device,
}

impl Application {
    /// Runs a test on a wgpu device with the default limits and the application's handlers.
    fn run(test: impl FnOnce(Self) -> Result<()>) -> Result<()> {
        on_device(default_limits(), |opened| {
            let (gpu, queue) = wgpu_30::device_and_queue(&opened)?;
            let heard = Arc::<Mutex<Vec<_>>>::default();
            let (errors, losses) = (heard.clone(), heard.clone());
            gpu.on_uncaptured_error(Arc::new(move |_| errors.lock().unwrap().push("error")));
            gpu.set_device_lost_callback(move |_, _| losses.lock().unwrap().push("lost"));
            let device = wgpu_30::share_device(&gpu, &queue)?;
            test(Self {
                gpu,
                queue,
                heard,
                device,
            })
        })
    }

    fn buffer(&self, values: &[f32], usage: BufferUsages) -> wgpu::Buffer {
        let contents = bytemuck::cast_slice(values);
        self.gpu.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents,
            usage,
        })
    }

    /// Reads with wgpu alone, so it sees only what has been submitted.
    fn read(&self, buffer: &wgpu::Buffer, offset: u64, size: u64) -> Vec<f32> {
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let staging = self.buffer(&vec![0.; size as usize / 4], usage);
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, offset, &staging, 0, size);
        self.queue.submit([encoder.finish()]);
        staging.map_async(wgpu::MapMode::Read, .., Result::unwrap);
        self.gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..).unwrap())
    }

    fn read_export(&self, exported: &Exported) -> Vec<f32> {
        self.read(exported.buffer(), exported.offset(), exported.size())
    }

    fn heard(&self) -> Vec<&'static str> {
        self.heard.lock().unwrap().clone()
    }
}

#[test]
fn a_buffer_goes_in_and_a_result_comes_out_without_the_host() -> Result<()> {
    Application::run(|app| {
        Device::set_default(app.device.clone());
        let device = Device::auto()?;
        Device::set_default(None);
        assert_eq!(device, app.device);

        let buffer = app.buffer(&[1., 2., 3., 4., 5.], IMPORTABLE);
        let x = wgpu_30::import(&buffer, [2, 2], DType::F32, &device)?;
        assert_eq!(
            app.read_export(&wgpu_30::export(&x.mul(&x)?)?),
            [1., 4., 9., 16.]
        );
        assert_eq!(wgpu_30::export(&x)?.buffer(), &buffer);
        let counters = device.counters();
        assert_eq!(
            (counters.uploads, counters.downloads, counters.host),
            (0, 0, 0)
        );
        Ok(())
    })
}

#[test]
fn ops_before_a_flush_see_the_old_contents_and_later_ones_the_new() -> Result<()> {
    Application::run(|app| {
        let buffer = app.buffer(&[1.], IMPORTABLE);
        let x = wgpu_30::import(&buffer, [1], DType::F32, &app.device)?;
        let before = x.add(10.0)?;
        wgpu_30::flush(&app.device)?;
        app.queue
            .write_buffer(&buffer, 0, bytemuck::bytes_of(&2f32));
        assert_eq!((x.add(10.0)?.item()?, before.item()?), (12f32, 11f32));
        Ok(())
    })
}

#[test]
fn a_view_is_exported_in_place_or_else_copied() -> Result<()> {
    Application::run(|app| {
        let x = ramp(128, &app.device)?;
        let views = [
            (x.narrow(0, 64, 2)?, 256, [64., 65.]),
            (x.narrow(0, 3, 2)?, 0, [3., 4.]),
            (x.slice(0, 0..4, 2)?, 0, [0., 2.]),
        ];
        for (view, offset, values) in views {
            let exported = wgpu_30::export(&view)?;
            assert_eq!((exported.offset(), exported.size()), (offset, 8));
            assert_eq!(app.read_export(&exported), values);
        }
        Ok(())
    })
}

#[test]
fn shared_buffers_are_never_written_or_reused() -> Result<()> {
    Application::run(|app| {
        let nines = Tensor::full([2], 9.0, DType::F32, &app.device)?;
        let buffer = app.buffer(&[1., 2.], IMPORTABLE);
        wgpu_30::import(&buffer, [2], DType::F32, &app.device)?.copy_from(&nines)?;
        let result = ramp(2, &app.device)?;
        let exported = wgpu_30::export(&result)?.buffer().clone();
        result.copy_from(&nines)?;
        let later: Vec<_> = (0..8).map(|_| nines.add(1.0)).collect::<Result<_>>()?;
        assert_eq!(later[7].to_vec::<f32>()?, [10., 10.]);
        assert_eq!(app.read(&buffer, 0, 8), [1., 2.]);
        assert_eq!(app.read(&exported, 0, 8), [0., 1.]);
        Ok(())
    })
}

#[test]
fn what_cannot_be_shared_is_refused_by_name() -> Result<()> {
    Application::run(|app| {
        let (good, host) = (app.buffer(&[0.; 4], IMPORTABLE), Device::open("ndarray")?);
        let unreadable = app.buffer(&[0.; 4], BufferUsages::STORAGE);
        let import =
            |buffer, len, dtype, device| wgpu_30::import(buffer, [len], dtype, device).map(drop);
        let refusals = [
            (
                import(&good, 5, DType::F32, &app.device),
                "20 bytes of a buffer of 16",
            ),
            (import(&good, 4, DType::Bool, &app.device), "found bool"),
            (import(&unreadable, 4, DType::F32, &app.device), "COPY_SRC"),
            (import(&good, 4, DType::F32, &host), "not a wgpu device"),
            (
                wgpu_30::export(&ramp(2, &host)?).map(drop),
                "not a wgpu device",
            ),
            (wgpu_30::export(&ramp(0, &app.device)?).map(drop), "empty"),
        ];
        for (outcome, clue) in refusals {
            assert!(
                outcome
                    .as_ref()
                    .is_err_and(|e| e.to_string().contains(clue)),
                "{outcome:?}"
            );
        }
        Ok(())
    })
}

#[test]
fn each_side_hears_only_of_its_own_errors() -> Result<()> {
    Application::run(|app| {
        let buffer = app.buffer(&[1.], IMPORTABLE);
        let x = wgpu_30::import(&buffer, [1], DType::F32, &app.device)?;
        buffer.destroy();
        assert!(matches!(x.add(1.0), Err(Error::Backend { .. })));
        assert_eq!(app.heard(), [""; 0]);

        app.queue.write_buffer(&buffer, 0, &[0; 4]);
        assert_eq!(app.heard(), ["error"]);
        assert_eq!(ramp(2, &app.device)?.to_vec::<f32>()?, [0., 1.]);
        Ok(())
    })
}

#[test]
fn after_a_refused_submission_no_stale_value_is_read() -> Result<()> {
    Application::run(|app| {
        let buffer = app.buffer(&[1.], IMPORTABLE);
        let sum = wgpu_30::import(&buffer, [1], DType::F32, &app.device)?.add(1.0)?;
        buffer.destroy();
        assert!(matches!(sum.item::<f32>(), Err(Error::Backend { .. })));
        assert!(matches!(sum.item::<f32>(), Err(Error::DeviceLost { .. })));
        assert_eq!(app.heard(), [""; 0]);
        let again = wgpu_30::share_device(&app.gpu, &app.queue)?;
        assert_eq!(ramp(2, &again)?.to_vec::<f32>()?, [0., 1.]);
        Ok(())
    })
}

#[test]
fn both_sides_hear_of_a_loss() -> Result<()> {
    let calls: [fn(&Tensor) -> Result<()>; 3] = [
        |x| x.device().sync(),
        |x| x.to_vec::<f32>().map(drop),
        |x| pollster::block_on(x.to_vec_async::<f32>()).map(drop),
    ];
    calls.into_iter().try_for_each(|call| {
        Application::run(|app| {
            let x = ramp(2, &app.device)?;
            app.gpu.destroy();
            assert!(matches!(call(&x), Err(Error::DeviceLost { .. })));
            app.gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
            assert_eq!(app.heard(), ["lost"]);
            Ok(())
        })
    })
}

#[test]
fn a_wgsl_kernel_runs_where_it_can_and_its_decomposition_elsewhere() -> Result<()> {
    Application::run(|app| {
        let run = |x: Tensor| {
            EachElement("y[i] = x[i] + f32(len);")
                .on(&x)?
                .slice(0, ..2, 1)?
                .to_vec::<f32>()
        };
        let x = ramp(70_000, &app.device)?;
        assert_eq!(run(x.narrow(0, 0, 2)?)?, [2., 3.]);
        assert_eq!(run(x.narrow(0, 64, 3)?)?, [67., 68.]);
        assert_eq!(run(x.narrow(0, 1, 2)?)?, [3., 4.]);
        assert_eq!(run(x.slice(0, ..4, 2)?)?, [2., 4.]);
        // The first needs too many workgroups.
        for declined in [x, ramp(2, &Device::open("ndarray")?)?] {
            assert_eq!(run(declined)?, [-1., -1.]);
        }
        let flags = Tensor::zeros([4], DType::Bool, &app.device)?;
        assert_eq!(
            EachElement("y[0] = 0.0;").on(&flags)?.to_vec::<bool>()?,
            [true; 4]
        );
        Ok(())
    })
}
