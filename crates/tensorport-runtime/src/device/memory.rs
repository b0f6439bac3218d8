//! Allocating a device's memory through its pool, within its limit.

use super::pool::bytes_of;
use super::{Allocation, Device, MemoryStats, Reclaim};
use crate::{DType, Error, Result};
use std::sync::Weak;
use tensorport_core::Buffer;

/// The most bytes of room that a buffer is given to grow in, on a GPU and on a CPU. A CPU's pages
/// cost nothing until they are touched.
const MOST_ROOM: [usize; 2] = [4 << 20, 32 << 20];

/// Rounds a length up, so that similar sizes share buffers: by at most an eighth, and by less from
/// the size of weights on.
fn size_class(len: usize) -> usize {
    let kept_bits = match len {
        ..0x1_0000 => 3,
        0x1_0000..0x100_0000 => 5,
        _ => 6,
    };
    let dropped = (1 << len.max(1).ilog2().saturating_sub(kept_bits).max(4)) - 1;
    (len.max(1) + dropped) & !dropped
}

impl Device {
    /// How much of its memory is live, cached, and was live at the peak.
    pub fn memory(&self) -> MemoryStats {
        self.0.pool.lock().stats
    }

    /// Has [`trim`](Self::trim) empty `cache` too, for as long as that exists.
    pub(crate) fn reclaim_when_trimmed(&self, cache: Weak<dyn Reclaim>) {
        let mut caches = self.0.caches.lock();
        caches.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&cache));
        caches.push(cache);
    }

    /// Frees the memory that is kept for reuse, with the idle recordings of compiled functions.
    pub fn trim(&self) {
        let caches = self.0.caches.lock().clone();
        caches
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|cache| cache.reclaim(self));
        let mut pool = self.0.pool.lock();
        (pool.stats.cached, pool.working_set) = (0, 0);
        pool.high = pool.stats.live;
        let free = std::mem::take(&mut pool.free);
        drop(pool);
        drop(free);
    }

    /// Caps live and cached memory together. Beyond the cap, ops give [`Error::OutOfMemory`].
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.0.pool.lock().limit = bytes;
        self.trim();
    }

    /// The cap that [`set_memory_limit`](Self::set_memory_limit) set.
    pub fn memory_limit(&self) -> Option<usize> {
        self.0.pool.lock().limit
    }

    pub(crate) fn has_memory_limit(&self) -> bool {
        self.memory_limit().is_some()
    }

    /// Turns the reuse of buffers on or off. Off, each has its exact size and is freed at once,
    /// which lets a memory checker see every overrun.
    pub fn set_pooling(&self, pooling: bool) {
        self.0.pool.lock().disabled = !pooling;
        self.trim();
    }

    /// Room for `len` elements, holding anything.
    #[inline(always)]
    pub(crate) fn allocate(&self, dtype: DType, len: usize) -> Result<Allocation> {
        let wanted = dtype.bytes_for(len);
        let ceiling = self
            .info()
            .memory
            .unwrap_or(u64::MAX)
            .min(isize::MAX as u64 / 2);
        if wanted as u64 > ceiling {
            return Err(Error::out_of_memory(self, wanted));
        }
        let mut pool = self.0.pool.lock();
        let capacity = if pool.disabled {
            len.max(1)
        } else {
            size_class(len)
        };
        let reused = pool.reuse(dtype, capacity);
        drop(pool);
        match reused {
            Some(buffer) => Ok(Allocation::new(buffer, len, self)),
            None => Ok(Allocation::new(
                self.allocate_or_trim(dtype, capacity, len)?,
                len,
                self,
            )),
        }
    }

    /// [`allocate`](Self::allocate), for a buffer whose next use may be a little longer. A new one costs
    /// a call of the driver or a fault for each page, which can take longer than the work on it.
    pub(crate) fn allocate_with_room(&self, dtype: DType, len: usize) -> Result<Allocation> {
        let mut pool = self.0.pool.lock();
        let is_exact = pool.disabled || pool.limit.is_some();
        if let Some(buffer) = pool.reuse(dtype, size_class(len)) {
            return Ok(Allocation::new(buffer, len, self));
        }
        drop(pool);
        let most_room = MOST_ROOM[usize::from(self.info().synchronous)] / dtype.bytes_for(1);
        let roomy = match len {
            _ if is_exact => return self.allocate(dtype, len),
            short if short < most_room => Some(short.next_power_of_two()),
            long => long.checked_next_multiple_of(most_room),
        };
        match self.allocate(dtype, roomy.unwrap_or(len)) {
            Err(Error::OutOfMemory { .. }) => self.allocate(dtype, len),
            other => other.map(|it| it.truncated(len)),
        }
    }

    /// Counts a buffer of about `bytes` that the plugin `make`s, and which suits no other use.
    pub(crate) fn adopt(
        &self,
        bytes: usize,
        make: impl FnOnce() -> Result<Option<Buffer>>,
    ) -> Result<Option<Allocation>> {
        self.reserve(bytes)?;
        let made = self.watch(make());
        self.settle(bytes, made.as_ref().ok().and_then(Option::as_ref));
        Ok(made?.map(|buffer| {
            let len = buffer.capacity();
            let allocation = Allocation::new(buffer, len, self);
            allocation.free_when_dropped();
            allocation
        }))
    }

    /// Takes back a live buffer. One that is not kept is freed outside the lock.
    #[inline]
    pub(super) fn release(&self, buffer: Buffer, is_reusable: bool) {
        let bytes = bytes_of(&buffer);
        let mut pool = self.0.pool.lock();
        pool.stats.live -= bytes;
        pool.working_set = pool
            .working_set
            .max(pool.high.saturating_sub(pool.stats.live));
        if is_reusable && !pool.disabled {
            pool.clock += 1;
            pool.stats.cached += bytes;
            let (key, now) = ((buffer.dtype(), buffer.capacity()), pool.clock);
            match pool.free.get_mut(&key) {
                Some(bin) => bin.push_back((now, buffer)),
                None => drop(pool.free.insert(key, [(now, buffer)].into())),
            }
        }
    }

    #[cold]
    fn allocate_or_trim(&self, dtype: DType, capacity: usize, len: usize) -> Result<Buffer> {
        match self.allocate_new(dtype, capacity) {
            Err(Error::OutOfMemory { .. }) => {
                self.trim();
                self.allocate_new(dtype, len.max(1))
            }
            other => other,
        }
    }

    fn allocate_new(&self, dtype: DType, capacity: usize) -> Result<Buffer> {
        let bytes = dtype.bytes_for(capacity);
        self.reserve(bytes)?;
        let result = self
            .watch(self.0.backend.alloc(dtype, capacity))
            .and_then(|buffer| {
                if buffer.dtype() == dtype && buffer.capacity() >= capacity {
                    return Ok(buffer);
                }
                Err(Error::backend(
                    self,
                    format!("asked for {capacity} × {dtype}, it gave {buffer:?}"),
                ))
            });
        self.settle(bytes, result.as_ref().ok());
        result
    }

    /// Makes room for a new buffer. It counts at once, so threads cannot pass the limit together.
    fn reserve(&self, bytes: usize) -> Result<()> {
        let mut pool = self.0.pool.lock();
        let live = pool.stats.live + bytes;
        let room = pool.limit.unwrap_or(usize::MAX).checked_sub(live);
        let room = room.ok_or_else(|| Error::out_of_memory(self, bytes))?;
        let keep = room.min(pool.worth_keeping(live));
        let evicted = pool.evict(keep);
        pool.stats.live = live;
        drop(pool);
        drop(evicted);
        Ok(())
    }

    /// Counts the buffer that was made, if any, in place of the bytes that were reserved.
    fn settle(&self, reserved: usize, made: Option<&Buffer>) {
        let mut pool = self.0.pool.lock();
        pool.stats.live -= reserved;
        pool.add_live(made.map_or(0, bytes_of));
    }
}
