//! Lets a function's plans share the constants that each of its traces works out again.

use crate::tensor::Storage;
use crate::{Device, Tensor};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Weak};

/// The constants that a function's plans hold.
#[derive(Default)]
pub(super) struct Constants(Mutex<FxHashMap<(Device, u128), Weak<Storage>>>);

impl Constants {
    /// Replaces each of `constants` that has the lineage of an earlier one with that one.
    pub(super) fn share<'a>(&self, constants: impl Iterator<Item = &'a mut Tensor>) {
        let mut known = self.0.lock();
        known.retain(|_, storage| storage.strong_count() > 0);
        for tensor in constants {
            if let Some(lineage) = settled_lineage(&tensor.storage) {
                let entry = known.entry((tensor.device().clone(), lineage)).or_default();
                match entry
                    .upgrade()
                    .filter(|storage| settled_lineage(storage).is_some())
                {
                    Some(storage) => tensor.storage = storage,
                    None => *entry = Arc::downgrade(&tensor.storage),
                }
            }
        }
    }
}

/// The lineage of storage that has one, and that no outsider can write.
fn settled_lineage(storage: &Storage) -> Option<u128> {
    let Storage::Real(memory) = storage else {
        return None;
    };
    memory
        .lineage
        .get()
        .filter(|_| !memory.contents.is_shared())
}
