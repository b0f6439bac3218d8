//! An open GPU's stream.

use crate::api::{self, Calls, Status};
use crate::{Gpu, Handle, copy_stream::CopyStream, event::Event, in_flight::InFlight};
use parking_lot::{Mutex, MutexGuard, RwLock};
use std::sync::Arc;
use tensorport_core::{Error, Result};

/// Uploads up to this size return without waiting for the queue.
const SMALL_UPLOAD: usize = 256 << 10;

/// Freeing waits for every stream of the context, which is an error while one is being captured.
/// So captures share this lock with each other, and freeing takes it alone.
pub(crate) static CAPTURES: RwLock<()> = RwLock::new(());

/// A stream on a GPU's primary context, which is the one that other libraries use too.
pub struct Queue {
    pub(crate) gpu: &'static Gpu,
    pub(crate) context: Handle,
    stream: Handle,
    turn: Mutex<()>,
    /// Made for the first copy to a peer.
    pub(crate) copy_stream: Mutex<Option<CopyStream>>,
    pub(crate) in_flight: InFlight,
}

impl Queue {
    /// A new stream on `gpu`.
    pub fn new(gpu: &'static Gpu) -> Result<Arc<Self>> {
        let unavailable = |reason| Error::unavailable(&gpu.name, reason);
        gpu.compiler
            .architecture_option(&gpu.target)
            .map_err(unavailable)?;
        let (mut context, stream) = (Handle::NULL, Handle::NULL);
        // The context is never released: making it again would take a large part of a second.
        // SAFETY: the driver gave this device.
        let status = unsafe { (gpu.api.calls.context_retain)(&mut context, gpu.device) };
        gpu.api
            .check("opening the device", status)
            .map_err(unavailable)?;
        let mut queue = Self {
            gpu,
            context,
            stream,
            turn: Mutex::new(()),
            copy_stream: Mutex::new(None),
            in_flight: InFlight::default(),
        };
        queue.stream = queue.new_stream()?;
        Ok(Arc::new(queue))
    }

    /// The device's name in errors.
    pub fn name(&self) -> &str {
        &self.gpu.name
    }

    /// The stream on which all work but peer copies is queued.
    #[inline]
    pub fn stream(&self) -> Handle {
        self.stream
    }

    /// Keeps others who take a turn off the stream, since only one thread may launch a graph.
    #[inline]
    pub fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock()
    }

    /// Runs `work` with this GPU's context current on the calling thread.
    #[inline]
    pub fn in_context<T>(&self, work: impl FnOnce() -> T) -> T {
        let (calls, mut before) = (self.calls(), Handle::NULL);
        // If either call fails, so does the work, which reports it.
        // SAFETY: the context lives as long as the process.
        unsafe {
            (calls.context_get)(&mut before);
            if before != self.context {
                (calls.context_set)(self.context);
            }
        }
        let result = work();
        if before != self.context && before != Handle::NULL {
            // SAFETY: it was current a moment ago, for other code on this thread.
            unsafe { (calls.context_set)(before) };
        }
        result
    }

    #[inline]
    pub(crate) fn calls(&self) -> &'static Calls {
        &self.gpu.api.calls
    }

    /// Makes a call in the context, and turns its failure into an error.
    #[inline]
    pub(crate) fn call(&self, doing: &str, call: impl FnOnce(&Calls) -> Status) -> Result<()> {
        match self.in_context(|| call(self.calls())) {
            0 => Ok(()),
            status => Err(self.error(doing, status)),
        }
    }

    /// As [`call`](Self::call), for one that takes about `bytes` of the device's memory.
    pub(crate) fn allocating(
        &self,
        doing: &str,
        bytes: usize,
        call: impl FnOnce(&Calls) -> Status,
    ) -> Result<()> {
        match self.in_context(|| call(self.calls())) {
            0 => Ok(()),
            api::OUT_OF_MEMORY => Err(Error::out_of_memory(self.name(), bytes)),
            status => Err(self.error(doing, status)),
        }
    }

    #[cold]
    fn error(&self, doing: &str, status: Status) -> Error {
        let reason = self.gpu.api.explain(doing, status);
        match api::is_sticky(self.gpu.api.vendor, status) {
            true => Error::device_lost(self.name(), reason),
            false => Error::backend(self.name(), reason),
        }
    }

    pub(crate) fn new_stream(&self) -> Result<Handle> {
        let mut stream = Handle::NULL;
        // SAFETY: it only writes the handle.
        self.call("creating a stream", |calls| unsafe {
            (calls.stream_create)(&mut stream, api::STREAM_NON_BLOCKING)
        })?;
        Ok(stream)
    }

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

    /// Makes the queue's later work wait for `event`.
    pub(crate) fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream is this queue's.
        unsafe { self.wait_for_event(self.stream, event) }
    }

    /// Waits for all queued work, and for the copies to and from its peers.
    pub fn wait(&self) -> Result<()> {
        let awaited = self.in_flight.await_all(|copy| self.follow(copy));
        // SAFETY: the stream lives as long as `self`.
        self.call("running queued work", |calls| unsafe {
            (calls.stream_wait)(self.stream)
        })?;
        awaited
    }

    /// Destroys something once no queued work needs it.
    ///
    /// Failures are dropped. The device is then lost, which the next call reports, or the process
    /// is ending and the driver has shut down.
    pub fn release<T>(&self, destroy: impl FnOnce() -> T) {
        let _ = self.wait();
        let _no_capture = CAPTURES.write();
        self.in_context(destroy);
    }

    /// # Safety
    /// The device has room for `bytes` at `address`.
    pub(crate) unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let queue = |bytes: &[u8]| {
            // SAFETY: the source is pageable, which the driver has read when the call returns, or
            // it is kept until the queue has drained.
            self.call("writing", |calls| unsafe {
                (calls.upload)(address, bytes.as_ptr(), bytes.len(), self.stream)
            })
        };
        // The caller's memory may be pinned, and would then be read after this returns.
        match bytes.len() {
            0 => Ok(()),
            1..=SMALL_UPLOAD => queue(&Vec::from(bytes)),
            _ => queue(bytes).and(self.wait()),
        }
    }

    /// # Safety
    /// The device holds as many bytes at `address` as `bytes` has room for.
    pub(crate) unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: `bytes` stays borrowed until the copy is over.
            self.call("reading", |calls| unsafe {
                (calls.download)(bytes.as_mut_ptr(), address, bytes.len(), self.stream)
            })?;
        }
        self.wait()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let copy_stream = self.copy_stream.get_mut().take().map(|it| it.stream);
        // Releasing waits on the main stream, so that goes last.
        let streams = copy_stream.into_iter().chain([self.stream]);
        for stream in streams.filter(|&stream| stream != Handle::NULL) {
            // SAFETY: all that could queue work held this queue, and is gone.
            self.release(|| unsafe { (self.calls().stream_destroy)(stream) });
        }
    }
}
