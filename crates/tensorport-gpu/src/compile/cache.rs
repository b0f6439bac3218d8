//! The compiled kernels of one device.

use super::recipe::Recipe;
use crate::{Capabilities, Driver, Pipeline};
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_core::{Error, Result};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

/// Locked while it is compiled, so that a thread waits only for the kernel that it needs.
type Slot = Arc<Mutex<Option<Pipeline>>>;

/// What the kernels of one device share.
pub(crate) struct Context {
    pub driver: Arc<dyn Driver>,
    pub capabilities: Capabilities,
    /// How many kernels the driver has been given, evicted ones included.
    pub compiled: AtomicUsize,
    slots: Mutex<LruCache<Recipe, Slot, FxBuildHasher>>,
}

impl Context {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        let mut slots = LruCache::unbounded_with_hasher(FxBuildHasher);
        slots.resize(CAPACITY);
        Self {
            capabilities: driver.capabilities(),
            driver,
            compiled: 0.into(),
            slots: Mutex::new(slots),
        }
    }

    /// The pipeline for a recipe, if it needs no wait.
    pub fn loaded(&self, recipe: &Recipe) -> Option<Pipeline> {
        self.slots.lock().get(recipe)?.try_lock()?.clone()
    }

    /// The pipeline for a recipe, compiled now if need be. A failure is not remembered.
    pub fn load(&self, recipe: &Recipe) -> Result<Pipeline> {
        let slot = self
            .slots
            .lock()
            .get_or_insert_ref(recipe, Slot::default)
            .clone();
        let mut slot = slot.lock();
        if let Some(pipeline) = &*slot {
            return Ok(pipeline.clone());
        }
        let (driver, name, constants) = (&self.driver, recipe.entry.name, &recipe.constants);
        log::debug!("{}: compiling {name} with {constants:?}", driver.name());
        let source = recipe.source(&self.capabilities).map_err(|reason| {
            Error::backend(
                driver.name(),
                format!("cannot compile {name} with {constants:?}: {reason}"),
            )
        })?;
        let pipeline = slot.insert(driver.load(&source)?).clone();
        self.compiled.fetch_add(1, Relaxed);
        Ok(pipeline)
    }
}
