//! What lies behind each of the header's handles: a box.

use super::boundary;
use crate::sys;
use std::sync::Arc;
use tensorport_core::{Backend, BoxFuture, Buffer, Kernel, Replay, Request, Result};

/// The host's `wake`.
pub type HostWake = Option<unsafe extern "C" fn(u64)>;

pub struct OpenDevice {
    pub backend: Arc<dyn Backend>,
    pub wake: HostWake,
}

/// A kernel and its request, which is decoded once and not at each launch.
pub struct Prepared {
    pub kernel: Arc<dyn Kernel>,
    pub request: Request,
}

pub struct Reading {
    pub bytes: BoxFuture<'static, Result<Vec<u8>>>,
    pub size: usize,
    pub wake: HostWake,
}

pub trait Handle: Copy {
    type Object;

    fn new(object: Self::Object) -> Self;

    fn pointer(self) -> *mut Self::Object;

    /// # Safety
    /// The handle came from [`new`](Self::new), and is not freed during `'a`.
    #[inline]
    unsafe fn get<'a>(self) -> &'a Self::Object {
        // SAFETY: the caller promised that the box is alive.
        unsafe { &*self.pointer() }
    }
}

macro_rules! handles {
    ($($handle:ident: $object:ty,)*) => {$(
        impl Handle for sys::$handle {
            type Object = $object;

            fn new(object: $object) -> Self {
                Self(Box::into_raw(Box::new(object)).cast())
            }

            #[inline]
            fn pointer(self) -> *mut $object {
                self.0.cast()
            }
        }
    )*};
}

handles! {
    Device: OpenDevice,
    Buffer: Buffer,
    Kernel: Prepared,
    Replay: Box<dyn Replay>,
    Event: Reading,
}

pub unsafe extern "C" fn free<H: Handle>(handle: H) {
    // SAFETY: the host frees a handle once, and then uses it no more.
    boundary::or((), || drop(unsafe { Box::from_raw(handle.pointer()) }));
}

/// # Safety
/// `count` live handles lie at `start`, for `'a`.
#[inline]
pub unsafe fn buffers<'a>(start: *const sys::Buffer, count: usize) -> &'a [&'a Buffer] {
    // SAFETY: a live handle is a pointer to a `Buffer`, and so has the layout of a reference.
    unsafe { crate::wire::list(start.cast(), count) }
}

/// Hands a buffer to the host, if there is one.
pub fn memory(buffer: Option<Buffer>) -> sys::Memory {
    buffer.map_or_else(Default::default, |buffer| sys::Memory {
        dtype: buffer.dtype() as sys::Dtype,
        count: buffer.capacity(),
        buffer: Handle::new(buffer),
    })
}

/// Releases the host's memory when it is dropped.
pub struct Borrowed(pub sys::Owner);

// SAFETY: the header lets any thread release it.
unsafe impl Send for Borrowed {}
// SAFETY: only `drop` uses it.
unsafe impl Sync for Borrowed {}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(release) = self.0.release {
            // SAFETY: this is the one release.
            unsafe { release(self.0.context) }
        }
    }
}
