//! Which op the user called, and where, so that an error names that and not a step inside it.

use crate::{Error, Result};
use std::cell::Cell;
use std::panic::Location;
use tensorport_core::graph::CallSite;

thread_local! {
    /// The outermost op that this thread is in.
    static CURRENT: Cell<Option<CallSite>> = const { Cell::new(None) };
}

pub(crate) fn current() -> CallSite {
    CURRENT.get().unwrap_or_default()
}

/// Runs the body of a public op. The attribute `tensor_ops` puts this around each.
#[inline]
#[track_caller]
pub(crate) fn op<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    within(CallSite::new(name, Location::caller()), body)
}

/// Runs `body` on behalf of `site`, unless this thread is already in an op.
#[inline]
pub(crate) fn within<T>(site: CallSite, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = Restore(CURRENT.get());
    CURRENT.set(outer.0.or(Some(site)));
    let mut result = body();
    if let (Err(error), None) = (&mut result, outer.0) {
        blame(error, site);
    }
    result
}

/// Runs a user's code from within an op, such as a custom op's decomposition.
pub(crate) fn outside<T>(body: impl FnOnce() -> T) -> T {
    let _outer = Restore(CURRENT.take());
    body()
}

struct Restore(Option<CallSite>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// An eager op's error comes back at its own line, so only a trace's needs to give one.
#[cold]
fn blame(error: &mut Error, site: CallSite) {
    site.blame(error, crate::tensor::is_recording());
}
