//! Copies between two queues' memory, on one GPU or on two.

use crate::api::Status;
use crate::copy_stream::{CopyStream, PeerCalls};
use crate::in_flight::Access;
use crate::{Memory, Queue};
use std::sync::Arc;
use tensorport_core::{PeerCopy, Result};

/// `CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED`, and HIP's too.
const ALREADY_ENABLED: Status = 704;

impl CopyStream {
    /// Lets the copy engine write the peer's memory. Otherwise the driver stages each copy itself.
    fn enable_access(&mut self, from: &Queue, to: &Queue) {
        if self.peers.contains(&to.gpu.device) {
            return;
        }
        self.peers.push(to.gpu.device);
        // SAFETY: contexts live as long as the process, and the flags must be 0.
        let status = from.in_context(|| unsafe {
            match &self.calls {
                PeerCalls::Cuda(calls) => (calls.enable)(to.context, 0),
                PeerCalls::Hip(calls) => (calls.enable)(to.gpu.device, 0),
            }
        });
        if !matches!(status, 0 | ALREADY_ENABLED) {
            let reason = from.gpu.api.explain("enabling peer access", status);
            let (from, to) = (from.name(), to.name());
            log::warn!("the driver stages copies from {from} to {to} in the host ({reason})");
        }
    }
}

/// Queues the copy if both of its buffers are on one vendor's GPUs.
///
/// # Safety
/// As for [`Backend::copy_peer`](tensorport_core::Backend::copy_peer).
pub(crate) unsafe fn copy(copy: &PeerCopy<'_>) -> Result<bool> {
    let (Ok(source), Ok(target)) = (copy.source.downcast(), copy.target.downcast()) else {
        return Ok(false);
    };
    let (source, target): (&Memory, &Memory) = (source, target);
    let (from, to) = (&*source.queue, &*target.queue);
    if from.gpu.api.vendor != to.gpu.api.vendor {
        return Ok(false);
    }
    // It is held to the end, so that a source's last event is that of its last copy.
    let mut slot = from.copy_stream.lock();
    let copier = match &mut *slot {
        Some(copier) => copier,
        None => {
            let Ok(calls) = PeerCalls::resolve(from.gpu.api) else {
                return Ok(false);
            };
            slot.insert(CopyStream {
                stream: from.new_stream()?,
                calls,
                peers: vec![from.gpu.device],
            })
        }
    };
    copier.enable_access(from, to);

    let (dtype, stream) = (copy.source.dtype(), copier.stream);
    let start = source.address_for(Access::Read)? + dtype.bytes_for(copy.elements.start) as u64;
    let destination = target.address_for(Access::Write)?;
    let bytes = dtype.bytes_for(copy.elements.len());
    // One queue may still be writing the source, and the other using what the target held before.
    for queue in [from, to] {
        // SAFETY: each stream is passed to the queue that made it.
        unsafe { from.wait_for_event(stream, &queue.record_event(queue.stream())?)? };
    }
    // SAFETY: both buffers hold that many bytes, and neither is freed before the event below.
    from.call("copying to a peer", |_| unsafe {
        match &copier.calls {
            PeerCalls::Cuda(calls) => {
                (calls.copy)(destination, to.context, start, from.context, bytes, stream)
            }
            PeerCalls::Hip(calls) => {
                let (to, from) = (to.gpu.device, from.gpu.device);
                (calls.copy)(destination, to, start, from, bytes, stream)
            }
        }
    })?;
    // SAFETY: `from` made the stream.
    let done = Arc::new(unsafe { from.record_event(stream)? });
    from.in_flight
        .add(source.address(), Access::Read, done.clone());
    to.in_flight.add(target.address(), Access::Write, done);
    Ok(true)
}
