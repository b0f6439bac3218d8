//! NumPy's broadcasting rule.

use crate::{Error, Result};

/// The shape that `left` and `right` both expand to, or an error that names `op`.
///
/// ```
/// use tensorport_core::broadcast_shapes;
///
/// assert_eq!(broadcast_shapes("add", &[4, 1, 3], &[5, 1])?, [4, 5, 3]);
/// # Ok::<(), tensorport_core::Error>(())
/// ```
pub fn broadcast_shapes(op: &'static str, left: &[usize], right: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if left.len() >= right.len() {
        (left, right)
    } else {
        (right, left)
    };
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
