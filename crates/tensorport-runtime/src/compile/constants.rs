//! Lets a function's plans share the constants that each of its traces works out again.
//!
//! A value that is computed while tracing gets a lineage: a hash of how it was made. Equal lineages
//! on one device mean equal values.

use super::graph::{Graph, Source};
use crate::tensor::Storage;
use crate::{Device, Tensor};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

/// Where a buffer's contents came from, if that was ever needed.
#[derive(Default)]
pub(crate) struct Lineage(OnceLock<u128>);

impl Lineage {
    /// That of what `recipe` makes on this thread, if it is tracing.
    pub(crate) fn of<R: Hash>(recipe: impl FnOnce() -> R) -> Self {
        if !super::Trace::is_active() {
            return Self::default();
        }
        let mut hasher = DefaultHasher::new();
        recipe().hash(&mut hasher);
        let high = hasher.finish();
        hasher.write_u8(0);
        Self((u128::from(high) << 64 | u128::from(hasher.finish())).into())
    }
}

impl Tensor {
    /// Names the contents of its storage, as an ingredient of a [`Lineage`].
    pub(crate) fn lineage(&self) -> Option<u128> {
        static UNRELATED: AtomicUsize = AtomicUsize::new(0);
        let Storage::Real(memory) = &*self.storage else { return None };
        Some(*memory.lineage.0.get_or_init(|| UNRELATED.fetch_add(1, Relaxed) as u128))
    }
}

/// The constants that a function's plans hold.
#[derive(Default)]
pub(super) struct Constants(Mutex<FxHashMap<(Device, u128), Weak<Storage>>>);

impl Constants {
    /// Replaces each constant of `graph` that another plan already has with that plan's.
    pub(super) fn share(&self, graph: &mut Graph) {
        let mut known = self.0.lock();
        known.retain(|_, storage| storage.strong_count() > 0);
        for value in &mut graph.values {
            if let Source::Constant(tensor) = &mut value.source
                && let Some(lineage) = settled_lineage(&tensor.storage)
            {
                let entry = known.entry((value.device.clone(), lineage)).or_default();
                match entry.upgrade().filter(|storage| settled_lineage(storage).is_some()) {
                    Some(storage) => tensor.storage = storage,
                    None => *entry = Arc::downgrade(&tensor.storage),
                }
            }
        }
    }
}

/// The lineage of storage that has one, and that no outsider can write.
fn settled_lineage(storage: &Storage) -> Option<u128> {
    let Storage::Real(memory) = storage else { return None };
    memory.lineage.0.get().copied().filter(|_| !memory.contents.is_shared())
}
