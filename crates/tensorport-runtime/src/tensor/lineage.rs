//! How a value that was computed while tracing was made, as a hash.
//!
//! Equal lineages on one device mean equal values.

use super::{Storage, Tensor, is_recording};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Where a buffer's contents came from, if that was ever needed. The box keeps storage small.
#[derive(Default)]
pub(crate) struct Lineage(OnceLock<Box<u128>>);

impl Lineage {
    pub(crate) fn get(&self) -> Option<u128> {
        self.0.get().map(|it| **it)
    }

    /// That of what `recipe` makes on this thread, if it is tracing.
    #[inline(always)]
    pub(crate) fn of<R: Hash>(recipe: impl FnOnce() -> R) -> Self {
        if is_recording() {
            Self(Self::hash(recipe()).into())
        } else {
            Self::default()
        }
    }

    #[cold]
    fn hash(recipe: impl Hash) -> Box<u128> {
        let mut hasher = DefaultHasher::new();
        recipe.hash(&mut hasher);
        let high = hasher.finish();
        hasher.write_u8(0);
        Box::new(u128::from(high) << 64 | u128::from(hasher.finish()))
    }
}

impl Tensor {
    /// Names the contents of its storage, as an ingredient of a [`Lineage`].
    pub(crate) fn lineage(&self) -> Option<u128> {
        static UNRELATED: AtomicUsize = AtomicUsize::new(0);
        let Storage::Real(memory) = &*self.storage else {
            return None;
        };
        Some(
            **memory
                .lineage
                .0
                .get_or_init(|| Box::new(UNRELATED.fetch_add(1, Relaxed) as u128)),
        )
    }
}
