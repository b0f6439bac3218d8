//! Errors that a device finds after the call returned. They travel with the values that they spoil.

use super::Tensor;
use crate::{DType, Device, Error, Result};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_core::Buffer;

/// Beyond this many, a value's slots are merged on the device, so that a long chain stays cheap.
const MOST_SLOTS: usize = 8;

/// One `u32` on the device, which is not zero if an index was out of range.
struct Slot {
    status: Tensor,
    /// The error that a set slot stands for.
    error: Error,
    seen_clear: AtomicBool,
}

/// The slots of every indexing op that a value depends on.
#[derive(Clone, Default)]
pub(crate) struct Faults(SmallVec<[Arc<Slot>; 1]>);

impl Faults {
    /// What `error` becomes when it stands for several ops.
    pub(crate) const SOME_INDEX: Error = Error::IndexOutOfRange {
        op: "an indexing op",
        index: None,
        size: None,
    };

    /// Adds a slot whose `status` some queued work sets.
    pub(crate) fn add(&mut self, status: Tensor, error: Error) {
        self.0.push(Arc::new(Slot {
            status,
            error,
            seen_clear: false.into(),
        }));
    }

    /// Adds a cleared slot for a kernel to set, and gives its buffer.
    pub(crate) fn add_cleared(&mut self, device: &Device, error: Error) -> Result<Buffer> {
        let status = Tensor::zeros([1], DType::U32, device)?;
        let buffer = status.memory("status")?.plain()?.buffer().clone();
        self.add(status, error);
        Ok(buffer)
    }

    fn open(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.0.iter().filter(|slot| !slot.seen_clear.load(Relaxed))
    }

    pub(crate) fn is_clear(&self) -> bool {
        self.open().next().is_none()
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.open()
            .map(Arc::as_ptr)
            .eq(other.open().map(Arc::as_ptr))
    }

    /// Whether these have more slots between them than one value may keep.
    pub(crate) fn are_many<'a>(all: impl Iterator<Item = &'a Self>) -> bool {
        let mut distinct = SmallVec::<[_; MOST_SLOTS + 1]>::new();
        all.flat_map(Self::open).map(Arc::as_ptr).any(|slot| {
            if !distinct.contains(&slot) {
                distinct.push(slot);
            }
            distinct.len() > MOST_SLOTS
        })
    }

    /// Takes on the faults of an operand.
    #[inline]
    pub(crate) fn inherit(&mut self, other: &Self) -> Result<()> {
        if other.0.is_empty() {
            Ok(())
        } else {
            self.extend(other)
        }
    }

    fn extend(&mut self, other: &Self) -> Result<()> {
        self.0.retain(|slot| !slot.seen_clear.load(Relaxed));
        for slot in other.open() {
            if !self.0.iter().any(|known| Arc::ptr_eq(known, slot)) {
                self.0.push(slot.clone());
            }
        }
        if self.0.len() > MOST_SLOTS {
            self.merge()
        } else {
            Ok(())
        }
    }

    /// Replaces its slots with one that is set if any of them is.
    pub(crate) fn merge(&mut self) -> Result<()> {
        if let [first, others @ ..] = &self.0[..]
            && !others.is_empty()
        {
            let any = others.iter().try_fold(first.status.clone(), |any, slot| {
                any.bitwise_or(slot.status.to_device(any.device())?)
            })?;
            self.0.clear();
            self.add(any, Self::SOME_INDEX);
        }
        Ok(())
    }

    /// Has `device` compile the kernel that merges slots, which only a chain of calls needs.
    pub(crate) fn precompile(device: &Device) -> Result<()> {
        let clear = Tensor::zeros([1], DType::U32, device)?;
        clear.bitwise_or(&clear).map(drop)
    }

    /// Waits for the slots, and reports the first that is set.
    pub(crate) fn check(&self) -> Result<()> {
        self.open()
            .try_for_each(|slot| slot.judge(slot.status.item()?))
    }

    /// [`check`](Self::check), without blocking.
    pub(crate) async fn check_async(&self) -> Result<()> {
        for slot in self.open().cloned().collect::<Vec<_>>() {
            let bytes = slot.status.read_span_async()?.await?;
            slot.judge(bytes.into_iter().map(u32::from).sum())?;
        }
        Ok(())
    }
}

impl Slot {
    fn judge(&self, status: u32) -> Result<()> {
        self.seen_clear.store(status == 0, Relaxed);
        if status == 0 {
            Ok(())
        } else {
            Err(self.error.clone())
        }
    }
}
