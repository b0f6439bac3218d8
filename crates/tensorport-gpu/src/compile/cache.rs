//! The compiled kernels of one device.

use super::recipe::Recipe;
use crate::{Capabilities, Driver, Pipeline};
use lru::LruCache;
use parking_lot::Mutex;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_core::{Error, Result};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

/// Locked while it is compiled, so that a thread waits only for the kernel that it needs.
type Slot = Arc<Mutex<Option<Pipeline>>>;

pub(crate) struct Cache {
    slots: Mutex<LruCache<Recipe, Slot>>,
    compiled: AtomicUsize,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            slots: Mutex::new(LruCache::sparse(CAPACITY)),
            compiled: AtomicUsize::new(0),
        }
    }
}

impl Cache {
    /// The pipeline for a recipe, compiled now if need be. A failure is not remembered.
    pub fn load(
        &self,
        recipe: &Recipe,
        target: &Capabilities,
        driver: &dyn Driver,
    ) -> Result<Pipeline> {
        let slot = self
            .slots
            .lock()
            .get_or_insert_ref(recipe, Slot::default)
            .clone();
        let mut slot = slot.lock();
        if let Some(pipeline) = &*slot {
            return Ok(pipeline.clone());
        }
        let (name, constants) = (recipe.entry.name, &recipe.constants);
        log::debug!("{}: compiling {name} with {constants:?}", driver.name());
        let source = recipe.source(target).map_err(|reason| {
            Error::backend(
                driver.name(),
                format!("cannot compile {name} with {constants:?}: {reason}"),
            )
        })?;
        let pipeline = slot.insert(driver.load(&source)?).clone();
        self.compiled.fetch_add(1, Relaxed);
        Ok(pipeline)
    }

    /// How many kernels the driver has been given, evicted ones included.
    pub fn compiled(&self) -> usize {
        self.compiled.load(Relaxed)
    }
}
