//! Compiling models for one device, and keeping them on disk and in memory within bounds.

use crate::NAME;
use crate::api::{Core, Model, Request, Weights};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Once, Weak};
use tensorport_core::Result;
use tensorport_vendor::Cache;

/// A compiled model holds its weights, so these are large.
static CACHE: LazyLock<Cache> = LazyLock::new(|| Cache::from_environment(NAME, 4 << 30));

/// Each size of a function is a model with a copy of the weights. This many bytes of those stay
/// loaded, or else two models.
const LOADED_BYTES: usize = 1 << 30;

pub(crate) struct Compiler {
    core: Core,
    device: String,
    /// All but the model that decides what is compiled.
    identity: String,
    slots: Mutex<Vec<Weak<Slot>>>,
    clock: AtomicU64,
}

/// Where one subgraph's model is while it is loaded.
pub(crate) struct Slot {
    /// The id of its largest weight's buffer, which the same subgraph at other sizes has too.
    family: Option<usize>,
    bytes: usize,
    last_use: AtomicU64,
    loaded: Mutex<Option<Arc<Loaded>>>,
}

pub(crate) struct Loaded {
    /// Those that no call is using.
    idle: Mutex<Vec<Request>>,
    model: Model,
}

impl Loaded {
    pub(crate) fn with_request(&self, run: impl FnOnce(&mut Request) -> Result<()>) -> Result<()> {
        let idle = self.idle.lock().pop();
        let mut request = idle.map_or_else(|| self.model.request(), Ok)?;
        run(&mut request).map(|()| self.idle.lock().push(request))
    }
}

impl Compiler {
    pub(crate) fn new(core: Core, device: String, settings: &[(&str, String)]) -> Result<Self> {
        for (key, value) in settings {
            core.set_property(&device, key, value)?;
        }
        let [name, abilities] = ["FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"]
            .map(|key| core.property(&device, key));
        Ok(Self {
            identity: format!(
                "{} {device} {} {} {settings:?}",
                core.version(),
                name?,
                abilities?
            ),
            core,
            device,
            slots: Mutex::default(),
            clock: 0.into(),
        })
    }

    /// An empty slot for a model whose weights take so many `bytes`.
    pub(crate) fn slot(&self, family: Option<usize>, bytes: usize) -> Arc<Slot> {
        let slot = Arc::new(Slot {
            family,
            bytes,
            last_use: 0.into(),
            loaded: Mutex::default(),
        });
        let mut slots = self.slots.lock();
        slots.retain(|it| it.strong_count() > 0);
        slots.push(Arc::downgrade(&slot));
        slot
    }

    /// The slot's model, which is `xml` with the weights that `fill` writes.
    pub(crate) fn load(
        &self,
        slot: &Slot,
        xml: &str,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Arc<Loaded>> {
        slot.last_use
            .store(self.clock.fetch_add(1, Relaxed), Relaxed);
        let mut held = slot.loaded.lock();
        if let Some(loaded) = &*held {
            return Ok(loaded.clone());
        }
        let mut weights = self.core.weights(slot.bytes)?;
        fill(weights.bytes_mut())?;
        let model = self.import_or_compile(xml, &weights)?;
        let idle = vec![model.request()?].into();
        let loaded = held.insert(Arc::new(Loaded { idle, model })).clone();
        drop(held);
        self.unload_beside(slot);
        Ok(loaded)
    }

    fn import_or_compile(&self, xml: &str, weights: &Weights) -> Result<Model> {
        let key = [self.identity.as_bytes(), xml.as_bytes(), weights.bytes()];
        let entry = CACHE.entry(&key);
        match entry
            .read()
            .map(|bytes| self.core.import(&self.device, bytes))
        {
            Some(Ok(model)) => return Ok(model),
            Some(Err(error)) => log::debug!("compiling a model that was kept on disk: {error}"),
            None => {}
        }
        let model = self.core.compile(&self.device, xml, weights)?;
        entry.write(|| {
            let file = tempfile::NamedTempFile::new()?;
            model.export(file.path()).map_err(std::io::Error::other)?;
            std::fs::read(file.path())
        });
        Ok(model)
    }

    /// Unloads the models of `newest`'s family that were unused for longest, until the rest fit.
    fn unload_beside(&self, newest: &Slot) {
        static WARNING: Once = Once::new();
        let mut family = Vec::from_iter(self.slots.lock().iter().filter_map(Weak::upgrade));
        // One that is locked is being loaded.
        family.retain(|it| {
            it.family
                .is_some_and(|family| Some(family) == newest.family)
                && it.loaded.try_lock().is_some_and(|it| it.is_some())
        });
        family.sort_by_cached_key(|it| std::cmp::Reverse(it.last_use.load(Relaxed)));
        let most = (LOADED_BYTES / newest.bytes.max(1)).max(2);
        for slot in family.iter().skip(most) {
            WARNING.call_once(|| {
                log::warn!("{NAME} keeps {most} sizes of this model loaded, and reloads the others")
            });
            let _unloaded = slot.loaded.lock().take();
        }
    }
}
