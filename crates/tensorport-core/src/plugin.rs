//! The whole contract between the runtime and a plugin.
//!
//! The runtime validates, broadcasts, allocates outputs, pools buffers and caches kernels. A
//! plugin finds devices, moves bytes and runs ops. It never prints, and never panics.

use crate::{Buffer, DType, DeviceInfo, DeviceOptions, HostBytes, Launch, Region, Request, Result};
use crate::{Interop, graph::Graph};
use serde::{Deserialize, Serialize};
use std::{any::Any, future::ready, ops::Range, pin::Pin, sync::Arc};

/// A future on the heap. It is `Send` everywhere but in a browser.
#[cfg(not(target_family = "wasm"))]
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
/// A future on the heap. It is `Send` everywhere but in a browser.
#[cfg(target_family = "wasm")]
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// A family of devices. Link one with [`register_plugin!`](crate::register_plugin).
pub trait Plugin: Send + Sync + 'static {
    /// The part of its devices' names before the colon: lowercase letters, digits, `-` and `_`.
    fn name(&self) -> &'static str;

    /// The devices present, in the order of their indices. With none, return
    /// [`Error::unavailable`](crate::Error::unavailable) and say what to install.
    fn probe(&self) -> Result<Vec<DeviceInfo>>;

    /// Opens the device at `index` in the list that [`probe`](Self::probe) gave.
    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>>;

    /// Other names that it answers to.
    fn aliases(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether one of its [aliases](Self::aliases) covers a device, as `wgpu-cpu` covers only
    /// software adapters.
    fn alias_covers(&self, _alias: &str, _device: &DeviceInfo) -> bool {
        true
    }

    /// Among devices of one class, `auto` takes that of the plugin with the highest rank. The
    /// bundled plugins range from -100 to 100.
    fn rank(&self) -> i32 {
        0
    }

    /// Whether it has CPUs only, so that probing it touches no GPU. Ops that another device
    /// declines run on the best such plugin.
    fn is_host(&self) -> bool {
        false
    }

    /// Whether `auto` and `gpu` may choose its devices. If not, they do not probe it either.
    fn is_automatic(&self) -> bool {
        true
    }

    /// [`probe`](Self::probe), without blocking.
    fn probe_async(&self) -> BoxFuture<'_, Result<Vec<DeviceInfo>>> {
        Box::pin(async { self.probe() })
    }

    /// [`open`](Self::open), without blocking.
    fn open_async<'a>(
        &'a self,
        index: usize,
        options: &'a DeviceOptions,
    ) -> BoxFuture<'a, Result<Arc<dyn Backend>>> {
        Box::pin(async move { self.open(index, options) })
    }
}

/// An open device: one queue, on which writes, launches and reads take effect in the order of
/// their calls, from whichever threads.
///
/// A [`Buffer`] may be dropped while queued work needs it; the backend keeps its memory until then.
///
/// # Safety
/// The runtime launches whatever [`prepare`](Self::prepare) offers, and trusts what is read back.
/// So a buffer must hold the elements that it claims, and a kernel must have been built for this
/// backend and for the request or the subgraph that it answers.
pub unsafe trait Backend: Any + Send + Sync {
    /// Room for `len` elements, at least one, holding anything. When there is none, return
    /// [`Error::out_of_memory`](crate::Error::out_of_memory): the runtime frees what it can and asks again.
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer>;

    /// Queues a copy of `bytes` to the start of `buffer`, whose other elements are then undefined.
    ///
    /// # Safety
    /// `buffer` is this backend's, `bytes` holds whole and valid elements that fit in it, and no
    /// other thread uses it during the call.
    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()>;

    /// Waits for the queue, and fills `bytes` with the elements of `buffer` from `start` on.
    ///
    /// # Safety
    /// `buffer` is this backend's and holds that many whole elements, and no other thread writes
    /// it during the call.
    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()>;

    /// Waits for the queue, and reports any failure of the device itself.
    fn sync(&self) -> Result<()>;

    /// Builds a kernel for exactly this request, or declines it. A failure is an error, never a
    /// refusal.
    ///
    /// The runtime caches the answer. It asks again for each new shape, and about kernels that it
    /// will never launch, so slow work belongs in [`Kernel::compile`], cached apart from sizes.
    fn prepare(&self, request: &Request) -> Result<Offer>;

    /// What compiles parts of a graph into one kernel each, if it has such a thing.
    fn graph_compiler(&self) -> Option<&dyn GraphCompiler> {
        None
    }

    /// What the device is like as it was opened, if options made that differ from what was probed.
    fn info(&self) -> Option<DeviceInfo> {
        None
    }

    /// A buffer that reads `bytes` where they lie, and keeps them alive. The runtime never writes
    /// or reuses it. With `None`, the runtime allocates one and [writes](Self::write) it.
    ///
    /// # Safety
    /// `bytes` holds whole and valid elements, at least one, and gives the same ones at every call.
    /// They are a read-only mapping of a file, so the backend may drop their pages.
    unsafe fn map(&self, _dtype: DType, _bytes: &HostBytes) -> Result<Option<Buffer>> {
        Ok(None)
    }

    /// Queues a copy to or from another device, or gives `false` if it knows no direct way. The
    /// runtime asks the source's backend, then the target's, and last goes through the host.
    ///
    /// The copy takes its place in both queues. It may run beside later work that cannot tell.
    ///
    /// # Safety
    /// This is one of the copy's two backends. Each buffer is its backend's and has room for the
    /// elements, and no other thread writes the source or uses the target during the call.
    unsafe fn copy_peer(&self, _copy: &PeerCopy<'_>) -> Result<bool> {
        Ok(false)
    }

    /// How it shares memory with other libraries, if it can.
    fn interop(&self) -> Option<&dyn Interop> {
        None
    }

    /// [`read`](Self::read), without blocking. The read is queued before this returns.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn read_async(
        &self,
        buffer: &Buffer,
        elements: Range<usize>,
    ) -> BoxFuture<'static, Result<Vec<u8>>> {
        let mut bytes = vec![0; buffer.dtype().bytes_for(elements.len())];
        // SAFETY: the caller promised that `buffer` is this backend's, holds `elements` and has no
        // writer, and `bytes` has the size of those.
        let result = unsafe { self.read(buffer, elements.start, &mut bytes) };
        Box::pin(ready(result.map(|()| bytes)))
    }

    /// Records launches, without running them, so that they can be queued again and again at the
    /// cost of one. With `None`, the runtime launches them one by one.
    ///
    /// # Safety
    /// Every kernel is this backend's, and suits its launch as [`Kernel::launch`] demands.
    unsafe fn record(
        &self,
        _launches: &[(&dyn Kernel, Launch<'_>)],
    ) -> Result<Option<Box<dyn Replay>>> {
        Ok(None)
    }
}

/// A backend's answer to a [`Request`].
#[derive(Clone)]
#[non_exhaustive]
pub enum Offer {
    /// It can run the request.
    Kernel(Arc<dyn Kernel>),
    /// It cannot, for this reason. The runtime finds another way.
    Declined(String),
}

impl Offer {
    /// Accepts the request.
    pub fn kernel(kernel: impl Kernel) -> Self {
        Self::Kernel(Arc::new(kernel))
    }

    /// Declines the request.
    pub fn decline(reason: impl Into<String>) -> Self {
        Self::Declined(reason.into())
    }
}

/// An op, prepared for one [`Request`].
pub trait Kernel: Any + Send + Sync {
    /// Queues the op. It writes every element of its outputs, but a scatter only those that its
    /// indices name. Past the end of a dense output it may write up to the next multiple of 4
    /// bytes, and nothing else anywhere.
    ///
    /// # Safety
    /// `launch` carries the request that this kernel was prepared for, which follows the rules of
    /// its [`Op`](crate::Op), and that op's scalars. Each buffer is this backend's, has its
    /// operand's dtype and holds every position of its layout. The inputs hold valid elements. No
    /// output is also an input or another output, and no other thread writes an input or uses an
    /// output during the call.
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()>;

    /// Does now the slow work that the first launch would do. A plan calls this for all of its
    /// kernels, in parallel.
    fn compile(&self) -> Result<()> {
        Ok(())
    }

    /// Whether [`compile`](Self::compile) has no slow work left. A plan whose kernels all say so
    /// starts no thread.
    fn is_compiled(&self) -> bool {
        false
    }

    /// The bytes of each temporary buffer that a launch needs, given whether it has a
    /// [packed](Launch::packed) input. The runtime lends them through [`Launch::scratch`], so they
    /// count towards the device's memory and its limit.
    fn scratch(&self, _is_packed: bool) -> &[usize] {
        &[]
    }

    /// Names a form in which this kernel can read an input that never changes. Kernels that give
    /// one name for one layout share one packed copy.
    fn packing(&self, _input: usize) -> Option<&'static str> {
        None
    }

    /// Copies an input into the form that [`packing`](Self::packing) named. The copy comes back
    /// through [`Launch::packed`]; the kernel must still work without it. With `None`, it reads
    /// the form only when another kernel has made it.
    ///
    /// Other readers of the input wait meanwhile, so this must not run their work.
    ///
    /// # Safety
    /// `buffer` would suit that input in a launch.
    unsafe fn pack(&self, _input: usize, _buffer: &Buffer) -> Result<Option<Buffer>> {
        Ok(None)
    }

    /// Where [`pack`](Self::pack) puts each of an input's elements. The runtime then frees the
    /// original, and copies it back out of these regions if it is needed. So a launch that has the
    /// packed form must not read that input's own buffer. With no regions, both are kept.
    fn packed_regions(&self, _input: usize) -> Result<Vec<Region>> {
        Ok(Vec::new())
    }
}

/// Launches that [`Backend::record`] recorded.
pub trait Replay: Send + Sync {
    /// Queues them all, on the buffers and scalars that they were recorded with.
    ///
    /// # Safety
    /// Those buffers are alive, and used as [`Kernel::launch`] demands.
    unsafe fn replay(&self) -> Result<()>;
}

/// Turns parts of a compiled function into one kernel each. A backend offers one through
/// [`Backend::graph_compiler`].
///
/// In every graph that it is shown, the dims are fixed and each op follows the rules on
/// [`Op`](crate::Op). Its axes are not merged, so it may have none before the ones that it
/// works on.
pub trait GraphCompiler: Send + Sync {
    /// Answers for each node of `graph`, in order. The runtime decides where subgraphs end, so a
    /// claim must hold whichever of the node's operands turn out to be inputs.
    ///
    /// Only answers about views, ops, assignments, joins and `Contiguous` are heeded, and not those
    /// about a node that is on another device or has an empty operand. A composite that is declined
    /// is offered again as its decomposition.
    fn claim(&self, graph: &Graph) -> Result<Vec<Claim>>;

    /// Builds the kernel of a subgraph, which has only inputs, parameters and claimed nodes. Its
    /// outputs all differ, and none is an input, a parameter or a view. A failure is an error.
    ///
    /// A launch carries [`Request::of_subgraph`], with a buffer for each input and each output, and
    /// no scalars. Some kernels are never launched, so slow work belongs in [`Kernel::compile`].
    ///
    /// # Safety
    /// `parameters` has one of this backend's buffers for each of [`Graph::parameters`], which
    /// starts with its elements in row-major order. Nothing writes them while the kernel is in use,
    /// so it may keep clones of them.
    unsafe fn compile(&self, subgraph: &Graph, parameters: &[&Buffer]) -> Result<Arc<dyn Kernel>>;
}

/// A [`GraphCompiler`]'s answer about one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// It can compile the node as part of a subgraph.
    Claimed,
    /// It cannot, for this reason, which the plan prints.
    Declined(String),
}

/// A copy between two devices, which [`Backend::copy_peer`] may take on.
#[derive(Clone)]
#[non_exhaustive]
pub struct PeerCopy<'a> {
    /// The backend that holds the elements.
    pub from: &'a dyn Backend,
    /// Its buffer.
    pub source: &'a Buffer,
    /// Which elements of `source` to copy, at least one.
    pub elements: Range<usize>,
    /// The backend that is to have them.
    pub to: &'a dyn Backend,
    /// Its buffer, of the same dtype. They go to its start, and its other elements are then
    /// undefined.
    pub target: &'a Buffer,
}

impl<'a> PeerCopy<'a> {
    /// A copy of `elements` from one backend's buffer to the start of another's.
    pub fn new(
        (from, source): (&'a dyn Backend, &'a Buffer),
        elements: Range<usize>,
        (to, target): (&'a dyn Backend, &'a Buffer),
    ) -> Self {
        Self {
            from,
            source,
            elements,
            to,
            target,
        }
    }
}

/// The bytes of each [scratch](Kernel::scratch) buffer, when launches with these needs use the same
/// ones in turn.
pub fn shared_scratch<'a>(launches: impl IntoIterator<Item = &'a [usize]>) -> Vec<usize> {
    let mut most = Vec::new();
    for needs in launches {
        most.resize(most.len().max(needs.len()), 0);
        most.iter_mut()
            .zip(needs)
            .for_each(|(most, &bytes)| *most = bytes.max(*most));
    }
    most
}
