//! Where the elements of a weight lie once a kernel has packed it.

use crate::{Error, Layout, Result};

/// Some elements of an input, in its own buffer and in the [packed](crate::Kernel::pack) one.
///
/// ```
/// use tensorport_core::{Layout, Region};
///
/// // Ten columns in panels of four: two whole panels, and one with two columns.
/// let regions = Region::blocked(&Layout::dense(&[3, 10])?, 1, 4, &[4, 12])?;
/// assert_eq!(regions[0].packed, Layout::new(&[3, 2, 4], &[4, 12, 1], 0)?);
/// assert_eq!(regions[1].plain, Layout::new(&[3, 1, 2], &[10, 4, 1], 8)?);
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// Their places in the input's buffer.
    pub plain: Layout,
    /// Their places in the packed buffer. It has the same shape.
    pub packed: Layout,
}

impl Region {
    /// The regions of a blocked layout, in which each `block` elements along `axis` of `plain` lie
    /// side by side. `strides` are the packed buffer's; that of `axis` goes from block to block.
    pub fn blocked(
        plain: &Layout,
        axis: usize,
        block: usize,
        strides: &[isize],
    ) -> Result<Vec<Self>> {
        let wrong = || Error::invalid_argument("blocked", "it needs an axis and a block");
        let size = *plain
            .shape()
            .get(axis)
            .filter(|_| block > 0)
            .ok_or_else(wrong)?;
        let block_stride = *strides.get(axis).ok_or_else(wrong)?;
        let region = |(first, blocks, lanes): (usize, usize, usize)| {
            let step = plain.strides()[axis];
            let (mut shape, mut steps) = (plain.shape().to_vec(), plain.strides().to_vec());
            (shape[axis], steps[axis]) = (blocks, step.saturating_mul(block as isize));
            shape.push(lanes);
            steps.push(step);
            let start = plain.slice(axis, first * block..size, 1)?.offset();
            let packed_start = first.saturating_mul(block_stride as usize);
            Ok(Self {
                plain: Layout::new(&shape, &steps, start)?,
                packed: Layout::new(&shape, &[strides, &[1]].concat(), packed_start)?,
            })
        };
        let parts = [(0, size / block, block), (size / block, 1, size % block)];
        parts
            .into_iter()
            .filter(|(_, blocks, lanes)| blocks * lanes > 0)
            .map(region)
            .collect()
    }
}
