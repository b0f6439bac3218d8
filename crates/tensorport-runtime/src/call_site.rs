//! Which op the user called, and where, so that an error names that and not a step inside it.

use crate::tensor::{is_recording, specialize_all};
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
    let outermost = Outermost::enter(site);
    let mut result = body();
    if let Err(error) = &mut result {
        blame(error, site, outermost.is_some());
    }
    result
}

/// Runs a user's code from within an op, such as a custom op's decomposition. If that panics, the
/// op's own unwinding leaves the thread in none.
pub(crate) fn outside<T>(body: impl FnOnce() -> T) -> T {
    let outer = CURRENT.take();
    let result = body();
    CURRENT.set(outer);
    result
}

/// While this lives, its thread is in an op.
struct Outermost;

impl Outermost {
    #[inline(always)]
    fn enter(site: CallSite) -> Option<Self> {
        CURRENT.with(|current| {
            current.get().is_none().then(|| {
                current.set(Some(site));
                Self
            })
        })
    }
}

impl Drop for Outermost {
    #[inline(always)]
    fn drop(&mut self) {
        CURRENT.with(|current| current.set(None));
    }
}

/// An eager op's error comes back at its own line, so only a trace's needs to give one.
#[cold]
fn blame(error: &mut Error, site: CallSite, is_outermost: bool) {
    site.blame(error, is_outermost && is_recording());
    if is_outermost {
        // The function may catch the error, and go a way that it would not at other sizes.
        specialize_all();
    }
}
