//! Programmatic dependent launch (PDL): a kernel starts while the one before it ends, which hides
//! the gap between the two. The kernel itself waits before it touches memory.

use crate::api::{Api, Status};
use crate::{Handle, Vendor};
use std::ffi::{c_uint, c_void};

/// The first driver that can capture such a launch in a graph: CUDA 12.3.
const FIRST_VERSION: u32 = 12_030;
/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, switched on.
pub(crate) static ENABLED: Attribute = Attribute {
    id: 6,
    value: [1, 0, 0, 0, 0, 0, 0, 0],
};

/// `cuLaunchKernelEx`.
pub(crate) type Launch = unsafe extern "C" fn(
    config: &Config,
    function: Handle,
    arguments: *const *const c_void,
    extra: *const *const c_void,
) -> Status;

/// The driver's [`Launch`], if a graph can capture it.
pub(crate) fn launcher(api: &Api) -> Option<Launch> {
    let is_served = api.vendor == Vendor::Nvidia && api.version >= FIRST_VERSION;
    // SAFETY: the type states the function's signature as `cuda.h` does.
    is_served
        .then(|| unsafe { api.library.function("cuLaunchKernelEx") })?
        .ok()
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub(crate) struct Attribute {
    id: c_uint,
    value: [u64; 8],
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct Config {
    pub(crate) grid_dim: [c_uint; 3],
    pub(crate) block_dim: [c_uint; 3],
    pub(crate) shared_bytes: c_uint,
    pub(crate) stream: Handle,
    pub(crate) attributes: &'static Attribute,
    pub(crate) attribute_count: c_uint,
}
