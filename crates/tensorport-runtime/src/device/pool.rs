//! Buffers kept for reuse, and the account of a device's memory.
//!
//! A device is one ordered queue, so a buffer can be handed out again as soon as its last tensor
//! is dropped: whatever still reads it was queued earlier than whatever will write it.

use super::{Allocation, Device};
use crate::{DType, Error, Result};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Weak;
use tensorport_core::Buffer;

/// The pool may always keep this much, beyond what [`State::worth_keeping`] works out.
const CACHE_FLOOR: usize = 2 << 20;

/// A device's memory, in bytes.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::*};
/// # let device = Device::auto()?;
/// let _x = Tensor::zeros([1024], DType::F32, &device)?;
/// assert!(device.memory().live >= 4096);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by tensors, plans and running kernels. A mapped tensor counts in full.
    pub live: usize,
    /// Kept for reuse. [`Device::trim`] frees it.
    pub cached: usize,
    /// The most that was ever live at once.
    pub peak: usize,
}

/// A cache outside the pool that holds a device's memory.
pub(crate) trait Reclaim: Send + Sync {
    /// Lets go of what it holds on `device`.
    fn reclaim(&self, device: &Device);
}

#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// By dtype and capacity, each with the time of its return.
    free: BTreeMap<(DType, usize), VecDeque<(u64, Buffer)>>,
    clock: u64,
    stats: MemoryStats,
    /// The most bytes that were live since the last trim.
    high: usize,
    /// How far the live bytes have fallen from `high`: what comes and goes, unlike weights.
    working_set: usize,
    limit: Option<usize>,
    disabled: bool,
    caches: Vec<Weak<dyn Reclaim>>,
}

impl State {
    #[inline(always)]
    fn reuse(&mut self, dtype: DType, capacity: usize) -> Option<Buffer> {
        let (_, buffer) = match self
            .free
            .get_mut(&(dtype, capacity))
            .and_then(VecDeque::pop_back)
        {
            Some(exact) => exact,
            None => {
                let similar = (dtype, capacity)..=(dtype, capacity + capacity / 4);
                self.free
                    .range_mut(similar)
                    .find_map(|(_, bin)| bin.pop_back())?
            }
        };
        self.stats.cached -= bytes_of(&buffer);
        self.add_live(bytes_of(&buffer));
        Some(buffer)
    }

    fn add_live(&mut self, bytes: usize) {
        self.stats.live += bytes;
        self.stats.peak = self.stats.peak.max(self.stats.live);
        self.high = self.high.max(self.stats.live);
    }

    /// The bytes to keep cached beside `live` ones. Buffers come in many sizes, so work that
    /// repeats needs up to twice its working set to find every buffer here.
    fn worth_keeping(&self, live: usize) -> usize {
        self.high
            .saturating_sub(live)
            .saturating_add(self.working_set)
            .saturating_add(CACHE_FLOOR)
    }

    /// Takes out the longest unused buffers until at most `keep` bytes are cached. The caller
    /// drops them, outside the lock.
    fn evict(&mut self, keep: usize) -> Vec<Buffer> {
        let mut evicted = Vec::new();
        while self.stats.cached > keep {
            let bins = self.free.values_mut().filter(|bin| !bin.is_empty());
            let oldest = bins
                .min_by_key(|bin| bin[0].0)
                .and_then(VecDeque::pop_front);
            let Some((_, buffer)) = oldest else { break };
            self.stats.cached -= bytes_of(&buffer);
            evicted.push(buffer);
        }
        evicted
    }
}

#[inline(always)]
pub(super) fn bytes_of(buffer: &Buffer) -> usize {
    buffer.dtype().bytes_for(buffer.capacity())
}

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
        self.0.pool.0.lock().stats
    }

    /// Has [`trim`](Self::trim) empty `cache` too, for as long as that exists.
    pub(crate) fn reclaim_when_trimmed(&self, cache: Weak<dyn Reclaim>) {
        let caches = &mut self.0.pool.0.lock().caches;
        caches.retain(|known| known.strong_count() > 0 && !known.ptr_eq(&cache));
        caches.push(cache);
    }

    /// Frees the memory that is kept for reuse, with the idle recordings of compiled functions.
    pub fn trim(&self) {
        let caches = self.0.pool.0.lock().caches.clone();
        caches
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|cache| cache.reclaim(self));
        let mut state = self.0.pool.0.lock();
        (state.stats.cached, state.working_set) = (0, 0);
        state.high = state.stats.live;
        let free = std::mem::take(&mut state.free);
        drop(state);
        drop(free);
    }

    /// Caps live and cached memory together. Beyond the cap, ops give [`Error::OutOfMemory`].
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.0.pool.0.lock().limit = bytes;
        self.trim();
    }

    /// The cap that [`set_memory_limit`](Self::set_memory_limit) set.
    pub fn memory_limit(&self) -> Option<usize> {
        self.0.pool.0.lock().limit
    }

    pub(crate) fn has_memory_limit(&self) -> bool {
        self.memory_limit().is_some()
    }

    /// Turns the reuse of buffers on or off. Off, each has its exact size and is freed at once,
    /// which lets a memory checker see every overrun.
    pub fn set_pooling(&self, pooling: bool) {
        self.0.pool.0.lock().disabled = !pooling;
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
        let mut state = self.0.pool.0.lock();
        let capacity = if state.disabled {
            len.max(1)
        } else {
            size_class(len)
        };
        let reused = state.reuse(dtype, capacity);
        drop(state);
        match reused {
            Some(buffer) => Ok(Allocation::new(buffer, len, self)),
            None => Ok(Allocation::new(
                self.allocate_or_trim(dtype, capacity, len)?,
                len,
                self,
            )),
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
        let mut state = self.0.pool.0.lock();
        state.stats.live -= bytes;
        state.working_set = state
            .working_set
            .max(state.high.saturating_sub(state.stats.live));
        if is_reusable && !state.disabled {
            state.clock += 1;
            state.stats.cached += bytes;
            let (key, now) = ((buffer.dtype(), buffer.capacity()), state.clock);
            match state.free.get_mut(&key) {
                Some(bin) => bin.push_back((now, buffer)),
                None => drop(state.free.insert(key, [(now, buffer)].into())),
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
        let mut state = self.0.pool.0.lock();
        let live = state.stats.live + bytes;
        let room = state.limit.unwrap_or(usize::MAX).checked_sub(live);
        let room = room.ok_or_else(|| Error::out_of_memory(self, bytes))?;
        let keep = room.min(state.worth_keeping(live));
        let evicted = state.evict(keep);
        state.stats.live = live;
        drop(state);
        drop(evicted);
        Ok(())
    }

    /// Counts the buffer that was made, if any, in place of the bytes that were reserved.
    fn settle(&self, reserved: usize, made: Option<&Buffer>) {
        let mut state = self.0.pool.0.lock();
        state.stats.live -= reserved;
        state.add_live(made.map_or(0, bytes_of));
    }
}
