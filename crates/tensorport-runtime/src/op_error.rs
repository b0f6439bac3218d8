//! The errors of an op's checks. None names its op: [`call_site`](crate::call_site) does that as the
//! error leaves it.

use crate::Error;

/// What an error calls its op until then.
pub(crate) const THIS_OP: &str = "tensor op";

pub(crate) fn invalid_argument(reason: impl ToString) -> Error {
    Error::invalid_argument(THIS_OP, reason)
}

pub(crate) fn invalid_shape(shape: &[usize], reason: impl ToString) -> Error {
    Error::invalid_shape(THIS_OP, shape, reason)
}

pub(crate) fn shape_mismatch(left: &[usize], right: &[usize], rule: &'static str) -> Error {
    Error::shape_mismatch(THIS_OP, left, right, rule)
}
