//! cuBLASLt, started on one device.

use super::api::{self, Attribute, Calls, Status};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use tensorport_core::{DType, Error, Result};
use tensorport_cuhip::{Handle, Queue, text};

/// The most scratch memory that an algorithm may ask for: what NVIDIA advises for Hopper and later.
pub(crate) const WORKSPACE_BYTES: usize = 32 << 20;

/// What picks one of the library's kernels: the algorithm, the dtype, the epilogue, and which
/// operands are transposed. Sizes are no part of it.
pub(crate) type Code = ([u64; 8], DType, u32, [bool; 2]);

/// The library's handle.
pub(crate) struct Session {
    pub(crate) calls: &'static Calls,
    pub(crate) queue: Arc<Queue>,
    pub(crate) handle: Handle,
    /// The kernels that have been loaded ahead of a launch.
    pub(crate) loaded: Mutex<HashSet<Code>>,
}

impl Session {
    pub(crate) fn new(calls: &'static Calls, queue: &Arc<Queue>) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: it only writes the handle.
        let status = queue.in_context(|| unsafe { (calls.create)(&mut handle) });
        check(calls, queue, status)?;
        Ok(Self {
            calls,
            queue: queue.clone(),
            handle,
            loaded: Mutex::default(),
        })
    }

    #[inline]
    pub(crate) fn check(&self, status: Status) -> Result<()> {
        check(self.calls, &self.queue, status)
    }

    /// A descriptor from `create`, which the other two calls change and destroy.
    pub(crate) fn descriptor(
        &self,
        create: impl FnOnce(&mut Handle) -> Status,
        set: Setter,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Descriptor> {
        let mut handle = Handle::NULL;
        self.check(create(&mut handle))?;
        Ok(Descriptor {
            handle,
            set,
            destroy,
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: every kernel held this session and is gone, and the queue has drained.
        self.queue
            .release(|| unsafe { (self.calls.destroy)(self.handle) });
    }
}

#[inline]
fn check(calls: &Calls, queue: &Queue, status: Status) -> Result<()> {
    match status {
        0 => Ok(()),
        api::ALLOC_FAILED => Err(Error::out_of_memory(queue.name(), WORKSPACE_BYTES)),
        _ => {
            // The library does not say when the cause is a lost device.
            queue.wait()?;
            // SAFETY: every status has a static string.
            let message = unsafe { text((calls.error_text)(status)) };
            Err(Error::backend(queue.name(), format!("cuBLASLt: {message}")))
        }
    }
}

type Setter = unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> Status;

/// One of the library's descriptions of a matrix, an operation or a preference.
pub(crate) struct Descriptor {
    pub(crate) handle: Handle,
    set: Setter,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

impl Descriptor {
    #[inline]
    pub(crate) fn set<T>(&mut self, attribute: &Attribute<T>, value: T) -> Status {
        // SAFETY: the descriptor is alive and not shared, and the call copies that many bytes.
        unsafe {
            (self.set)(
                self.handle,
                attribute.0,
                (&raw const value).cast(),
                size_of::<T>(),
            )
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's alone. Queued work does not read descriptors.
        unsafe { (self.destroy)(self.handle) };
    }
}
