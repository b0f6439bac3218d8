//! The one backend that every GPU plugin shares.

use crate::plan::{self, Plan, PlanKernel, Planned};
use crate::{Driver, compile::Context, composite, primitive};
use std::{any::Any, ops::Range, sync::Arc, sync::atomic::Ordering::Relaxed};
use tensorport_core::{Backend, BoxFuture, Buffer, DType, Kernel, Launch, Offer, Op};
use tensorport_core::{DeviceInfo, Error, Interop, PeerCopy, Replay, Request, Result};

/// A [`Backend`] that runs the portable kernels through a [`Driver`].
pub struct GpuBackend {
    context: Arc<Context>,
}

impl GpuBackend {
    /// A backend over an open device.
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        Self {
            context: Arc::new(Context::new(driver)),
        }
    }

    /// The driver, if it is a `D`.
    pub fn driver<D: Driver>(&self) -> Option<&D> {
        (&*self.context.driver as &dyn Any).downcast_ref()
    }

    /// How many portable kernels have been compiled for this device since it was opened.
    pub fn compiled_kernels(&self) -> usize {
        self.context.compiled.load(Relaxed)
    }
}

// SAFETY: buffers are the driver's, and each plan is made for its request and that driver.
unsafe impl Backend for GpuBackend {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.context.driver.alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffer came from `alloc`, so it is the driver's, and the caller vouches that
        // `bytes` fit in it and that nothing else uses it.
        unsafe { self.context.driver.write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the buffer came from `alloc`, so it is the driver's, and the caller vouches that
        // the elements from `start` on are inside it and written.
        unsafe { self.context.driver.read(buffer, start, bytes) }
    }

    unsafe fn read_async(
        &self,
        buffer: &Buffer,
        elements: Range<usize>,
    ) -> BoxFuture<'static, Result<Vec<u8>>> {
        // SAFETY: the buffer came from `alloc`, so it is the driver's, and the caller vouches that
        // `elements` are inside it and written.
        unsafe { self.context.driver.read_async(buffer, elements) }
    }

    unsafe fn copy_peer(&self, copy: &PeerCopy<'_>) -> Result<bool> {
        // SAFETY: this backend's buffers are the driver's, and the caller vouches for the copy.
        unsafe { self.context.driver.copy_peer(copy) }
    }

    fn interop(&self) -> Option<&dyn Interop> {
        self.context.driver.interop()
    }

    fn info(&self) -> Option<DeviceInfo> {
        self.context.driver.info()
    }

    fn sync(&self) -> Result<()> {
        self.context.driver.sync()
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        // Planning takes time and memory in proportion to the size, so this cannot wait for
        // `alloc`.
        let sizes = request
            .outputs
            .iter()
            .map(|it| it.dtype.bytes_for(it.layout.numel()));
        let most = self.context.capabilities.max_buffer_bytes;
        if let Some(bytes) = sizes.max().filter(|&bytes| bytes as u64 > most) {
            return Err(Error::out_of_memory(self.context.driver.name(), bytes));
        }
        if let Some(offer) = self.context.driver.prepare(request)? {
            return Ok(offer);
        }
        let mut plan = Plan::new(request, &self.context.capabilities);
        Ok(match fill(&mut plan) {
            Ok(()) => Offer::kernel(PlanKernel::new(self.context.clone(), plan)),
            Err(reason) => Offer::decline(reason.0),
        })
    }

    unsafe fn record(
        &self,
        launches: &[(&dyn Kernel, Launch<'_>)],
    ) -> Result<Option<Box<dyn Replay>>> {
        // SAFETY: the kernels came from `prepare`, so they belong to this context, and the caller
        // vouches that each launch's buffers hold its request's layouts.
        unsafe { plan::record(&self.context, launches) }
    }
}

/// Adds the passes that compute the plan's request.
fn fill(plan: &mut Plan<'_>) -> Planned {
    let request = plan.request;
    match request.op {
        Op::Map(ref program) => primitive::map(plan, program, plan.inputs(), plan.output(0)),
        Op::Copy => primitive::copy(plan, &plan.input(0), &plan.output(0)),
        Op::Reduce { op, axes } => {
            primitive::reduce(plan, None, op, axes, plan.inputs(), &plan.output(0))
        }
        Op::MapReduce {
            ref program,
            op,
            axes,
        } => primitive::reduce(
            plan,
            Some(program),
            op,
            axes,
            plan.inputs(),
            &plan.output(0),
        ),
        Op::Gather { axis } => primitive::gather(plan, axis),
        Op::Scatter {
            axis,
            combine,
            unique,
        } => primitive::scatter(plan, axis, combine, unique),
        _ => composite::prepare(plan),
    }
}
