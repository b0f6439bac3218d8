//! An open device: its backend, and what the runtime keeps for it.

mod allocation;
mod cache;
mod counters;
mod generator;
mod kernels;
mod memory;
mod peer;
mod pool;
mod room;

pub(crate) use allocation::{Allocation, Scratch};
pub(crate) use cache::{FormulaId, Prepared};
pub use counters::Counters;
pub(crate) use counters::Route;
pub use generator::Generator;
pub(crate) use kernels::KernelSource;
pub use pool::MemoryStats;

use crate::{DeviceInfo, DeviceName, Error, Result};
use parking_lot::Mutex;
use std::hash::{self, BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tensorport_core::Backend;

/// Reasons may quote sizes, so the list of them needs a bound.
const MOST_REASONS: usize = 256;

/// A cheap handle to an open device. It prints as a name that opens it again.
///
/// Two handles are equal when they share one queue, as those from [`open`](Self::open) do.
///
/// ```
/// # use tensorport_ndarray as _;
/// use tensorport_runtime::{Device, Error};
///
/// let device = Device::auto()?;
/// assert_eq!(Device::open(device.to_string())?, device);
/// assert!(matches!(Device::open("abacus"), Err(Error::UnknownDevice { .. })));
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, derive_more::Display, derive_more::Debug)]
#[display("{}", self.name())]
#[debug("Device({self})")]
pub struct Device(Arc<Shared>);

/// A cache outside the pool that holds a device's memory.
pub(crate) trait Reclaim: Send + Sync {
    /// Lets go of what it holds on `device`.
    fn reclaim(&self, device: &Device);
}

struct Shared {
    id: usize,
    name: DeviceName,
    info: DeviceInfo,
    kernels: cache::KernelCache,
    pool: Mutex<pool::Pool>,
    caches: Mutex<Vec<Weak<dyn Reclaim>>>,
    counters: counters::Tally,
    generator: Generator,
    strict: AtomicBool,
    lost: AtomicBool,
    // Last, so that it outlives the kernels and buffers above.
    backend: Arc<dyn Backend>,
}

impl Device {
    /// A device over a backend that was opened some other way, such as on an application's own
    /// GPU queue, or around another device's [`backend`](Self::backend).
    pub fn from_backend(name: DeviceName, info: DeviceInfo, backend: Arc<dyn Backend>) -> Self {
        let strict = std::env::var("TENSORPORT_STRICT").is_ok_and(|value| {
            !matches!(
                value.trim().to_ascii_lowercase().as_str(),
                "" | "0" | "false" | "no" | "off"
            )
        });
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        Self(Arc::new(Shared {
            id: NEXT_ID.fetch_add(1, Relaxed),
            name,
            info,
            kernels: Default::default(),
            pool: Default::default(),
            caches: Default::default(),
            counters: Default::default(),
            generator: Generator::new(RandomState::new().hash_one(0)),
            strict: strict.into(),
            lost: false.into(),
            backend,
        }))
    }

    /// The device's name, such as `cpu` or `cuda:0`.
    pub fn name(&self) -> &DeviceName {
        &self.0.name
    }

    /// What its plugin says about it: class, memory, dtypes and limits.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// The plugin's side of the device, which interop code downcasts.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.backend
    }

    /// Waits for all queued work, and reports any failure of the device itself.
    pub fn sync(&self) -> Result<()> {
        self.watch(self.0.backend.sync())
    }

    /// Whether an op that would run on the host is an error instead. `TENSORPORT_STRICT=1` turns
    /// this on for every device.
    pub fn is_strict(&self) -> bool {
        self.0.strict.load(Relaxed)
    }

    /// Sets [`is_strict`](Self::is_strict).
    pub fn set_strict(&self, strict: bool) {
        self.0.strict.store(strict, Relaxed);
    }

    /// The generator behind [`Tensor::rand`](crate::Tensor::rand) and its kin on this device.
    pub fn generator(&self) -> &Generator {
        &self.0.generator
    }

    /// Seeds this device's [`generator`](Self::generator), which otherwise differs on each run.
    pub fn manual_seed(&self, seed: u64) {
        self.0.generator.manual_seed(seed);
    }

    /// How this device's ops have been served since it was opened.
    pub fn counters(&self) -> Counters {
        let tally = &self.0.counters;
        let [
            native,
            subgraphs,
            decomposed,
            simplified,
            host,
            uploads,
            downloads,
            peer_copies,
            replays,
        ] = tally.counts.each_ref().map(|count| count.load(Relaxed));
        let host_reasons = tally.host_reasons.lock().clone();
        Counters {
            native,
            subgraphs,
            decomposed,
            simplified,
            host,
            host_reasons,
            uploads,
            downloads,
            peer_copies,
            replays,
        }
    }

    #[inline]
    pub(crate) fn count(&self, route: Route, times: usize) {
        self.0.counters.counts[route as usize].fetch_add(times as u64, Relaxed);
    }

    /// Counts a trip to the host, and logs the first for each reason.
    pub(crate) fn count_host(&self, reason: &str, level: log::Level) {
        self.count(Route::Host, 1);
        let mut reasons = self.0.counters.host_reasons.lock();
        if let Some(count) = reasons.get_mut(reason) {
            *count += 1;
        } else if reasons.len() < MOST_REASONS {
            reasons.insert(reason.into(), 1);
            drop(reasons);
            log::log!(level, "{self} falls back to the host for {reason}");
        }
    }

    /// A number that no other device has or had.
    pub(crate) fn id(&self) -> usize {
        self.0.id
    }

    /// Passes on a backend's answer, and notes a loss so that the next `open` starts afresh.
    pub(crate) fn watch<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(Error::DeviceLost { .. }) = result {
            self.0.lost.store(true, Relaxed);
        }
        result
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.0.lost.load(Relaxed)
    }

    /// An error that names `op`, unless `other` is this device.
    #[inline]
    pub(crate) fn expect_same(&self, op: &'static str, other: &Self) -> Result<()> {
        if self == other {
            Ok(())
        } else {
            Err(self.mismatch(op, other))
        }
    }

    #[cold]
    fn mismatch(&self, op: &'static str, other: &Self) -> Error {
        let twin = if self.name() == other.name() {
            "a separately opened "
        } else {
            ""
        };
        Error::DeviceMismatch {
            op,
            left: self.to_string(),
            right: format!("{twin}{other}"),
        }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl hash::Hash for Device {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
