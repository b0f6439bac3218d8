//! The lowest rank at which a kernel can see its operands.

use super::{Axes, Layout, PerAxis};
use std::ops::Range;

/// Rewrites `axes` of every layout as the fewest axes that visit the same positions in the same
/// order, and returns how many that is: at least one, so an empty range gains an axis of size 1.
///
/// The layouts must have the same sizes on `axes`; if they do not, they are left as they are.
///
/// ```
/// use tensorport_core::{Layout, merge_axes};
///
/// let mut x = Layout::dense(&[2, 3, 4])?;
/// let mut row = Layout::dense(&[4])?.broadcast_to(&[2, 3, 4])?;
/// assert_eq!(merge_axes(&mut [&mut x, &mut row], 0..3), 2);
/// assert_eq!((x.shape(), row.strides()), (&[6, 4][..], &[0, 1][..]));
/// # Ok::<(), tensorport_core::Error>(())
/// ```
pub fn merge_axes(layouts: &mut [&mut Layout], axes: Range<usize>) -> usize {
    let sizes = layouts
        .first()
        .and_then(|first| first.shape().get(axes.clone()));
    let Some(sizes) = sizes.filter(|&sizes| {
        layouts
            .iter()
            .all(|layout| layout.shape().get(axes.clone()) == Some(sizes))
    }) else {
        return axes.len();
    };
    // Each run is its size and its innermost axis, whose stride it keeps.
    let mut runs: PerAxis<(usize, usize)> = PerAxis::new();
    for (axis, &size) in axes.clone().zip(sizes).filter(|&(_, &size)| size != 1) {
        let continues = |outer: usize| {
            layouts.iter().all(|layout| {
                layout.strides()[axis].checked_mul(size as isize) == Some(layout.strides()[outer])
            })
        };
        match runs.last_mut() {
            Some(run) if continues(run.1) => *run = (run.0 * size, axis),
            _ => runs.push((size, axis)),
        }
    }
    let count = runs.len().max(1);
    for layout in layouts {
        let (shape, strides) = layout.axes.get();
        let merged = |at: usize| match at.checked_sub(axes.start) {
            None => (shape[at], strides[at]),
            Some(run) if run < count => runs.get(run).map_or((1, 1), |it| (it.0, strides[it.1])),
            Some(run) => (
                shape[axes.end + run - count],
                strides[axes.end + run - count],
            ),
        };
        layout.axes = Axes::from_fn(shape.len() - axes.len() + count, merged);
    }
    count
}
