//! What the backend needs from a graphics or compute API.

mod capabilities;
mod dispatch;

pub use capabilities::{Capabilities, Language};
pub use dispatch::{Binding, Command, Dispatch, Pipeline, Source};

use std::{any::Any, future::ready, ops::Range};
use tensorport_core::{BoxFuture, Buffer, DType, DeviceInfo, Offer, Replay, Request, Result};
use tensorport_core::{Interop, PeerCopy};

/// One open GPU with one queue, on which writes, dispatches and reads take effect in the order of
/// their calls, from whichever threads. Each dispatch sees all that earlier ones wrote.
///
/// A [`Buffer`] or a [`Pipeline`] may be dropped while queued work needs it; the driver keeps it
/// until then.
///
/// A method that a later release adds has a default.
///
/// # Safety
/// As for [`Backend`](tensorport_core::Backend). A [`Pipeline`] must also run the [`Source`] that
/// it was loaded from.
pub unsafe trait Driver: Any + Send + Sync {
    /// The device's name in errors, such as `cuda:0`.
    fn name(&self) -> &str;

    /// What the device can do. The backend asks once, and never exceeds a limit.
    fn capabilities(&self) -> Capabilities;

    /// As [`Backend::alloc`](tensorport_core::Backend::alloc). The memory starts on a multiple of
    /// 16 bytes, and its size is rounded up to a multiple of 4 at least.
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer>;

    /// As [`Backend::write`](tensorport_core::Backend::write).
    ///
    /// # Safety
    /// As there.
    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()>;

    /// As [`Backend::read`](tensorport_core::Backend::read): `start` counts elements.
    ///
    /// # Safety
    /// As there.
    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()>;

    /// Waits for the queue, and reports any failure of the device itself.
    fn sync(&self) -> Result<()>;

    /// Compiles a kernel for the device. Several threads may call this at once.
    fn load(&self, source: &Source) -> Result<Pipeline>;

    /// Queues one run of a kernel.
    ///
    /// # Safety
    /// The pipeline and the buffers are this driver's, and the bindings and parameters are those
    /// that its [`Source`] describes. With them the kernel stays inside its bindings.
    unsafe fn dispatch(&self, dispatch: &Dispatch<'_>) -> Result<()>;

    /// As [`Backend::read_async`](tensorport_core::Backend::read_async).
    ///
    /// # Safety
    /// As there.
    unsafe fn read_async(
        &self,
        buffer: &Buffer,
        elements: Range<usize>,
    ) -> BoxFuture<'static, Result<Vec<u8>>> {
        let mut bytes = vec![0; buffer.dtype().bytes_for(elements.len())];
        // SAFETY: the caller vouches that this driver's buffer holds `elements`, all written, and
        // `bytes` has their size.
        let result = unsafe { self.read(buffer, elements.start, &mut bytes) };
        Box::pin(ready(result.map(|()| bytes)))
    }

    /// As [`Backend::copy_peer`](tensorport_core::Backend::copy_peer).
    ///
    /// # Safety
    /// As there.
    unsafe fn copy_peer(&self, _copy: &PeerCopy<'_>) -> Result<bool> {
        Ok(false)
    }

    /// As [`Backend::interop`](tensorport_core::Backend::interop).
    fn interop(&self) -> Option<&dyn Interop> {
        None
    }

    /// As [`Backend::info`](tensorport_core::Backend::info).
    fn info(&self) -> Option<DeviceInfo> {
        None
    }

    /// The driver's own answer to a request, such as a kernel that calls the vendor's library. The
    /// backend asks this first, and with `None` goes on to the portable kernel.
    fn prepare(&self, _request: &Request) -> Result<Option<Offer>> {
        Ok(None)
    }

    /// Records commands, without running them, so that they can be queued again and again as one.
    /// Every kernel among them is compiled already. With `None`, they are queued one by one.
    ///
    /// The backend keeps the pipelines, and any scratch buffers, for as long as the recording.
    ///
    /// # Safety
    /// Each command could be passed to [`dispatch`](Self::dispatch) or
    /// [`Kernel::launch`](tensorport_core::Kernel::launch).
    unsafe fn record(&self, _commands: &[Command<'_>]) -> Result<Option<Box<dyn Replay>>> {
        Ok(None)
    }
}
