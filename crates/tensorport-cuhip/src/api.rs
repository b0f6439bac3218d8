//! The calls that CUDA's driver and HIP's runtime have in common, from `cuda.h` and
//! `hip_runtime_api.h`.

use crate::{Library, Vendor, function_table, text};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::{ptr, sync::OnceLock};

/// A `CUresult` or a `hipError_t`. The two agree on every value named here.
pub(crate) type Status = c_int;

pub(crate) const OUT_OF_MEMORY: Status = 2;
pub(crate) const NO_DEVICE: Status = 100;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const CAPTURE_RELAXED: c_int = 2;

/// Whether the error is sticky, so that the context can never be used again.
pub(crate) fn is_sticky(vendor: Vendor, status: Status) -> bool {
    match status {
        // An uncorrectable ECC error, an illegal address, a time-out, a destroyed context, a failed
        // assertion and a failed launch.
        214 | 700 | 702 | 709 | 710 | 719 => true,
        // An uncorrectable NVLink error, a contained fault, five more ways for a kernel to crash,
        // leaked tensor memory, an MPS client that was ended, and a failed external device. To HIP,
        // 911 is a mere bad argument.
        220 | 226 | 714..=718 | 721 | 810 | 911 => vendor == Vendor::Nvidia,
        _ => false,
    }
}

/// A vendor's opaque pointer: a context, a stream, a module, a graph or a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: only the vendor's library follows the pointer, and it takes handles on any thread.
unsafe impl Send for Handle {}
// SAFETY: a shared handle can only be copied, and no Rust code follows the pointer.
unsafe impl Sync for Handle {}

impl Handle {
    /// No object.
    pub const NULL: Self = Self(ptr::null_mut());

    /// The handle that another library gave as a number.
    pub fn from_raw(handle: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(handle))
    }

    /// The handle as a number, for another library.
    pub fn as_raw(self) -> usize {
        self.0.expose_provenance()
    }
}

function_table! {
    /// Addresses on the device are `u64`, which is how a 64-bit host passes HIP's `void*` too.
    struct Calls {
        init = ["cuInit", "hipInit"] => fn(flags: c_uint) -> Status;
        version = ["cuDriverGetVersion", "hipDriverGetVersion"] => fn(out: &mut c_int) -> Status;
        error_text = ["cuGetErrorString", "hipDrvGetErrorString"]
            => fn(status: Status, out: &mut *const c_char) -> Status;

        device_count = ["cuDeviceGetCount", "hipGetDeviceCount"] => fn(out: &mut c_int) -> Status;
        device = ["cuDeviceGet", "hipDeviceGet"] => fn(out: &mut c_int, index: c_int) -> Status;
        device_name = ["cuDeviceGetName", "hipDeviceGetName"]
            => fn(out: *mut u8, room: c_int, device: c_int) -> Status;
        device_address = ["cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId"]
            => fn(out: *mut u8, room: c_int, device: c_int) -> Status;
        device_memory = ["cuDeviceTotalMem_v2", "hipDeviceTotalMem"]
            => fn(out: &mut usize, device: c_int) -> Status;
        device_attribute = ["cuDeviceGetAttribute", "hipDeviceGetAttribute"]
            => fn(out: &mut c_int, attribute: c_int, device: c_int) -> Status;

        context_retain = ["cuDevicePrimaryCtxRetain", "hipDevicePrimaryCtxRetain"]
            => fn(out: &mut Handle, device: c_int) -> Status;
        context_get = ["cuCtxGetCurrent", "hipCtxGetCurrent"] => fn(out: &mut Handle) -> Status;
        context_set = ["cuCtxSetCurrent", "hipCtxSetCurrent"] => fn(context: Handle) -> Status;

        stream_create = ["cuStreamCreate", "hipStreamCreateWithFlags"]
            => fn(out: &mut Handle, flags: c_uint) -> Status;
        stream_wait = ["cuStreamSynchronize", "hipStreamSynchronize"]
            => fn(stream: Handle) -> Status;
        stream_destroy = ["cuStreamDestroy_v2", "hipStreamDestroy"] => fn(stream: Handle) -> Status;

        event_create = ["cuEventCreate", "hipEventCreateWithFlags"]
            => fn(out: &mut Handle, flags: c_uint) -> Status;
        event_record = ["cuEventRecord", "hipEventRecord"]
            => fn(event: Handle, stream: Handle) -> Status;
        stream_wait_event = ["cuStreamWaitEvent", "hipStreamWaitEvent"]
            => fn(stream: Handle, event: Handle, flags: c_uint) -> Status;
        event_destroy = ["cuEventDestroy_v2", "hipEventDestroy"] => fn(event: Handle) -> Status;

        alloc = ["cuMemAlloc_v2", "hipMalloc"] => fn(out: &mut u64, bytes: usize) -> Status;
        free = ["cuMemFree_v2", "hipFree"] => fn(address: u64) -> Status;
        upload = ["cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"]
            => fn(to: u64, from: *const u8, bytes: usize, stream: Handle) -> Status;
        download = ["cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"]
            => fn(to: *mut u8, from: u64, bytes: usize, stream: Handle) -> Status;

        module_load = ["cuModuleLoadData", "hipModuleLoadData"]
            => fn(out: &mut Handle, binary: *const u8) -> Status;
        module_function = ["cuModuleGetFunction", "hipModuleGetFunction"]
            => fn(out: &mut Handle, module: Handle, name: *const c_char) -> Status;
        module_unload = ["cuModuleUnload", "hipModuleUnload"] => fn(module: Handle) -> Status;
        function_set = ["cuFuncSetAttribute", "hipFuncSetAttribute"]
            => fn(function: Handle, attribute: c_int, value: c_int) -> Status;
        launch = ["cuLaunchKernel", "hipModuleLaunchKernel"] => fn(
            function: Handle,
            groups_x: c_uint, groups_y: c_uint, groups_z: c_uint,
            threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
            shared_bytes: c_uint,
            stream: Handle,
            arguments: *const *const c_void,
            extra: *const *const c_void,
        ) -> Status;

        capture_begin = ["cuStreamBeginCapture_v2", "hipStreamBeginCapture"]
            => fn(stream: Handle, mode: c_int) -> Status;
        capture_end = ["cuStreamEndCapture", "hipStreamEndCapture"]
            => fn(stream: Handle, out: &mut Handle) -> Status;
        graph_destroy = ["cuGraphDestroy", "hipGraphDestroy"] => fn(graph: Handle) -> Status;
        instance_create = ["cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"]
            => fn(out: &mut Handle, graph: Handle, flags: u64) -> Status;
        instance_launch = ["cuGraphLaunch", "hipGraphLaunch"]
            => fn(instance: Handle, stream: Handle) -> Status;
        instance_destroy = ["cuGraphExecDestroy", "hipGraphExecDestroy"]
            => fn(instance: Handle) -> Status;
    }
}

/// A vendor's driver, loaded and started.
pub(crate) struct Api {
    pub(crate) vendor: Vendor,
    pub(crate) library: Library,
    pub(crate) calls: Calls,
    /// As the vendor counts: 13,000 for CUDA 13.0, and 60,342,134 for HIP 6.3.42134.
    pub(crate) version: u32,
}

impl Api {
    /// The vendor's driver, or why there is none. The answer holds for the life of the process.
    pub(crate) fn get(vendor: Vendor) -> Result<&'static Self, String> {
        static LOADED: [OnceLock<Result<Api, String>>; 2] = [const { OnceLock::new() }; 2];
        LOADED[vendor as usize]
            .get_or_init(|| Self::load(vendor))
            .as_ref()
            .map_err(Clone::clone)
    }

    fn load(vendor: Vendor) -> Result<Self, String> {
        let search = vendor.driver();
        let library = search.load()?;
        let calls = Calls::resolve(&library, vendor as usize)?;
        let mut api = Self {
            vendor,
            library,
            calls,
            version: 0,
        };
        let mut version = 0;
        // SAFETY: the flags must be 0.
        api.check("starting the driver", unsafe { (api.calls.init)(0) })?;
        // SAFETY: it only writes the number.
        api.check("asking its version", unsafe {
            (api.calls.version)(&mut version)
        })?;
        api.version = version.unsigned_abs();
        if api.releases().is_empty() {
            return Err(format!("{} is too old; {}", search.title, search.remedy));
        }
        Ok(api)
    }

    /// The releases whose libraries and binaries this driver can run, newest first.
    pub(crate) fn releases(&self) -> &'static [u32] {
        let newest = match self.vendor {
            Vendor::Nvidia => self.version / 1000,
            Vendor::Amd => self.version / 10_000_000,
        };
        let served = self.vendor.releases();
        &served[served.partition_point(|&release| release > newest)..]
    }

    /// Turns a failure into a sentence that says what was being done.
    pub(crate) fn check(&self, doing: &str, status: Status) -> Result<(), String> {
        match status {
            0 => Ok(()),
            NO_DEVICE => Err(self.no_device()),
            _ => Err(self.explain(doing, status)),
        }
    }

    pub(crate) fn no_device(&self) -> String {
        let mut reason = format!(
            "{} is installed, but finds no device",
            self.vendor.driver().title
        );
        for variable in self.vendor.visibility_variables() {
            if let Some(value) = std::env::var_os(variable) {
                reason += &format!("; {variable} is `{}`", value.display());
            }
        }
        reason
    }

    #[cold]
    pub(crate) fn explain(&self, doing: &str, status: Status) -> String {
        let mut message = ptr::null();
        // SAFETY: the call leaves the pointer null, or sets it to a static string.
        let message = unsafe {
            (self.calls.error_text)(status, &mut message);
            text(message)
        };
        format!("{doing}: error {status} {message}")
            .trim_end()
            .into()
    }
}
