//! How a value that was computed while tracing was made, as a hash.
//!
//! Equal lineages on one device mean equal values.

use super::{Recorder, is_recording, recording};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Where a buffer's contents came from, if that was ever needed. The box keeps storage small.
#[derive(Default)]
pub(crate) struct Lineage(OnceLock<Box<u128>>);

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
        self.0.get().map(|it| **it)
    }

    /// It, or if there was none, a new one that nothing else has.
    pub(super) fn get_or_unique(&self) -> u128 {
        static UNRELATED: AtomicUsize = AtomicUsize::new(0);
        let unique = || Box::new(UNRELATED.fetch_add(1, Relaxed) as u128);
        **self.0.get_or_init(unique)
    }

    /// That of what `recipe` makes.
    #[cold]
    pub(super) fn new(recipe: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        recipe.hash(&mut hasher);
        let high = hasher.finish();
        hasher.write_u8(0);
        Self(Box::new(u128::from(high) << 64 | u128::from(hasher.finish())).into())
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
