//! One wgpu device as a [`Driver`].

use crate::batch::{Batch, Recording};
use crate::limits::{self, Settings};
use crate::platform::{self, Watcher};
use crate::{
    adapters,
    health::Health,
    memory::Memory,
    pipeline::Compiled,
    queue::{BATCH_COMMANDS, Queue},
    read::Reading,
};
use std::{ops::Range, sync::Arc};
use tensorport_core::{BoxFuture, Buffer, DType, DeviceInfo, Error, Replay, Result};
use tensorport_gpu::{Capabilities, Command, Dispatch, Driver, Pipeline, Source};

/// A blocking read goes in pieces, so that it does not need a large tensor's memory twice.
const READ_BYTES: usize = 32 << 20;

pub(crate) struct WgpuDriver {
    pub queue: Arc<Queue>,
    #[cfg(feature = "wgpu-30")]
    pub custom_kernels: crate::custom::KernelCache,
    identity: Option<String>,
    watcher: Watcher,
}

impl WgpuDriver {
    pub fn new(
        health: Arc<Health>,
        queue: wgpu::Queue,
        settings: Settings,
        identity: Option<String>,
    ) -> Result<Self> {
        Ok(Self {
            queue: Arc::new(Queue::new(health, queue, settings)?),
            identity,
            #[cfg(feature = "wgpu-30")]
            custom_kernels: crate::custom::KernelCache::new(),
            watcher: Watcher::default(),
        })
    }

    pub fn describe(&self) -> DeviceInfo {
        let device = &self.queue.health.device;
        adapters::describe(
            &device.adapter_info(),
            self.identity.clone(),
            device.features(),
            &device.limits(),
        )
    }

    fn start_read(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Reading> {
        Reading::start(&self.queue, &buffer.downcast::<Memory>()?.raw, bytes)
    }
}

// SAFETY: a buffer has room for its elements, and a pipeline is compiled from its source.
unsafe impl Driver for WgpuDriver {
    fn name(&self) -> &str {
        &self.queue.health.name
    }

    fn capabilities(&self) -> Capabilities {
        let device = &self.queue.health.device;
        let mut capabilities =
            limits::capabilities(&device.adapter_info(), device.features(), &device.limits());
        capabilities.max_work = self.queue.safeguards.max_work;
        capabilities
    }

    fn info(&self) -> Option<DeviceInfo> {
        Some(self.describe())
    }

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        let allocate = || self.queue.heap.allocate(dtype.bytes_for(len) as u64);
        let memory = match allocate() {
            // Dropped buffers keep their memory until the work that uses them is done.
            Err(Error::OutOfMemory { .. }) if self.queue.sync().is_ok() => allocate(),
            result => result,
        };
        Ok(Buffer::new(dtype, len, memory?))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        self.queue.write(&buffer.downcast::<Memory>()?.raw, bytes)
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        platform::block_on(self.name(), "`Tensor::to_vec_async`", async {
            let offsets = (buffer.dtype().bytes_for(start)..).step_by(READ_BYTES);
            for (piece, offset) in bytes.chunks_mut(READ_BYTES).zip(offsets) {
                let reading = self.start_read(buffer, offset..offset + piece.len())?;
                reading.wait(|bytes| piece.copy_from_slice(bytes)).await?;
            }
            Ok(())
        })
    }

    unsafe fn read_async(
        &self,
        buffer: &Buffer,
        elements: Range<usize>,
    ) -> BoxFuture<'static, Result<Vec<u8>>> {
        let dtype = buffer.dtype();
        let bytes = dtype.bytes_for(elements.start)..dtype.bytes_for(elements.end);
        let started = self.start_read(buffer, bytes).map(|reading| {
            (
                self.watcher
                    .watch(&self.queue.health, reading.submission.clone()),
                reading,
            )
        });
        Box::pin(async move {
            let (done, reading) = started?;
            done.await?;
            reading.finish(<[u8]>::to_vec).await
        })
    }

    fn sync(&self) -> Result<()> {
        if !self.queue.safeguards.breadcrumbs {
            return self.queue.sync();
        }
        platform::block_on(self.name(), "`Tensor::to_vec_async`", async {
            Reading::of_breadcrumbs(&self.queue)?.wait(|_| ()).await
        })
    }

    fn load(&self, source: &Source) -> Result<Pipeline> {
        Compiled::portable(&self.queue.health, source).map(Pipeline::new)
    }

    unsafe fn dispatch(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        self.queue.enqueue(dispatch.work, |batch| {
            batch.dispatch(&self.queue.heap, dispatch)
        })
    }

    unsafe fn record(&self, commands: &[Command<'_>]) -> Result<Option<Box<dyn Replay>>> {
        let (queue, mut batch, mut parts) = (&self.queue, Batch::default(), Vec::new());
        let mut make_room = |batch: &mut Batch, work| {
            // What is not encoded ahead goes in parts, so that the device can start on the first.
            let is_full = !queue.pacing.encodes_ahead && batch.commands >= BATCH_COMMANDS;
            if is_full || !batch.has_room(work, queue.safeguards.max_work) {
                parts.push(std::mem::take(batch));
            }
        };
        for command in commands {
            match command {
                Command::Dispatch(dispatch) => {
                    make_room(&mut batch, dispatch.work);
                    batch.dispatch(&queue.heap, dispatch)?;
                }
                #[cfg(feature = "wgpu-30")]
                Command::Launch(kernel, launch)
                    if let Some(kernel) = crate::custom::as_wgsl(*kernel) =>
                {
                    make_room(&mut batch, kernel.work());
                    kernel.add_to(&mut batch, launch)?;
                }
                _ => return Ok(None),
            }
        }
        let parts = parts
            .into_iter()
            .chain([batch])
            .map(|part| queue.keep(part).map(Arc::new));
        Ok(Some(Box::new(Replayer {
            queue: queue.clone(),
            parts: parts.collect::<Result<_>>()?,
        })))
    }
}

struct Replayer {
    queue: Arc<Queue>,
    /// Each has as many commands or as much work as one submission may.
    parts: Vec<Arc<Recording>>,
}

impl Replay for Replayer {
    unsafe fn replay(&self) -> Result<()> {
        self.parts.iter().try_for_each(|part| {
            self.queue.enqueue(part.batch.work, |batch| {
                batch.replay(part);
                Ok(())
            })
        })
    }
}
