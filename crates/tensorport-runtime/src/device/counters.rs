//! How a device's ops were served, so that nothing slow happens silently.

use super::Device;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Reasons may quote sizes, so the list of them needs a bound.
const MOST_REASONS: usize = 256;

/// How many ops a device has served in each way. The ops of a decomposition count too.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::*};
/// # let device = Device::auto()?;
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
/// x.softmax(-1)?;
/// assert_eq!(device.counters().host, 0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// Kernels that the plugin ran.
    pub native: u64,
    /// Composites that ran as their decomposition.
    pub decomposed: u64,
    /// Ops that ran on the device in a simpler form: split up, made dense or widened.
    pub simplified: u64,
    /// Ops that ran on the host.
    pub host: u64,
    /// Each op and reason that led to the host, with how often it did.
    pub host_reasons: BTreeMap<String, u64>,
    /// Copies from the host to the device.
    pub uploads: u64,
    /// Copies from the device to the host, each of which waited for it.
    pub downloads: u64,
    /// Calls of a compiled function that were queued as one recording, such as a CUDA graph.
    pub replays: u64,
}

/// A counter of [`Counters`].
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Native,
    Decomposed,
    Simplified,
    Host,
    Upload,
    Download,
    Replay,
}

#[derive(Default)]
pub(super) struct Tally {
    counts: [AtomicU64; 7],
    host_reasons: Mutex<BTreeMap<String, u64>>,
}

impl Device {
    /// How this device's ops have been served since it was opened.
    pub fn counters(&self) -> Counters {
        let tally = &self.0.counters;
        let [
            native,
            decomposed,
            simplified,
            host,
            uploads,
            downloads,
            replays,
        ] = tally.counts.each_ref().map(|count| count.load(Relaxed));
        let host_reasons = tally.host_reasons.lock().clone();
        Counters {
            native,
            decomposed,
            simplified,
            host,
            host_reasons,
            uploads,
            downloads,
            replays,
        }
    }

    #[inline]
    pub(crate) fn count(&self, route: Route, times: usize) {
        self.0.counters.counts[route as usize].fetch_add(times as u64, Relaxed);
    }

    /// Counts a trip to the host, and logs the first for each reason.
    pub(crate) fn count_host(&self, reason: &str) {
        self.count(Route::Host, 1);
        let mut reasons = self.0.counters.host_reasons.lock();
        if let Some(count) = reasons.get_mut(reason) {
            *count += 1;
        } else if reasons.len() < MOST_REASONS {
            reasons.insert(reason.into(), 1);
            drop(reasons);
            log::warn!("{self} falls back to the host for {reason}");
        }
    }
}
