//! Buffers kept for reuse, and the account of a device's memory.
//!
//! A device is one ordered queue, so a buffer can be handed out again as soon as its last tensor
//! is dropped: whatever still reads it was queued earlier than whatever will write it.

use crate::DType;
use std::collections::{BTreeMap, VecDeque};
use tensorport_core::Buffer;

/// The pool may always keep this much, beyond what [`Pool::worth_keeping`] works out.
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
    /// Kept for reuse. [`Device::trim`](crate::Device::trim) frees it.
    pub cached: usize,
    /// The most that was ever live at once.
    pub peak: usize,
}

#[derive(Default)]
pub(super) struct Pool {
    /// By dtype and capacity, each with the time of its return.
    pub(super) free: BTreeMap<(DType, usize), VecDeque<(u64, Buffer)>>,
    pub(super) clock: u64,
    pub(super) stats: MemoryStats,
    /// The most bytes that were live since the last trim.
    pub(super) high: usize,
    /// How far the live bytes have fallen from `high`: what comes and goes, unlike weights.
    pub(super) working_set: usize,
    pub(super) limit: Option<usize>,
    pub(super) disabled: bool,
}

impl Pool {
    #[inline(always)]
    pub(super) fn reuse(&mut self, dtype: DType, capacity: usize) -> Option<Buffer> {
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

    pub(super) fn add_live(&mut self, bytes: usize) {
        self.stats.live += bytes;
        self.stats.peak = self.stats.peak.max(self.stats.live);
        self.high = self.high.max(self.stats.live);
    }

    /// The bytes to keep cached beside `live` ones. Buffers come in many sizes, so work that
    /// repeats needs up to twice its working set to find every buffer here.
    pub(super) fn worth_keeping(&self, live: usize) -> usize {
        self.high
            .saturating_sub(live)
            .saturating_add(self.working_set)
            .saturating_add(CACHE_FLOOR)
    }

    /// Takes out the longest unused buffers until at most `keep` bytes are cached. The caller
    /// drops them, outside the lock.
    pub(super) fn evict(&mut self, keep: usize) -> Vec<Buffer> {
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
