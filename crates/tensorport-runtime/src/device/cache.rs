//! The bounded cache of a backend's answers to requests.

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::{num::NonZero, sync::Arc};
use tensorport_core::{Kernel, Request};

/// The cache holds at most this many answers, and drops the one unused for longest.
const MOST_ANSWERS: NonZero<usize> = NonZero::new(8192).unwrap();

/// A formula's address and the dtypes of its arguments and result. With the layouts of its inputs,
/// these decide a map's request, so its kernel is found without building that.
pub(crate) type FormulaId = (usize, u64);

/// A backend's answer to one request.
pub(crate) struct Prepared {
    /// What it is cached by, if not by the op and the outputs.
    pub(super) formula: Option<FormulaId>,
    /// The request as the caller made it. A map's inputs need only broadcast to its output.
    pub(crate) key: Request,
    /// The request as the plugin saw it: broadcast, and with its axes merged.
    pub(crate) request: Request,
    /// The kernel, or the reason why there is none.
    pub(crate) kernel: Result<Arc<dyn Kernel>, String>,
}

impl Prepared {
    /// A subgraph's kernel, which belongs to one plan and so is not cached.
    pub(crate) fn of_subgraph(request: Request, kernel: Arc<dyn Kernel>) -> Arc<Self> {
        Arc::new(Self {
            formula: None,
            key: request.clone(),
            request,
            kernel: Ok(kernel),
        })
    }
}

/// Answers by the hash of what they are cached by.
pub(super) struct KernelCache(Mutex<LruCache<u64, Arc<Prepared>, FxBuildHasher>>);

impl Default for KernelCache {
    fn default() -> Self {
        // This way it takes no memory until it fills.
        let mut answers = LruCache::unbounded_with_hasher(FxBuildHasher);
        answers.resize(MOST_ANSWERS);
        Self(Mutex::new(answers))
    }
}

impl KernelCache {
    #[inline]
    pub(super) fn get(&self, hash: u64) -> Option<Arc<Prepared>> {
        let mut answers = self.0.lock();
        // Reordering takes longer than finding, and matters only once the cache nears its bound.
        match answers.len() < MOST_ANSWERS.get() / 2 {
            true => answers.peek(&hash).cloned(),
            false => answers.get(&hash).cloned(),
        }
    }

    pub(super) fn insert(&self, hash: u64, prepared: &Arc<Prepared>) {
        // A kernel may take a while to drop, so that happens after the lock is released.
        let _evicted = self.0.lock().push(hash, prepared.clone());
    }
}
