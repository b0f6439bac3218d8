//! An application's own WGSL, compiled and ready to join a batch.

use crate::{batch::Batch, memory::View, pipeline::Compiled, queue::Queue};
use lru::LruCache;
use parking_lot::Mutex;
use std::{any::Any, num::NonZero, ops::Range, sync::Arc};
use tensorport_core::{Kernel, Launch, Result};
use tensorport_gpu::Dispatch;

const MAX_CACHED_KERNELS: NonZero<usize> = NonZero::new(256).unwrap();

/// A kernel's text, and which of its bindings it writes.
type Signature = (String, Vec<bool>);

/// The runtime asks for a kernel again for each new shape.
pub(crate) struct KernelCache(Mutex<LruCache<Signature, Arc<Compiled>>>);

impl KernelCache {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_CACHED_KERNELS)))
    }

    pub fn get_or_compile(&self, queue: &Queue, signature: Signature) -> Result<Arc<Compiled>> {
        if let Some(known) = self.0.lock().get(&signature) {
            return Ok(known.clone());
        }
        let compiled = Arc::new(Compiled::custom(&queue.health, &signature.0, &signature.1)?);
        self.0.lock().put(signature, compiled.clone());
        Ok(compiled)
    }
}

pub(crate) struct PreparedWgsl {
    pub queue: Arc<Queue>,
    pub compiled: Arc<Compiled>,
    pub operands: Vec<Range<u64>>,
    pub workgroups: [u32; 3],
    pub parameters: Vec<u32>,
}

impl PreparedWgsl {
    pub fn add_to(&self, batch: &mut Batch, launch: &Launch<'_>) -> Result<()> {
        let buffers = launch.inputs().iter().chain(launch.outputs());
        let mut views = Vec::with_capacity(self.operands.len());
        for (buffer, bytes) in buffers.zip(&self.operands) {
            views.push(View::new(buffer, bytes.start, bytes.end - bytes.start)?);
        }
        let buffers = self.queue.heap.bind(&self.compiled, &views)?;
        batch.run(
            &self.compiled,
            buffers,
            &self.parameters,
            self.workgroups,
            self.work(),
        );
        Ok(())
    }

    /// All that is known of it is how many words it binds.
    pub fn work(&self) -> u64 {
        let words = self
            .operands
            .iter()
            .map(|bytes| (bytes.end - bytes.start) / 4);
        words.sum::<u64>() * Dispatch::ACCESS_WORK
    }
}

impl Kernel for PreparedWgsl {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        self.queue
            .enqueue(self.work(), |batch| self.add_to(batch, launch))
    }
}

pub(crate) fn as_wgsl(kernel: &dyn Kernel) -> Option<&PreparedWgsl> {
    (kernel as &dyn Any).downcast_ref()
}
