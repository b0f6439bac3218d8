//! The plans that a function has, by the devices, dtypes and shapes of their inputs.

use crate::{Plan, Tensor};
use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::num::NonZero;

/// A function keeps this many of the plans that calls made, and drops the one unused for longest.
const MOST_PLANS: NonZero<usize> = NonZero::new(64).unwrap();

/// What a plan is specialised on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature(Vec<usize>);

impl Signature {
    pub(super) fn of(inputs: &[Tensor]) -> Self {
        let mut words = Vec::with_capacity(8 * inputs.len());
        for input in inputs {
            words.extend([input.device().id(), input.dtype() as usize, input.rank()]);
            words.extend(input.shape());
        }
        Self(words)
    }
}

pub(super) struct Plans {
    pub(super) recent: LruCache<Signature, Plan, FxBuildHasher>,
    /// Those that were asked for ahead, which no other displaces.
    pub(super) precompiled: FxHashMap<Signature, Plan>,
}

impl Default for Plans {
    fn default() -> Self {
        Self {
            recent: LruCache::with_hasher(MOST_PLANS, FxBuildHasher),
            precompiled: FxHashMap::default(),
        }
    }
}

impl Plans {
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.precompiled.is_empty()
    }

    pub(super) fn get(&mut self, signature: &Signature) -> Option<Plan> {
        let found = self.recent.get(signature);
        found.or_else(|| self.precompiled.get(signature)).cloned()
    }
}
