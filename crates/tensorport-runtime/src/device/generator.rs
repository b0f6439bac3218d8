//! The state behind random tensors.

use parking_lot::Mutex;
use std::sync::Arc;

/// A stream of random tensors, on any devices. Clones draw from the same stream.
///
/// Each draw depends only on the seed and on how many came before it.
///
/// ```
/// # use tensorport_ndarray as _;
/// use tensorport_runtime::{DType, Device, Generator};
///
/// let device = Device::auto()?;
/// let draw = |seed| Generator::new(seed).rand([4], DType::F32, &device)?.to_vec::<f32>();
/// assert_eq!(draw(7)?, draw(7)?);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Generator(Arc<Mutex<u64>>);

impl Generator {
    /// The stream that starts from `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(mix(seed))))
    }

    /// Starts again, from `seed`.
    pub fn manual_seed(&self, seed: u64) {
        *self.0.lock() = mix(seed);
    }

    /// The Threefry key of the next draw. Keys follow SplitMix64.
    pub(crate) fn next_key(&self) -> [u32; 2] {
        let mut state = self.0.lock();
        *state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let key = mix(*state);
        [key as u32, (key >> 32) as u32]
    }
}

/// SplitMix64's bijection, after which near numbers are far apart.
fn mix(mut state: u64) -> u64 {
    state = (state ^ (state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    state = (state ^ (state >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    state ^ (state >> 31)
}
