//! How a device's ops were served, so that nothing slow happens silently.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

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
    /// Those of them that were whole subgraphs.
    pub subgraphs: u64,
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
    /// Copies to the device from another, which did not pass through the host.
    pub peer_copies: u64,
    /// Calls of a compiled function that were queued as one recording, such as a CUDA graph.
    pub replays: u64,
}

/// A counter of [`Counters`].
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Native,
    Subgraph,
    Decomposed,
    Simplified,
    Host,
    Upload,
    Download,
    PeerCopy,
    Replay,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) counts: [AtomicU64; 9],
    pub(super) host_reasons: Mutex<BTreeMap<String, u64>>,
}
