//! Events, by which one stream waits for another without blocking the host.

use crate::api::{self, Calls};
use crate::{Handle, Queue};
use tensorport_core::Result;

/// The point that a stream had reached when this was made.
pub(crate) struct Event {
    calls: &'static Calls,
    handle: Handle,
}

impl Queue {
    /// An event that completes with the work that `stream` has now.
    ///
    /// # Safety
    /// `stream` is alive, and belongs to this queue's context.
    pub(crate) unsafe fn record_event(&self, stream: Handle) -> Result<Event> {
        let (calls, mut handle) = (self.calls(), Handle::NULL);
        // SAFETY: it only writes the handle.
        self.call("creating an event", |calls| unsafe {
            (calls.event_create)(&mut handle, api::EVENT_DISABLE_TIMING)
        })?;
        let event = Event { calls, handle };
        // SAFETY: the event is new, and has the stream's context.
        self.call("recording an event", |calls| unsafe {
            (calls.event_record)(handle, stream)
        })?;
        Ok(event)
    }

    /// Makes the later work of `stream` wait for `event`, which may be another GPU's.
    ///
    /// # Safety
    /// `stream` is alive, and belongs to this queue's context.
    pub(crate) unsafe fn wait_for_event(&self, stream: Handle, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive, and the flags must be 0.
        self.call("waiting for an event", |calls| unsafe {
            (calls.stream_wait_event)(stream, event.handle, 0)
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is this value's alone. The driver keeps it for the waits that are queued.
        unsafe { (self.calls.event_destroy)(self.handle) };
    }
}
