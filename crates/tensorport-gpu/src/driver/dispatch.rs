//! A kernel as a driver sees it: its text, its compiled form, and one run of it.

use std::{any::Any, sync::Arc};
use tensorport_core::{Buffer, Error, Kernel, Launch, Result};

/// A kernel's text, and how it is called.
///
/// In CUDA and HIP the entry point is `extern "C"`. It takes a pointer for each binding and then,
/// by value, one struct of `u32` parameters.
///
/// In WGSL, binding `i` is `@group(0) @binding(i)`, a storage buffer that the text may leave
/// unused. The parameters are a uniform buffer at `@group(1) @binding(0)`, or
/// [immediates](Self::immediate).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Source {
    /// The whole program. Within a release one kernel has one text, so that can key a cache.
    pub text: String,
    /// The name of the entry point, which says what the kernel does but is not unique.
    pub entry: String,
    /// The threads of a group along each axis.
    pub group_size: [u32; 3],
    /// For each binding, whether it is written (`read_write`) or only read (`read`).
    pub writes: Vec<bool>,
    /// How many `u32` parameters there are: a multiple of 4, from 4 to 1,000.
    pub parameter_words: usize,
    /// Whether WGSL declares the parameters as `var<immediate>`, and so has no group 1.
    pub immediate: bool,
    /// The bytes that a group shares. CUDA and HIP launch with that much dynamic shared memory.
    pub shared_bytes: u32,
    /// Whether it allows programmatic dependent launch: it waits by itself for the kernel before
    /// it, and so may be started before that one has ended. A driver may ignore it.
    pub dependent_launch: bool,
}

/// A compiled kernel, around a handle that only its driver understands. Clones share the handle.
#[derive(Clone, derive_more::Debug)]
#[debug("Pipeline")]
pub struct Pipeline(Arc<dyn Any + Send + Sync>);

impl Pipeline {
    /// Wraps a driver's handle.
    pub fn new(handle: impl Any + Send + Sync) -> Self {
        Self(Arc::new(handle))
    }

    /// The driver's handle, or an error if another driver made this pipeline.
    #[inline]
    pub fn downcast<T: Any>(&self) -> Result<&T> {
        self.0.downcast_ref().ok_or_else(|| {
            Error::invalid_argument(
                "downcast",
                format!("the pipeline is no {}", std::any::type_name::<T>()),
            )
        })
    }
}

/// The part of a buffer that a kernel sees. A buffer that it writes has no other binding.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Binding<'a> {
    /// The buffer.
    pub buffer: &'a Buffer,
    /// Where the part starts, in bytes: a multiple of the device's
    /// [alignment](crate::Capabilities::binding_alignment).
    pub offset: u64,
    /// Its size in bytes: a multiple of 4, and not 0.
    pub size: u64,
}

/// One run of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dispatch<'a> {
    /// The kernel.
    pub pipeline: &'a Pipeline,
    /// How many groups run along each axis. None is 0.
    pub groups: [u32; 3],
    /// One for each of [`Source::writes`].
    pub bindings: &'a [Binding<'a>],
    /// As many as [`Source::parameter_words`].
    pub parameters: &'a [u32],
    /// A rough measure of how long it runs, counted in the multiply-adds of a tiled matmul.
    pub work: u64,
}

impl Dispatch<'_> {
    /// The [work](Self::work) of loading or storing one element.
    pub const ACCESS_WORK: u64 = 16;
}

/// One command of a recording. A driver that meets a kind that it does not know gives `None` from
/// [`Driver::record`](crate::Driver::record).
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Command<'a> {
    /// A run of a portable kernel.
    Dispatch(Dispatch<'a>),
    /// A launch of a kernel that [`Driver::prepare`](crate::Driver::prepare) gave.
    Launch(&'a dyn Kernel, Launch<'a>),
}
