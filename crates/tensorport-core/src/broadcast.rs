//! NumPy's broadcasting rule, and the lowest rank at which a kernel can see its operands.

use crate::layout::PerAxis;
use crate::{Error, Layout, Result};
use std::ops::Range;

/// The shape that `left` and `right` both expand to, or an error that names `op`.
///
/// ```
/// use tensorport_core::broadcast_shapes;
///
/// assert_eq!(broadcast_shapes("add", &[4, 1, 3], &[5, 1])?, [4, 5, 3]);
/// # Ok::<(), tensorport_core::Error>(())
/// ```
pub fn broadcast_shapes(op: &'static str, left: &[usize], right: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            let rule = "counting from the last axis, sizes must be equal or 1";
            return Err(Error::shape_mismatch(op, left, right, rule));
        }
    }
    Ok(shape)
}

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
    let sizes = layouts.first().and_then(|first| first.shape.get(axes.clone()));
    let Some(sizes) = sizes.filter(|&sizes| {
        layouts.iter().all(|layout| layout.shape.get(axes.clone()) == Some(sizes))
    }) else {
        return axes.len();
    };
    // Each run is its size and its innermost axis, whose stride it keeps.
    let mut runs: PerAxis<(usize, usize)> = PerAxis::new();
    for (axis, &size) in axes.clone().zip(sizes).filter(|&(_, &size)| size != 1) {
        let continues = |outer: usize| {
            layouts.iter().all(|layout| {
                layout.strides[axis].checked_mul(size as isize) == Some(layout.strides[outer])
            })
        };
        match runs.last_mut() {
            Some(run) if continues(run.1) => *run = (run.0 * size, axis),
            _ => runs.push((size, axis)),
        }
    }
    for layout in layouts {
        let mut merged: PerAxis<_> =
            runs.iter().map(|&(size, axis)| (size, layout.strides[axis])).collect();
        if merged.is_empty() {
            merged.push((1, 1));
        }
        layout.shape.drain(axes.clone());
        layout.strides.drain(axes.clone());
        layout.shape.insert_many(axes.start, merged.iter().map(|run| run.0));
        layout.strides.insert_many(axes.start, merged.iter().map(|run| run.1));
    }
    runs.len().max(1)
}
