//! The optional part of the contract, by which memory crosses to other libraries.

use crate::{Buffer, DType, Result};
use std::{any::Any, fmt};

/// The memory that an address points into. It has the layout and the codes of DLPack's `DLDevice`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct MemorySpace {
    /// A `DLDeviceType`.
    pub kind: i32,
    /// The device's number, as its vendor's API counts.
    pub index: i32,
}

impl MemorySpace {
    /// The host's memory.
    pub const HOST: Self = Self { kind: 1, index: 0 };

    /// The memory of an NVIDIA GPU.
    pub const fn cuda(index: i32) -> Self {
        Self { kind: 2, index }
    }

    /// The memory of an AMD GPU.
    pub const fn rocm(index: i32) -> Self {
        Self { kind: 10, index }
    }

    /// Whether it is the host's memory, which CUDA or ROCm may have pinned.
    pub fn is_host(self) -> bool {
        matches!(self.kind, 1 | 3 | 11)
    }
}

impl fmt::Display for MemorySpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, index } = *self;
        match self {
            _ if self.is_host() => write!(f, "the host's memory"),
            _ if *self == Self::cuda(index) => write!(f, "the memory of CUDA device {index}"),
            _ if *self == Self::rocm(index) => write!(f, "the memory of ROCm device {index}"),
            _ => write!(f, "the memory of device {index} of DLPack's type {kind}"),
        }
    }
}

/// Another library's queue, such as a `cudaStream_t` or a `hipStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(usize);

impl Stream {
    /// The stream with this handle. To CUDA and HIP, 0 is the default stream.
    ///
    /// # Safety
    /// Whenever the value is passed to a device, it names a live stream of that device.
    pub const unsafe fn from_raw(handle: usize) -> Self {
        Self(handle)
    }

    /// The handle.
    pub const fn as_raw(self) -> usize {
        self.0
    }
}

/// Keeps another library's memory alive until it is dropped.
pub type Owner = Box<dyn Any + Send + Sync>;

/// How a backend shares memory by its address, which is what DLPack needs.
///
/// # Safety
/// Other libraries follow the addresses that it gives, and the runtime launches kernels on the
/// buffers that it imports.
pub unsafe trait Interop: Send + Sync {
    /// The memory that the backend's buffers lie in.
    fn space(&self) -> MemorySpace;

    /// Where one of the backend's buffers starts. Its elements lie side by side from there, and are
    /// complete once the queue has done the work that it has now.
    fn address(&self, buffer: &Buffer) -> Result<u64>;

    /// A buffer that ends with the `len` elements at `address`. It starts before them if the
    /// backend's kernels need a rounder address. The runtime never writes or reuses it.
    ///
    /// The backend drops `owner` when the buffer is gone and no queued work reads it, or on failure.
    ///
    /// # Safety
    /// `address` is aligned for `dtype`. While `owner` lives, that many elements, at least one, lie
    /// there in this [space](Self::space).
    unsafe fn import(&self, dtype: DType, address: u64, len: usize, owner: Owner)
    -> Result<Buffer>;

    /// The handle of the backend's own queue, if other libraries can make it wait.
    fn stream(&self) -> Option<usize> {
        None
    }

    /// Makes the queue's later work wait for what `producer` has now, without blocking. A device
    /// with no streams does nothing.
    fn wait_for(&self, producer: Stream) -> Result<()>;

    /// Makes the later work of `consumer` wait for what the queue has now, without blocking. A
    /// device with no streams finishes its work.
    fn signal(&self, consumer: Stream) -> Result<()>;
}
