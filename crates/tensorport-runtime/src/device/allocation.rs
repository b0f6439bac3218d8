//! A buffer in use, which goes back to its device's pool when it is dropped.

use super::Device;
use super::pool::bytes_of;
use crate::{DType, Result};
use smallvec::SmallVec;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_core::Buffer;

pub(crate) struct Allocation {
    /// Moved to the pool when this is dropped.
    buffer: ManuallyDrop<Buffer>,
    device: Device,
    /// The elements that were asked for. The buffer may have room for more.
    len: usize,
    /// [`POOLED`] or one of the levels after it. It only rises.
    ownership: AtomicUsize,
}

/// It goes back to the pool.
const POOLED: usize = 0;
/// It is freed when it is dropped.
const UNPOOLED: usize = 1;
/// It is a file's pages, which are never overwritten either.
const MAPPED: usize = 2;
/// Code outside the runtime has seen it, and may change it.
const SHARED: usize = 3;
/// It is somebody else's memory, which is not counted either.
const IMPORTED: usize = 4;

impl Allocation {
    /// `buffer` is counted as live already.
    #[inline]
    pub(super) fn new(buffer: Buffer, len: usize, device: &Device) -> Self {
        let (buffer, device) = (ManuallyDrop::new(buffer), device.clone());
        Self {
            buffer,
            device,
            len,
            ownership: POOLED.into(),
        }
    }

    pub(crate) fn imported(buffer: Buffer, device: &Device) -> Self {
        let len = buffer.capacity();
        let imported = Self::new(buffer, len, device);
        imported.ownership.store(IMPORTED, Relaxed);
        imported
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn truncated(mut self, len: usize) -> Self {
        self.len = self.len.min(len);
        self
    }

    pub(crate) fn share(&self) {
        self.ownership.fetch_max(SHARED, Relaxed);
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.ownership.load(Relaxed) >= SHARED
    }

    pub(crate) fn mark_mapped(&self) {
        self.ownership.fetch_max(MAPPED, Relaxed);
    }

    /// Whether it is a file's pages, which the system can take back and read again.
    pub(crate) fn is_mapped(&self) -> bool {
        self.ownership.load(Relaxed) == MAPPED
    }

    /// Whether the runtime may overwrite it.
    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        !self.is_mapped() && !self.is_shared()
    }

    /// Keeps the buffer out of the pool.
    pub(crate) fn free_when_dropped(&self) {
        self.ownership.fetch_max(UNPOOLED, Relaxed);
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field again.
        let buffer = unsafe { ManuallyDrop::take(&mut self.buffer) };
        let ownership = *self.ownership.get_mut();
        if ownership != IMPORTED {
            self.device.release(buffer, ownership == POOLED);
        }
    }
}

/// The temporary buffers that are lent to kernels.
pub(crate) struct Scratch {
    buffers: SmallVec<[Buffer; 2]>,
    _allocations: SmallVec<[Allocation; 2]>,
}

impl Scratch {
    /// A buffer of words for each size in bytes.
    pub(crate) fn new(
        sizes: &[usize],
        allocate: impl Fn(DType, usize) -> Result<Allocation>,
    ) -> Result<Self> {
        let allocate = |bytes: &usize| allocate(DType::U32, bytes.div_ceil(4));
        let allocations: SmallVec<_> = sizes.iter().map(allocate).collect::<Result<_>>()?;
        let buffers = allocations
            .iter()
            .map(Allocation::buffer)
            .cloned()
            .collect();
        Ok(Self {
            buffers,
            _allocations: allocations,
        })
    }

    pub(crate) fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    pub(crate) fn bytes(&self) -> usize {
        self.buffers.iter().map(bytes_of).sum()
    }
}
