//! How a value that was computed while tracing was made, as a hash.
//!
//! Equal lineages on one device mean equal values.

use super::{Recorder, Storage, Tensor, is_recording, recording};
use crate::{Layout, Result};
use parking_lot::Mutex;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

/// Where a buffer's contents came from, if that was ever needed. The box keeps storage small.
#[derive(Default)]
pub(crate) struct Lineage(OnceLock<Box<Record>>);

struct Record {
    hash: u128,
    /// Dense copies of views of these contents. A write gives them a new lineage, with none.
    copies: Mutex<Vec<(Layout, Weak<Storage>)>>,
}

impl Record {
    fn new(hash: u128) -> Box<Self> {
        let copies = Mutex::default();
        Box::new(Self { hash, copies })
    }
}

/// Takes down no op, so each runs at once.
struct Tracking;

impl Recorder for Tracking {
    fn is_finished(&self) -> bool {
        false
    }
}

impl Lineage {
    /// Runs `body` outside any trace, and gives a lineage to all that it computes.
    pub(crate) fn tracking<T>(body: impl FnOnce() -> T) -> T {
        recording(Some(Arc::new(Tracking)), body)
    }

    pub(crate) fn get(&self) -> Option<u128> {
        self.0.get().map(|it| it.hash)
    }

    /// It, or if there was none, a new one that nothing else has.
    pub(super) fn get_or_unique(&self) -> u128 {
        self.record().hash
    }

    fn record(&self) -> &Record {
        static UNRELATED: AtomicUsize = AtomicUsize::new(0);
        let unique = || Record::new(UNRELATED.fetch_add(1, Relaxed) as u128);
        self.0.get_or_init(unique)
    }

    /// That of what `recipe` makes.
    #[cold]
    pub(super) fn new(recipe: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        recipe.hash(&mut hasher);
        let high = hasher.finish();
        hasher.write_u8(0);
        Self(Record::new(u128::from(high) << 64 | u128::from(hasher.finish())).into())
    }

    /// That of what `recipe` makes on this thread, if it is tracing.
    #[inline(always)]
    pub(crate) fn of<R: Hash>(recipe: impl FnOnce() -> R) -> Self {
        if is_recording() {
            Self::new(recipe())
        } else {
            Self::default()
        }
    }
}

impl Tensor {
    /// A dense copy, which is the one made earlier if that is still in use. So a weight that a
    /// decomposition rearranges is copied for the first plan only.
    pub(crate) fn remembered_copy(&self) -> Result<Self> {
        let (Storage::Real(memory), false) = (&*self.storage, self.is_shared()) else {
            return self.copy();
        };
        let mut copies = memory.lineage.record().copies.lock();
        copies.retain(|(_, storage)| storage.strong_count() > 0);
        let layout = Layout::dense(self.shape())?;
        let alike = copies.iter().filter(|it| it.0 == self.layout);
        let mut known = alike.filter_map(|it| {
            let (storage, layout) = (it.1.upgrade()?, layout.clone());
            Some(Self { storage, layout })
        });
        if let Some(copy) = known.find(|it| !it.is_shared()) {
            return Ok(copy);
        }
        drop(copies);
        let copy = self.copy()?;
        if !copy.is_traced() {
            // The weak reference also keeps any update of the copy from working in place.
            let entry = (self.layout.clone(), Arc::downgrade(&copy.storage));
            memory.lineage.record().copies.lock().push(entry);
        }
        Ok(copy)
    }
}
