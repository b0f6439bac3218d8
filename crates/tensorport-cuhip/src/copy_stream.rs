//! The stream and the driver's calls for copies to a peer.

use crate::api::{Api, Status};
use crate::{Handle, Vendor, function_table};
use std::ffi::{c_int, c_uint};

function_table! {
    /// CUDA names a peer by its context.
    struct CudaCalls {
        enable = ["cuCtxEnablePeerAccess"] => fn(peer: Handle, flags: c_uint) -> Status;
        copy = ["cuMemcpyPeerAsync"] => fn(
            to: u64, to_context: Handle, from: u64, from_context: Handle,
            bytes: usize, stream: Handle,
        ) -> Status;
    }
}

function_table! {
    /// HIP names a peer by its number.
    struct HipCalls {
        enable = ["hipDeviceEnablePeerAccess"] => fn(peer: c_int, flags: c_uint) -> Status;
        copy = ["hipMemcpyPeerAsync"] => fn(
            to: u64, to_device: c_int, from: u64, from_device: c_int,
            bytes: usize, stream: Handle,
        ) -> Status;
    }
}

/// The calls in which the two vendors differ.
pub(crate) enum PeerCalls {
    Cuda(CudaCalls),
    Hip(HipCalls),
}

impl PeerCalls {
    pub(crate) fn resolve(api: &Api) -> Result<Self, String> {
        match api.vendor {
            Vendor::Nvidia => CudaCalls::resolve(&api.library, 0).map(Self::Cuda),
            Vendor::Amd => HipCalls::resolve(&api.library, 0).map(Self::Hip),
        }
    }
}

/// The stream for the copies that leave a queue.
pub(crate) struct CopyStream {
    pub(crate) stream: Handle,
    pub(crate) calls: PeerCalls,
    /// The GPUs to which access has been asked for, and its own.
    pub(crate) peers: Vec<c_int>,
}
