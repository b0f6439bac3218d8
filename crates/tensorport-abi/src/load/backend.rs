//! A library's open device, behind the core's traits.

use super::device::{Device, handle, lend};
use super::event::Event;
use super::kernel::{self, LoadedKernel, Loan};
use crate::sys;
use crate::wire::{self, Arena, failure::Failure};
use std::{any::Any, future::ready, ops::Range, ptr, sync::Arc};
use tensorport_core::graph::Graph;
use tensorport_core::{
    Backend, BoxFuture, Buffer, Claim, DType, DeviceInfo, GraphCompiler, HostBytes, Interop,
    Kernel, Launch, MemorySpace, Offer, Owner, PeerCopy, Replay, Request, Result, Stream,
};

pub struct LoadedBackend {
    device: Arc<Device>,
    info: Option<DeviceInfo>,
    takes_subgraphs: bool,
    /// Only if it shares its memory.
    space: Option<MemorySpace>,
}

impl LoadedBackend {
    pub fn new(device: Device) -> Result<Self> {
        let Device { table, handle } = device;
        let (mut info, mut space) = (ptr::null(), sys::Space::default());
        // SAFETY: the device is open, and its description is copied before the next call.
        unsafe {
            attempt!(table, describe(handle, &mut info))?;
            let info = (!info.is_null()).then(|| wire::info::decode(info));
            Ok(Self {
                info: info.transpose()?,
                takes_subgraphs: table.raw.claim.is_some()
                    && table.raw.takes_subgraphs.is_none_or(|takes| takes(handle)),
                space: call!(table, space(handle, &mut space)).then_some(MemorySpace {
                    kind: space.kind,
                    index: space.index,
                }),
                device: Arc::new(device),
            })
        }
    }
}

/// [`attempt!`], for a function whose first argument is a backend's device.
macro_rules! on_device {
    ($backend:expr, $function:ident($($argument:expr),*)) => {
        attempt!($backend.device.table, $function($backend.device.handle $(, $argument)*))
    };
}

// SAFETY: the header asks the same of a plugin, and whoever loaded this one vouched for it.
unsafe impl Backend for LoadedBackend {
    fn alloc(&self, dtype: DType, count: usize) -> Result<Buffer> {
        let (dtype, mut buffer) = (dtype as sys::Dtype, Default::default());
        // SAFETY: the device is open.
        unsafe { on_device!(self, alloc(dtype, count, &mut buffer)) }?;
        let made = self.device.adopt(sys::Memory {
            buffer,
            dtype,
            count,
        })?;
        made.ok_or_else(|| self.device.gave_nothing("alloc"))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller promised that the buffer is this device's, and that the bytes fit.
        unsafe { on_device!(self, write(handle(buffer)?, bytes.as_ptr(), bytes.len())) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let (buffer, size) = (handle(buffer)?, bytes.len());
        // SAFETY: the caller promised that the buffer is this device's, and holds those elements.
        unsafe { on_device!(self, read(buffer, start, bytes.as_mut_ptr(), size)) }
    }

    fn sync(&self) -> Result<()> {
        // SAFETY: the device is open.
        unsafe { on_device!(self, sync()) }
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        let loan = match Loan::new(request, &[]) {
            Ok(loan) => loan,
            Err(error) => return Ok(Offer::decline(error.to_string())),
        };
        let (device, mut kernel) = (&self.device, Default::default());
        // SAFETY: the loan keeps the request for as long as the kernel, and an error is copied at once.
        let failure = unsafe {
            let status = call!(
                device.table,
                prepare(device.handle, loan.request, &mut kernel)
            );
            status.as_ref().map(|error| Failure::decode(error))
        };
        match failure {
            None => Ok(LoadedKernel::adopt(device, kernel, loan).map_or_else(
                || Offer::decline("it has no kernel for the op"),
                Offer::kernel,
            )),
            Some(failure) if failure.code == sys::DECLINED => Ok(Offer::Declined(failure.message)),
            Some(failure) => Err(failure.into_error(device.table.name)),
        }
    }

    fn graph_compiler(&self) -> Option<&dyn GraphCompiler> {
        self.takes_subgraphs.then_some(self)
    }

    fn info(&self) -> Option<DeviceInfo> {
        self.info.clone()
    }

    unsafe fn map(&self, dtype: DType, file: &HostBytes) -> Result<Option<Buffer>> {
        let (dtype, bytes, mut mapped) =
            (dtype as sys::Dtype, (**file).as_ref(), Default::default());
        let owner = || lend(Box::new(file.clone()));
        // SAFETY: the owner keeps the bytes where they are until the plugin releases it.
        unsafe {
            on_device!(
                self,
                map(dtype, bytes.as_ptr(), bytes.len(), owner(), &mut mapped)
            )
        }?;
        self.device.adopt(mapped)
    }

    unsafe fn copy_peer(&self, copy: &PeerCopy<'_>) -> Result<bool> {
        let sibling = |backend: &dyn Any| {
            let device = &backend.downcast_ref::<Self>()?.device;
            ptr::eq(device.table, self.device.table).then_some(device.handle)
        };
        let (Some(from), Some(to)) = (sibling(copy.from), sibling(copy.to)) else {
            return Ok(false);
        };
        let (source, target) = (handle(copy.source)?, handle(copy.target)?);
        let (start, count, mut is_queued) = (copy.elements.start, copy.elements.len(), false);
        // SAFETY: both devices are this plugin's, and the caller promised their buffers.
        unsafe {
            on_device!(
                self,
                copy_peer(from, source, start, count, to, target, &mut is_queued)
            )
        }?;
        Ok(is_queued)
    }

    fn interop(&self) -> Option<&dyn Interop> {
        self.space.and(Some(self))
    }

    unsafe fn read_async(
        &self,
        buffer: &Buffer,
        elements: Range<usize>,
    ) -> BoxFuture<'static, Result<Vec<u8>>> {
        let (start, size) = (elements.start, buffer.dtype().bytes_for(elements.len()));
        if self.device.table.raw.read_start.is_none() {
            let mut bytes = vec![0; size];
            // SAFETY: the caller promised that the buffer is this device's, and holds the elements.
            let result = unsafe { self.read(buffer, start, &mut bytes) };
            return Box::pin(ready(result.map(|()| bytes)));
        }
        // SAFETY: the table has `read_start`, and the caller promised the buffer.
        let event =
            handle(buffer).and_then(|it| unsafe { Event::start(&self.device, it, start, size) });
        Box::pin(async { event?.bytes().await })
    }

    unsafe fn record(
        &self,
        launches: &[(&dyn Kernel, Launch<'_>)],
    ) -> Result<Option<Box<dyn Replay>>> {
        // SAFETY: the caller promised that each launch suits its kernel.
        unsafe { kernel::record(&self.device, launches) }
    }
}

impl GraphCompiler for LoadedBackend {
    fn claim(&self, graph: &Graph) -> Result<Vec<Claim>> {
        let mut arena = Arena::default();
        let mut refusals = vec![c"its plugin did not claim it".as_ptr(); graph.nodes().len()];
        let graph = wire::value::encode(graph, &mut arena)?;
        // SAFETY: there is a refusal for each node, and they are copied before the next call.
        unsafe {
            on_device!(self, claim(graph, refusals.as_mut_ptr()))?;
            let claim = |&refusal| wire::text(refusal).map_or(Claim::Claimed, Claim::Declined);
            Ok(refusals.iter().map(claim).collect())
        }
    }

    unsafe fn compile(&self, subgraph: &Graph, parameters: &[&Buffer]) -> Result<Arc<dyn Kernel>> {
        let (mut arena, mut kernel) = (Arena::default(), Default::default());
        let loan = Loan::new(&Request::of_subgraph(subgraph)?, parameters)?;
        let handles = parameters
            .iter()
            .copied()
            .map(handle)
            .collect::<Result<_>>()?;
        let subgraph = sys::Subgraph {
            size: size_of::<sys::Subgraph>(),
            graph: wire::value::encode(subgraph, &mut arena)?,
            request: loan.request,
            parameters: arena.list(handles),
            parameter_count: parameters.len(),
        };
        // SAFETY: the loan keeps the request and the parameters for as long as the kernel.
        unsafe { on_device!(self, prepare_subgraph(&subgraph, &mut kernel)) }?;
        match LoadedKernel::adopt(&self.device, kernel, loan) {
            Some(kernel) => Ok(Arc::new(kernel)),
            None => Err(self.device.gave_nothing("prepare_subgraph")),
        }
    }
}

// SAFETY: the header asks the same of a plugin, and whoever loaded this one vouched for it.
unsafe impl Interop for LoadedBackend {
    fn space(&self) -> MemorySpace {
        self.space.unwrap_or(MemorySpace::HOST)
    }

    fn address(&self, buffer: &Buffer) -> Result<u64> {
        let (buffer, mut address) = (self.device.own(buffer)?, 0);
        // SAFETY: the buffer is this plugin's, and alive.
        unsafe { on_device!(self, address(buffer, &mut address)) }?;
        Ok(address)
    }

    unsafe fn import(
        &self,
        dtype: DType,
        address: u64,
        count: usize,
        owner: Owner,
    ) -> Result<Buffer> {
        let (dtype, mut imported) = (dtype as sys::Dtype, Default::default());
        // SAFETY: the caller promised that the elements lie there while the owner lives.
        unsafe {
            on_device!(
                self,
                import_memory(dtype, address, count, lend(owner), &mut imported)
            )
        }?;
        let made = self.device.adopt(imported)?;
        made.ok_or_else(|| self.device.gave_nothing("import_memory"))
    }

    fn stream(&self) -> Option<usize> {
        let (device, mut stream) = (&self.device, 0);
        // SAFETY: the device is open.
        unsafe { call!(device.table, stream(device.handle, &mut stream)) }.then_some(stream)
    }

    fn wait_for(&self, producer: Stream) -> Result<()> {
        // SAFETY: a `Stream` names a live stream of the device that it is passed to.
        unsafe { on_device!(self, wait_for(producer.as_raw())) }
    }

    fn signal(&self, consumer: Stream) -> Result<()> {
        // SAFETY: a `Stream` names a live stream of the device that it is passed to.
        unsafe { on_device!(self, signal(consumer.as_raw())) }
    }
}
