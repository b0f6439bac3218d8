//! The sliding windows of convolution and pooling.

use serde::{Deserialize, Serialize};

/// A window on one spatial axis. Tap `j` of window `i` reads input
/// `i × stride + j × dilation - padding`, and a position outside the input is padding.
///
/// ```
/// use tensorport_core::op::Window;
///
/// assert_eq!(Window { size: 3, stride: 1, dilation: 2, padding: 0 }.extent(), 5);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding on each side of the input.
    pub padding: usize,
}

impl Window {
    /// How many positions the window covers, from its first tap to its last.
    pub fn extent(&self) -> usize {
        self.size
            .saturating_sub(1)
            .saturating_mul(self.dilation)
            .saturating_add(1)
    }
}

/// How a pooling window is reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PoolOp {
    /// The largest number inside the input, or NaN if any is.
    Max,
    /// The mean of floats.
    Average {
        /// Whether taps in the padding count as zeros. Those beyond it never count.
        count_include_pad: bool,
    },
}
