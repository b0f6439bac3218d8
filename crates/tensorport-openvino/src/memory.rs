//! Buffers in the host's memory, which OpenVINO reads and writes where they lie.

use crate::NAME;
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;
use tensorport_core::{Buffer, DType, Error, Result};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

struct Memory(NonNull<u8>, Layout);

// SAFETY: it owns its bytes.
unsafe impl Send for Memory {}
// SAFETY: it only hands out their address, and the runtime keeps a writer apart from all others.
unsafe impl Sync for Memory {}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `allocate` got this pointer for this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

pub(crate) fn allocate(dtype: DType, len: usize) -> Result<Buffer> {
    let size = dtype.bytes_for(len);
    let memory = Layout::from_size_align(size.max(1), ALIGNMENT)
        .ok()
        .and_then(|layout| {
            // SAFETY: the layout's size is not 0.
            let start = unsafe { alloc_zeroed(layout) };
            Some(Memory(NonNull::new(start)?, layout))
        });
    let memory = memory.ok_or_else(|| Error::out_of_memory(NAME, size))?;
    Ok(Buffer::new(dtype, len, memory))
}

pub(crate) fn address(buffer: &Buffer) -> Result<*mut u8> {
    Ok(buffer.downcast::<Memory>()?.0.as_ptr())
}

/// # Safety
/// Nothing writes the buffer while the result lives.
pub(crate) unsafe fn bytes(buffer: &Buffer) -> Result<&[u8]> {
    let Memory(start, layout) = buffer.downcast()?;
    // SAFETY: the memory has that size and was zeroed, and the caller promised that it has no writer.
    Ok(unsafe { std::slice::from_raw_parts(start.as_ptr(), layout.size()) })
}

/// The nearest f32 to each element of a buffer of i64 or u32, which is how a model holds them.
///
/// # Safety
/// Nothing writes the buffer while the result lives.
pub(crate) unsafe fn rounded(buffer: &Buffer) -> Result<impl Iterator<Item = f32>> {
    // SAFETY: the caller promised that the buffer has no writer.
    let elements = unsafe { bytes(buffer)? }.chunks_exact(buffer.dtype().bytes_for(1));
    Ok(elements.map(|it| match it.len() {
        4 => bytemuck::pod_read_unaligned::<u32>(it) as f32,
        _ => bytemuck::pod_read_unaligned::<i64>(it) as f32,
    }))
}
