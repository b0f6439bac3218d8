//! Kernels' text with no device, to check it with a vendor's compiler.

use crate::{Capabilities, Dispatch, Driver, GpuBackend, Pipeline, Source};
use parking_lot::Mutex;
use std::sync::Arc;
use tensorport_core::{Backend, Buffer, DType, Error, Offer, Request, Result};

/// Gives the kernels that a device would compile.
///
/// ```
/// use tensorport_core::{DType, Layout, Op, Operand, Request};
/// use tensorport_gpu::{Capabilities, DryRun, Language};
///
/// let operand = Operand::new(DType::BF16, Layout::dense(&[4, 8])?);
/// let copy = Request::new(Op::Copy, vec![operand.clone()], vec![operand]);
/// let dry_run = DryRun::new(Capabilities::new(Language::Cuda));
/// assert!(dry_run.sources(&copy)?[0].text.contains("__global__"));
/// assert!(dry_run.sources(&copy)?.is_empty());
/// # Ok::<(), tensorport_core::Error>(())
/// ```
pub struct DryRun {
    backend: GpuBackend,
    collector: Arc<Collector>,
}

impl DryRun {
    /// For a device with these capabilities.
    pub fn new(capabilities: Capabilities) -> Self {
        let collector = Arc::new(Collector {
            capabilities,
            sources: Mutex::default(),
        });
        Self {
            backend: GpuBackend::new(collector.clone()),
            collector,
        }
    }

    /// The kernels that `request` needs and that no earlier call gave. A request that the device
    /// would decline needs none.
    pub fn sources(&self, request: &Request) -> Result<Vec<Source>> {
        if let Offer::Kernel(kernel) = self.backend.prepare(request)? {
            kernel.compile()?;
        }
        Ok(std::mem::take(&mut self.collector.sources.lock()))
    }
}

struct Collector {
    capabilities: Capabilities,
    sources: Mutex<Vec<Source>>,
}

impl Collector {
    fn refuse<T>(&self) -> Result<T> {
        Err(Error::backend(self.name(), "it has no device"))
    }
}

// SAFETY: it has no memory, and runs nothing.
unsafe impl Driver for Collector {
    fn name(&self) -> &str {
        "a dry run"
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn load(&self, source: &Source) -> Result<Pipeline> {
        self.sources.lock().push(source.clone());
        Ok(Pipeline::new(()))
    }

    fn alloc(&self, _dtype: DType, _len: usize) -> Result<Buffer> {
        self.refuse()
    }

    unsafe fn write(&self, _buffer: &Buffer, _bytes: &[u8]) -> Result<()> {
        self.refuse()
    }

    unsafe fn read(&self, _buffer: &Buffer, _start: usize, _bytes: &mut [u8]) -> Result<()> {
        self.refuse()
    }

    fn sync(&self) -> Result<()> {
        self.refuse()
    }

    unsafe fn dispatch(&self, _dispatch: &Dispatch<'_>) -> Result<()> {
        self.refuse()
    }
}
