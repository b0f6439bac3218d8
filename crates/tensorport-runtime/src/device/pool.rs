//! Buffers kept for reuse, and the account of a device's memory.
//!
//! A device is one ordered queue, so a buffer can be handed out again as soon as its last tensor
//! is dropped: whatever still reads it was queued earlier than whatever will write it.

use super::Device;
use crate::{DType, Error, Result};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::mem::ManuallyDrop;
use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_core::Buffer;

/// The pool may always keep this much, and beyond it, as much again as was ever in use at once.
const CACHE_FLOOR: usize = 64 << 20;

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
    /// Held by tensors and plans.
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
    limit: Option<usize>,
    disabled: bool,
    caches: Vec<Weak<dyn Reclaim>>,
}

impl State {
    #[inline(always)]
    fn reuse(&mut self, dtype: DType, capacity: usize) -> Option<Buffer> {
        let (_, buffer) = match self.free.get_mut(&(dtype, capacity)).and_then(VecDeque::pop_back) {
            Some(exact) => exact,
            None => {
                let similar = (dtype, capacity)..=(dtype, capacity + capacity / 4);
                self.free.range_mut(similar).find_map(|(_, bin)| bin.pop_back())?
            }
        };
        self.stats.cached -= bytes_of(&buffer);
        self.add_live(bytes_of(&buffer));
        Some(buffer)
    }

    fn add_live(&mut self, bytes: usize) {
        self.stats.live += bytes;
        self.stats.peak = self.stats.peak.max(self.stats.live);
    }

    /// Takes out the longest unused buffers until at most `keep` bytes are cached. The caller
    /// drops them, outside the lock.
    fn evict(&mut self, keep: usize) -> Vec<Buffer> {
        let mut evicted = Vec::new();
        while self.stats.cached > keep {
            let bins = self.free.values_mut().filter(|bin| !bin.is_empty());
            let oldest = bins.min_by_key(|bin| bin[0].0).and_then(VecDeque::pop_front);
            let Some((_, buffer)) = oldest else { break };
            self.stats.cached -= bytes_of(&buffer);
            evicted.push(buffer);
        }
        evicted
    }
}

fn bytes_of(buffer: &Buffer) -> usize {
    buffer.dtype().bytes_for(buffer.capacity())
}

/// Rounds a length up, by at most an eighth, so that similar sizes share buffers.
fn size_class(len: usize) -> usize {
    let kept_bits = if len < 1 << 24 { 3 } else { 6 };
    let dropped = (1 << len.max(1).ilog2().saturating_sub(kept_bits).max(4)) - 1;
    (len.max(1) + dropped) & !dropped
}

/// A buffer in use, which goes back to its pool when dropped.
pub(crate) struct Allocation {
    /// Moved to the pool when this is dropped.
    buffer: ManuallyDrop<Buffer>,
    device: Device,
    /// What it adds to the live bytes: nothing, if the memory is somebody else's.
    accounted: usize,
    /// Whether code outside the runtime has seen it. If so, it is never reused or overwritten.
    shared: AtomicBool,
}

impl Allocation {
    fn new(buffer: Buffer, device: &Device, accounted: usize, shared: bool) -> Self {
        let buffer = ManuallyDrop::new(buffer);
        Self { buffer, device: device.clone(), accounted, shared: shared.into() }
    }

    pub(crate) fn imported(buffer: Buffer, device: &Device) -> Self {
        Self::new(buffer, device, 0, true)
    }

    /// Accounts for a buffer that the plugin made unasked, and which suits no other use.
    pub(crate) fn adopted(buffer: Buffer, device: &Device) -> Self {
        let accounted = bytes_of(&buffer);
        device.0.pool.0.lock().add_live(accounted);
        Self::new(buffer, device, accounted, true)
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn share(&self) {
        self.shared.store(true, Relaxed);
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared.load(Relaxed)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field again. A buffer that is not kept outlives the lock.
        let buffer = unsafe { ManuallyDrop::take(&mut self.buffer) };
        let mut state = self.device.0.pool.0.lock();
        state.stats.live -= self.accounted;
        if self.is_shared() || state.disabled {
            return;
        }
        state.clock += 1;
        state.stats.cached += self.accounted;
        let (key, now) = ((buffer.dtype(), buffer.capacity()), state.clock);
        state.free.entry(key).or_default().push_back((now, buffer));
        let keep = state.stats.peak.saturating_add(CACHE_FLOOR);
        if state.stats.cached > keep {
            let evicted = state.evict(keep);
            drop(state);
            drop(evicted);
        }
    }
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
        caches.iter().filter_map(Weak::upgrade).for_each(|cache| cache.reclaim(self));
        let mut state = self.0.pool.0.lock();
        state.stats.cached = 0;
        let free = std::mem::take(&mut state.free);
        drop(state);
        drop(free);
    }

    /// Caps live and cached memory together. Beyond the cap, ops give [`Error::OutOfMemory`].
    pub fn set_memory_limit(&self, bytes: Option<usize>) {
        self.0.pool.0.lock().limit = bytes;
        self.trim();
    }

    pub(crate) fn has_memory_limit(&self) -> bool {
        self.0.pool.0.lock().limit.is_some()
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
        let ceiling = self.info().memory.unwrap_or(u64::MAX).min(isize::MAX as u64 / 2);
        if wanted as u64 > ceiling {
            return Err(Error::out_of_memory(self, wanted));
        }
        let mut state = self.0.pool.0.lock();
        let capacity = if state.disabled { len.max(1) } else { size_class(len) };
        let reused = state.reuse(dtype, capacity);
        drop(state);
        let buffer = match reused {
            Some(buffer) => buffer,
            None => self.allocate_or_trim(dtype, capacity, len)?,
        };
        let accounted = bytes_of(&buffer);
        Ok(Allocation::new(buffer, self, accounted, false))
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
        // Reserved before the call, so that threads cannot pass the limit together.
        let mut state = self.0.pool.0.lock();
        let room = state.limit.unwrap_or(usize::MAX).checked_sub(state.stats.live + bytes);
        let evicted = state.evict(room.ok_or_else(|| Error::out_of_memory(self, bytes))?);
        state.stats.live += bytes;
        drop(state);
        drop(evicted);

        let result = self.watch(self.0.backend.alloc(dtype, capacity)).and_then(|buffer| {
            if buffer.dtype() == dtype && buffer.capacity() >= capacity {
                return Ok(buffer);
            }
            Err(Error::backend(self, format!("asked for {capacity} × {dtype}, it gave {buffer:?}")))
        });
        let mut state = self.0.pool.0.lock();
        state.stats.live -= bytes;
        state.add_live(result.as_ref().map_or(0, bytes_of));
        result
    }
}
