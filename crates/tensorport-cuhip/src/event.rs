//! Events, by which one stream waits for another without blocking the host.

use crate::api::{Calls, Handle};

/// The point that a stream had reached when this was made.
pub(crate) struct Event {
    pub(crate) calls: &'static Calls,
    pub(crate) handle: Handle,
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is this value's alone. The driver keeps it for the waits that are queued.
        unsafe { (self.calls.event_destroy)(self.handle) };
    }
}
