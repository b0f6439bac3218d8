//! `auto` and `gpu` among devices that open and then do not work. Each test has a process of its
//! own, in which these outrank the other tests' plugins.

use crate::devices::is_alone;
use crate::support::{floats, plain, ready, tensor};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use tensorport_runtime::plugin::{Backend, Buffer, Offer, Plugin, Request, register};
use tensorport_runtime::{
    Counters, DType, Device, DeviceClass, DeviceInfo, DeviceOptions, Error, Result, Tensor, compile,
};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    DoesNotOpen,
    DoesNotCompile,
    Declines,
    Panics,
    ReadsZeros,
    None,
}

const FAULTS: [Fault; 6] = {
    use Fault::*;
    [
        DoesNotOpen,
        DoesNotCompile,
        Declines,
        Panics,
        ReadsZeros,
        None,
    ]
};

static PREPARED: AtomicUsize = AtomicUsize::new(0);
static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));

/// A plugin with a GPU for each of [`FAULTS`].
struct Faulty;

impl Plugin for Faulty {
    fn name(&self) -> &'static str {
        "faulty"
    }

    fn rank(&self) -> i32 {
        1000
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        Ok(vec![
            DeviceInfo::new(
                "a faulty GPU",
                DeviceClass::DiscreteGpu
            );
            FAULTS.len()
        ])
    }

    fn open(&self, index: usize, _: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        match FAULTS[index] {
            Fault::DoesNotOpen => Err(Error::unavailable("faulty:0", "it is busy")),
            fault => Ok(Arc::new(Gpu {
                fault,
                inner: plain().backend().clone(),
            })),
        }
    }
}

struct Gpu {
    fault: Fault,
    inner: Arc<dyn Backend>,
}

// SAFETY: buffers and kernels are the inner backend's.
unsafe impl Backend for Gpu {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.inner.alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffer is the inner backend's.
        unsafe { self.inner.write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        if self.fault == Fault::ReadsZeros {
            bytes.fill(0);
            return Ok(());
        }
        // SAFETY: the buffer is the inner backend's.
        unsafe { self.inner.read(buffer, start, bytes) }
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        PREPARED.fetch_add(1, Relaxed);
        match self.fault {
            Fault::DoesNotCompile => Err(Error::backend("faulty:1", "an unknown qualifier")),
            Fault::Declines => Ok(Offer::decline("it has no kernels")),
            Fault::Panics => std::panic::resume_unwind(Box::new("a bad compiler")),
            _ => self.inner.prepare(request),
        }
    }
}

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn with_faulty_gpus(environment: &[(&str, &str)], test: impl FnOnce() -> Result<()>) -> Result<()> {
    if !is_alone(environment) {
        return Ok(());
    }
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    register(Faulty)?;
    test()
}

#[test]
fn each_faulty_gpu_is_tried_once_and_passed_over_with_its_reason() -> Result<()> {
    with_faulty_gpus(&[], || {
        let device = ready(Device::open_async("auto"))?;
        assert_eq!(device.to_string(), "faulty:5");
        assert_eq!(
            (device.counters(), device.memory()),
            (Counters::default(), plain().memory())
        );

        let prepared = PREPARED.load(Relaxed);
        assert_eq!(
            [Device::auto()?, Device::open("gpu")?],
            [device.clone(), device]
        );
        assert_eq!(PREPARED.load(Relaxed), prepared);

        let reasons = [
            "it is busy",
            "an unknown qualifier",
            "no kernels",
            "a bad compiler",
            "gives [0.0,",
        ];
        let warnings = WARNINGS.0.lock().unwrap();
        assert_eq!(warnings.len(), reasons.len(), "{warnings:?}");
        for (index, (warning, reason)) in warnings.iter().zip(reasons).enumerate() {
            assert!(
                warning.starts_with(&format!("faulty:{index} is unavailable")),
                "{warning}"
            );
            assert!(warning.contains(reason), "{warning}");
        }
        Ok(())
    })
}

#[test]
fn a_gpu_that_is_named_is_never_tried_or_replaced() -> Result<()> {
    with_faulty_gpus(&[("TENSORPORT_DEVICE", "faulty:1,ndarray")], || {
        assert_eq!(Device::auto()?.to_string(), "faulty:1");
        assert_eq!(PREPARED.load(Relaxed), 0);
        assert_eq!(Device::open("gpu")?.to_string(), "faulty:5");
        assert_eq!(Device::open("faulty:4")?.to_string(), "faulty:4");
        Ok(())
    })
}

#[test]
fn a_trial_stays_out_of_a_trace() -> Result<()> {
    with_faulty_gpus(&[], || {
        let moved = compile(|x: Vec<Tensor>| Ok(vec![x[0].neg()?.to_device(&Device::auto()?)?]));
        let result = moved.call([tensor(&[1f32, 2.], &[2], &plain())])?.remove(0);
        assert_eq!(result.device().to_string(), "faulty:5");
        assert_eq!(floats(&result), [-1., -2.]);
        Ok(())
    })
}
