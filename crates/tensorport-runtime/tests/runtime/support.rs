//! Devices made for tests.

use crate::one_op::Composite;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_ndarray as _;
use tensorport_runtime::plugin::{Backend, Buffer, Kernel, Launch, Offer, Replay, Request};
use tensorport_runtime::{
    DType, Device, DeviceClass, DeviceInfo, DeviceOptions, Element, Error, Result, Scalar, Tensor,
};

/// A reference device of the test's own, so that its counters and its memory are too.
pub fn plain() -> Device {
    Device::open_with("ndarray", &DeviceOptions::new()).unwrap()
}

pub fn tensor<T: Element>(values: &[T], shape: &[usize], device: &Device) -> Tensor {
    Tensor::from_slice(values, shape, device).unwrap()
}

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

/// The id of a tensor's buffer. Looking marks it as exported, so look last.
pub fn buffer_id(tensor: &Tensor) -> usize {
    tensor.export_buffer().unwrap().buffer().id()
}

/// A device that behaves as a GPU does: it reports bad indices late, and records launches.
pub fn gpu_like(accepts: fn(&Request) -> bool) -> Device {
    double(accepts, |_| false)
}

/// A [`gpu_like`] device that also has kernels for these composites.
pub fn with_composites(composites: fn(&Request) -> bool) -> Device {
    double(|_| true, composites)
}

fn double(accepts: fn(&Request) -> bool, composites: fn(&Request) -> bool) -> Device {
    let backend = GpuLike {
        inner: plain().backend().clone(),
        accepts,
        composites,
        allocations: 0.into(),
        shortages: Arc::default(),
    };
    let info = DeviceInfo::new("a test double", DeviceClass::Accelerator);
    let device = Device::from_backend("double:0".parse().unwrap(), info, Arc::new(backend));
    device.set_strict(false);
    device
}

/// How many buffers a [`gpu_like`] device has asked its backend for.
pub fn allocations(device: &Device) -> usize {
    let backend: &dyn Any = &**device.backend();
    backend
        .downcast_ref::<GpuLike>()
        .unwrap()
        .allocations
        .load(Relaxed)
}

/// Makes the next `count` launches or recordings of a [`gpu_like`] device run out of memory.
pub fn run_short(device: &Device, count: usize) {
    let backend: &dyn Any = &**device.backend();
    backend
        .downcast_ref::<GpuLike>()
        .unwrap()
        .shortages
        .store(count, Relaxed);
}

fn find_scratch(shortages: &AtomicUsize) -> Result<()> {
    let is_short = shortages
        .try_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        .is_ok();
    if is_short {
        Err(Error::out_of_memory("double", 1))
    } else {
        Ok(())
    }
}

pub struct GpuLike {
    inner: Arc<dyn Backend>,
    accepts: fn(&Request) -> bool,
    composites: fn(&Request) -> bool,
    allocations: AtomicUsize,
    shortages: Arc<AtomicUsize>,
}

// SAFETY: buffers and kernels are the inner backend's.
unsafe impl Backend for GpuLike {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.allocations.fetch_add(1, Relaxed);
        self.inner.alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffers are the inner backend's.
        unsafe { self.inner.write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the buffers are the inner backend's.
        unsafe { self.inner.read(buffer, start, bytes) }
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        let kernel = match self.inner.prepare(request)? {
            Offer::Kernel(kernel) if (self.accepts)(request) => kernel,
            Offer::Declined(_) if (self.composites)(request) => {
                Arc::new(Composite(self.inner.clone()))
            }
            _ => return Ok(Offer::decline("the test says so")),
        };
        Ok(Offer::kernel(Late(
            kernel,
            self.inner.clone(),
            self.shortages.clone(),
        )))
    }

    unsafe fn record(
        &self,
        launches: &[(&dyn Kernel, Launch<'_>)],
    ) -> Result<Option<Box<dyn Replay>>> {
        find_scratch(&self.shortages)?;
        let owned = |buffers: &[&Buffer]| buffers.iter().map(|&buffer| buffer.clone()).collect();
        let recorded = launches.iter().map(|&(kernel, launch)| Recorded {
            kernel: (kernel as &dyn Any).downcast_ref::<Late>().unwrap().clone(),
            request: launch.request().clone(),
            buffers: [owned(launch.inputs()), owned(launch.outputs())],
            scalars: launch.scalars().into(),
            status: launch.status().cloned(),
        });
        Ok(Some(Box::new(Recording(recorded.collect()))))
    }
}

#[derive(Clone)]
struct Late(Arc<dyn Kernel>, Arc<dyn Backend>, Arc<AtomicUsize>);

impl Kernel for Late {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        find_scratch(&self.2)?;
        // SAFETY: the launch suits the inner kernel, and the status is the inner backend's u32.
        unsafe {
            match (self.0.launch(launch), launch.status()) {
                (Err(Error::IndexOutOfRange { .. }), Some(status)) => {
                    self.1.write(status, &1u32.to_ne_bytes())
                }
                (result, _) => result,
            }
        }
    }
}

struct Recorded {
    kernel: Late,
    request: Request,
    buffers: [Vec<Buffer>; 2],
    scalars: Vec<Scalar>,
    status: Option<Buffer>,
}

struct Recording(Vec<Recorded>);

impl Replay for Recording {
    unsafe fn replay(&self) -> Result<()> {
        self.0.iter().try_for_each(|step| {
            let [inputs, outputs] = step.buffers.each_ref().map(Vec::from_iter);
            let launch = Launch::new(&step.request, &inputs, &outputs).with_scalars(&step.scalars);
            // SAFETY: this is the launch that was recorded.
            unsafe {
                step.kernel
                    .launch(&launch.with_status(step.status.as_ref()))
            }
        })
    }
}

/// Drives a future that never has to wait.
pub fn ready<T>(future: impl Future<Output = T> + Send) -> T {
    let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
    match std::pin::pin!(future).poll(context) {
        std::task::Poll::Ready(value) => value,
        std::task::Poll::Pending => panic!("the future had to wait"),
    }
}
