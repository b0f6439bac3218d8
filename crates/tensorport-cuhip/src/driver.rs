//! The [`Driver`] that loads the portable kernels and launches them.

use crate::graph::Graph;
use crate::in_flight::{Access, Accesses};
use crate::memory::Sharing;
use crate::{Handle, Memory, OwnKernels, Queue, Vendor, pdl, peer};
use smallvec::SmallVec;
use std::ffi::{CString, c_int, c_void};
use std::ptr;
use std::sync::{Arc, LazyLock};
use tensorport_core::{Backend, Buffer, DType, Error, Offer, Replay, Request, Result};
use tensorport_core::{Interop, PeerCopy};
use tensorport_gpu::{Capabilities, Command, Dispatch, Driver, GpuBackend, Pipeline, Source};
use tensorport_vendor::Cache;

/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`.
const MAX_DYNAMIC_SHARED_BYTES: c_int = 8;
/// What a CUDA kernel may share without asking for more.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

static CACHE: LazyLock<Cache> = LazyLock::new(|| Cache::from_environment("", 256 << 20));

/// A backend that runs on `queue`. It offers `own_kernels` first, and then the portable ones.
pub fn open(queue: Arc<Queue>, own_kernels: Option<Arc<dyn OwnKernels>>) -> Arc<dyn Backend> {
    Arc::new(GpuBackend::new(Arc::new(StreamDriver {
        sharing: Sharing(queue.clone()),
        queue,
        own_kernels,
    })))
}

struct StreamDriver {
    queue: Arc<Queue>,
    own_kernels: Option<Arc<dyn OwnKernels>>,
    sharing: Sharing,
}

impl StreamDriver {
    fn binary(&self, source: &Source) -> Result<Vec<u8>, String> {
        let gpu = self.queue.gpu;
        // hiprtc has one version number for all its releases; the driver's tells them apart.
        let (compiler, driver) = (
            gpu.compiler.identity(&gpu.target)?,
            gpu.api.version.to_string(),
        );
        CACHE.get_or_compile(&[&compiler, &driver, &source.text], || {
            gpu.compiler.compile(&source.text, &gpu.target)
        })
    }

    /// # Safety
    /// As for [`Driver::dispatch`].
    #[inline]
    unsafe fn dispatch_on(&self, dispatch: &Dispatch<'_>, stream: Handle) -> Result<()> {
        let module = dispatch.pipeline.downcast::<Module>()?;
        let mut addresses = SmallVec::<[u64; 16]>::new();
        for (binding, &access) in dispatch.bindings.iter().zip(&module.accesses) {
            let memory = binding.buffer.downcast::<Memory>()?;
            addresses.push(memory.address_for(access)? + binding.offset);
        }
        let mut arguments = SmallVec::<[*const c_void; 17]>::new();
        arguments.extend(
            addresses
                .iter()
                .map(|address| ptr::from_ref(address).cast()),
        );
        arguments.push(dispatch.parameters.as_ptr().cast());

        let ([x, y, z], [width, height, depth]) = (dispatch.groups, module.group_size);
        let (function, shared, arguments) =
            (module.function, module.shared_bytes, arguments.as_ptr());
        // Only a graph's launches follow each other so closely that the gaps count.
        let is_captured = stream != self.queue.stream();
        if let Some(launch) = module.launch_pdl.filter(|_| is_captured) {
            let config = pdl::Config {
                grid_dim: dispatch.groups,
                block_dim: module.group_size,
                shared_bytes: shared,
                stream,
                attributes: &pdl::ENABLED,
                attribute_count: 1,
            };
            // SAFETY: the arguments are those that the source describes, and the call copies them.
            // The kernel was compiled to wait for the one before it.
            let launch = |_: &_| unsafe { launch(&config, function, arguments, ptr::null()) };
            return self.queue.call("launching a kernel", launch);
        }
        // SAFETY: the arguments are those that the source describes, and the call copies them.
        self.queue.call("launching a kernel", |calls| unsafe {
            (calls.launch)(
                function,
                x,
                y,
                z,
                width,
                height,
                depth,
                shared,
                stream,
                arguments,
                ptr::null(),
            )
        })
    }

    /// # Safety
    /// As for [`Driver::record`].
    unsafe fn capture(&self, command: &Command<'_>, stream: Handle) -> Result<()> {
        match (command, &self.own_kernels) {
            // SAFETY: a recorded dispatch binds this driver's buffers as its pipeline expects.
            (Command::Dispatch(dispatch), _) => unsafe { self.dispatch_on(dispatch, stream) },
            // SAFETY: a recorded launch suits its kernel, and carries that kernel's scratch memory.
            (Command::Launch(kernel, launch), Some(own)) => unsafe {
                own.capture(*kernel, launch, stream)
            },
            (Command::Launch(..), None) => Err(Error::invalid_argument(
                "record",
                "the kernel is another device's",
            )),
            // After this kind of error, `record` leaves the commands to be queued one by one.
            _ => Err(Error::backend(
                self.name(),
                "it cannot capture such a command",
            )),
        }
    }
}

// SAFETY: a buffer has room for its elements, and kernels are built from their source or request.
unsafe impl Driver for StreamDriver {
    fn name(&self) -> &str {
        self.queue.name()
    }

    fn capabilities(&self) -> Capabilities {
        self.queue.gpu.capabilities.clone()
    }

    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        Ok(Buffer::new(
            dtype,
            len,
            Memory::new(&self.queue, dtype.bytes_for(len))?,
        ))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches that the bytes fit.
        unsafe { self.queue.upload(Memory::address_of(buffer)?, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let address = Memory::address_to_read(buffer)? + buffer.dtype().bytes_for(start) as u64;
        // SAFETY: the caller vouches that the buffer holds that many bytes from there.
        unsafe { self.queue.download(address, bytes) }
    }

    fn sync(&self) -> Result<()> {
        self.queue.wait()
    }

    fn load(&self, source: &Source) -> Result<Pipeline> {
        let binary = self.binary(source).map_err(|complaint| {
            Error::backend(
                self.name(),
                format!("compiling {}: {complaint}", source.entry),
            )
        })?;
        Module::load(&self.queue, source, &binary).map(Pipeline::new)
    }

    unsafe fn dispatch(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        // SAFETY: the dispatch binds this driver's buffers as its pipeline expects, and the queue's
        // stream orders it after the work that wrote them.
        unsafe { self.dispatch_on(dispatch, self.queue.stream()) }
    }

    unsafe fn copy_peer(&self, copy: &PeerCopy<'_>) -> Result<bool> {
        // SAFETY: the caller vouches that both buffers have room, and no other user.
        unsafe { peer::copy(copy) }
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(&self.sharing)
    }

    fn prepare(&self, request: &Request) -> Result<Option<Offer>> {
        self.own_kernels
            .as_ref()
            .map_or(Ok(None), |own| own.prepare(request))
    }

    unsafe fn record(&self, commands: &[Command<'_>]) -> Result<Option<Box<dyn Replay>>> {
        let (own_kernels, accesses) = (self.own_kernels.clone(), accesses_of(commands)?);
        let graph = Graph::capture(&self.queue, own_kernels, accesses, |stream| {
            // SAFETY: the commands are valid for this driver, and `stream` is the one being
            // captured.
            commands
                .iter()
                .try_for_each(|command| unsafe { self.capture(command, stream) })
        });
        match graph {
            Ok(graph) => Ok(Some(Box::new(graph))),
            // Other code in the process can spoil a capture by waiting for the whole device. Had
            // a launch itself been at fault, it fails again when it is made alone.
            Err(error @ Error::Backend { .. }) => {
                log::warn!("launching a plan's kernels one by one, because {error}");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

/// What a recording of `commands` does to each buffer.
fn accesses_of(commands: &[Command<'_>]) -> Result<Accesses> {
    let mut uses = Vec::new();
    for command in commands {
        match command {
            Command::Dispatch(dispatch) => {
                let accesses = &dispatch.pipeline.downcast::<Module>()?.accesses;
                let buffers = dispatch.bindings.iter().map(|binding| binding.buffer);
                uses.extend(buffers.zip(accesses.iter().copied()));
            }
            // The backend makes packed inputs itself, so no copy has them.
            Command::Launch(_, launch) => {
                let outputs = launch.outputs().iter().copied();
                let written = outputs.chain(launch.scratch()).chain(launch.status());
                uses.extend(written.map(|buffer| (buffer, Access::Write)));
                uses.extend(launch.inputs().iter().map(|&buffer| (buffer, Access::Read)));
            }
            // Capturing refuses it.
            _ => {}
        }
    }
    let mut accesses = Accesses::new();
    for (buffer, access) in uses {
        let address = buffer.downcast::<Memory>()?.address();
        let known = accesses.entry(address).or_insert(access);
        *known = access.max(*known);
    }
    Ok(accesses)
}

/// One kernel's binary, on the device.
struct Module {
    queue: Arc<Queue>,
    handle: Handle,
    function: Handle,
    group_size: [u32; 3],
    shared_bytes: u32,
    /// What it does to each binding.
    accesses: Vec<Access>,
    /// Present if both the kernel and the driver allow it.
    launch_pdl: Option<pdl::Launch>,
}

impl Module {
    fn load(queue: &Arc<Queue>, source: &Source, binary: &[u8]) -> Result<Self> {
        let entry =
            CString::new(&*source.entry).map_err(|error| Error::invalid_argument("load", error))?;
        let (mut handle, function) = (Handle::NULL, Handle::NULL);
        // SAFETY: the compiler made this binary for this GPU.
        queue.allocating("loading a kernel", binary.len(), |calls| unsafe {
            (calls.module_load)(&mut handle, binary.as_ptr())
        })?;
        let (group_size, shared_bytes) = (source.group_size, source.shared_bytes);
        let launch_pdl = pdl::launcher(queue.gpu.api).filter(|_| source.dependent_launch);
        let access = |&writes| if writes { Access::Write } else { Access::Read };
        let mut module = Self {
            queue: queue.clone(),
            handle,
            function,
            group_size,
            shared_bytes,
            accesses: source.writes.iter().map(access).collect(),
            launch_pdl,
        };
        // SAFETY: the module is loaded, and the name is terminated.
        queue.allocating("finding a kernel", binary.len(), |calls| unsafe {
            (calls.module_function)(&mut module.function, handle, entry.as_ptr())
        })?;
        if queue.gpu.api.vendor == Vendor::Nvidia && shared_bytes > DEFAULT_SHARED_BYTES {
            // SAFETY: the function is the module's.
            queue.call("asking for shared memory", |calls| unsafe {
                (calls.function_set)(
                    module.function,
                    MAX_DYNAMIC_SHARED_BYTES,
                    shared_bytes as c_int,
                )
            })?;
        }
        Ok(module)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is this value's alone, and the queue has drained.
        self.queue
            .release(|| unsafe { (self.queue.calls().module_unload)(self.handle) });
    }
}
