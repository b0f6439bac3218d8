//! Launches captured once, and queued again as one graph.

use crate::{Handle, OwnKernels, Queue, api};
use crate::{in_flight::Accesses, queue::CAPTURES};
use std::sync::Arc;
use tensorport_core::{Replay, Result};

/// An executable graph.
pub(crate) struct Graph {
    queue: Arc<Queue>,
    instance: Handle,
    accesses: Accesses,
    /// Keeps the library whose kernels the graph launches.
    _own_kernels: Option<Arc<dyn OwnKernels>>,
}

impl Graph {
    /// Captures what `launch` puts on the stream that it is given, and runs none of it.
    ///
    /// That stream is private, so other threads' work neither lands in the graph nor waits for it.
    /// `launch` must free nothing.
    pub(crate) fn capture(
        queue: &Arc<Queue>,
        own_kernels: Option<Arc<dyn OwnKernels>>,
        accesses: Accesses,
        launch: impl FnOnce(Handle) -> Result<()>,
    ) -> Result<Self> {
        let mut instance = Handle::NULL;
        capture(queue, launch, |graph| {
            // SAFETY: the capture gave this graph.
            queue.call("building a graph", |calls| unsafe {
                (calls.instance_create)(&mut instance, graph, 0)
            })
        })?;
        Ok(Self {
            queue: queue.clone(),
            instance,
            accesses,
            _own_kernels: own_kernels,
        })
    }
}

impl Queue {
    /// Has `launch` queue work on a stream where it never runs. A library that loads each kernel
    /// at its first launch then has it loaded.
    pub fn rehearse(self: &Arc<Self>, launch: impl FnOnce(Handle) -> Result<()>) -> Result<()> {
        capture(self, launch, |_| Ok(()))
    }
}

impl Replay for Graph {
    unsafe fn replay(&self) -> Result<()> {
        let follow = |copy: &_| self.queue.follow(copy);
        (self.queue.in_flight).await_conflicts(&self.accesses, follow)?;
        let _turn = self.queue.turn();
        // SAFETY: the caller keeps the buffers alive, and the turn keeps other threads from
        // launching this instance meanwhile.
        self.queue.call("launching a graph", |calls| unsafe {
            (calls.instance_launch)(self.instance, self.queue.stream())
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the instance is this value's alone, and the queue has drained.
        self.queue
            .release(|| unsafe { (self.queue.calls().instance_destroy)(self.instance) });
    }
}

/// Captures `launch` on a private stream, and lends the graph to `build`.
fn capture(
    queue: &Queue,
    launch: impl FnOnce(Handle) -> Result<()>,
    build: impl FnOnce(Handle) -> Result<()>,
) -> Result<()> {
    let _no_freeing = CAPTURES.read();
    let stream = queue.new_stream()?;
    let mut graph = Handle::NULL;
    let captured = (|| {
        // The relaxed mode forbids nothing to other threads, nor to a library on this one.
        // SAFETY: the stream is new, and this thread's alone.
        queue.call("starting a capture", |calls| unsafe {
            (calls.capture_begin)(stream, api::CAPTURE_RELAXED)
        })?;
        let launched = launch(stream);
        // SAFETY: the capture began above. It is ended even if a launch failed.
        let ended = queue.call("ending a capture", |calls| unsafe {
            (calls.capture_end)(stream, &mut graph)
        });
        launched.and(ended)?;
        build(graph)
    })();
    // SAFETY: nothing ran on the stream, and an instance does not need its graph.
    queue.in_context(|| unsafe {
        if graph != Handle::NULL {
            (queue.calls().graph_destroy)(graph);
        }
        (queue.calls().stream_destroy)(stream);
    });
    captured
}
