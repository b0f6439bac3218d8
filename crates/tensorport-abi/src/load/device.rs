//! An open device and its buffers. All that a device made shares it, so it is closed last.

use super::table::Table;
use crate::{sys, wire};
use std::{ffi::c_void, sync::Arc};
use tensorport_core::{Buffer, Error, Owner, Result};

pub struct Device {
    pub table: &'static Table,
    pub handle: sys::Device,
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: each of its buffers, kernels, replays and events held a share, and is gone.
        unsafe { call!(self.table, close(self.handle)) }
    }
}

struct Memory {
    device: Arc<Device>,
    handle: sys::Buffer,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this was the handle's one owner.
        unsafe {
            call!(
                self.device.table,
                buffer_free(self.device.handle, self.handle)
            )
        }
    }
}

impl Device {
    /// Takes charge of the buffer that the plugin made, if it made one.
    pub fn adopt(self: &Arc<Self>, made: sys::Memory) -> Result<Option<Buffer>> {
        if made.buffer.0.is_null() {
            return Ok(None);
        }
        let memory = Memory {
            device: self.clone(),
            handle: made.buffer,
        };
        Ok(Some(Buffer::new(
            wire::dtype(made.dtype)?,
            made.count,
            memory,
        )))
    }

    /// The buffer's [`handle`], unless another plugin made it.
    pub fn own(&self, buffer: &Buffer) -> Result<sys::Buffer> {
        let memory = buffer.downcast::<Memory>()?;
        match std::ptr::eq(memory.device.table, self.table) {
            true => Ok(memory.handle),
            false => Err(Error::invalid_argument(
                "plugin",
                "the buffer is another plugin's",
            )),
        }
    }

    /// The error for a function that succeeded, and gave nothing.
    pub fn gave_nothing(&self, function: &str) -> Error {
        Error::backend(
            self.table.name,
            format!("its `{function}` gave NULL and no error"),
        )
    }
}

#[inline]
pub fn handle(buffer: &Buffer) -> Result<sys::Buffer> {
    Ok(buffer.downcast::<Memory>()?.handle)
}

/// Keeps `owner` until the plugin releases it.
pub fn lend(owner: Owner) -> sys::Owner {
    unsafe extern "C" fn release(context: *mut c_void) {
        // SAFETY: the context is the box below, and the plugin releases it once.
        let _ = wire::contain(|| drop(unsafe { Box::from_raw(context.cast::<Owner>()) }));
    }
    sys::Owner {
        context: Box::into_raw(Box::new(owner)).cast(),
        release: Some(release),
    }
}
