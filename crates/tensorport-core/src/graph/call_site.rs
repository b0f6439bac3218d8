//! Where in a user's program a node came from.

use crate::Error;
use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::{Mutex, PoisonError};

/// The tensor method that a program called, and the line that called it, if those are known.
///
/// It is for errors alone, so all are equal, and a serialised graph has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallSite(Option<(&'static str, &'static Location<'static>)>);

impl CallSite {
    /// A call of the method `op` at `location`.
    #[inline]
    pub fn new(op: &'static str, location: &'static Location<'static>) -> Self {
        Self(Some((op, location)))
    }

    /// Whether both are the same call, which `==` does not tell.
    pub fn is_same(self, other: Self) -> bool {
        self.0 == other.0
    }

    /// `matmul`, or with the line, `matmul at src/model.rs:12`.
    pub fn label(self, with_line: bool) -> Option<&'static str> {
        // An error's op is a static string. A program has only so many lines, so these are kept.
        static LABELS: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let (op, location) = self.0?;
        if !with_line {
            return Some(op);
        }
        let label = format!("{op} at {}:{}", location.file(), location.line());
        let mut labels = LABELS.lock().unwrap_or_else(PoisonError::into_inner);
        let label = labels.get(&*label).copied().unwrap_or_else(|| label.leak());
        labels.insert(label);
        Some(label)
    }

    /// Makes this the op that `error` names. A bad index that a device reports late keeps its own.
    pub fn blame(self, error: &mut Error, with_line: bool) {
        if let Error::ShapeMismatch { op, .. }
        | Error::InvalidShape { op, .. }
        | Error::AxisOutOfRange { op, .. }
        | Error::IndexOutOfRange {
            op, index: Some(_), ..
        }
        | Error::DTypeMismatch { op, .. }
        | Error::InvalidDType { op, .. }
        | Error::DeviceMismatch { op, .. }
        | Error::InvalidArgument { op, .. }
        | Error::Trace { op, .. } = error
        {
            *op = self.label(with_line).unwrap_or(op);
        }
    }
}

impl PartialEq for CallSite {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for CallSite {}

impl Hash for CallSite {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
