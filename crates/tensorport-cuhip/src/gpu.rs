//! The GPUs that a driver finds, and what each can do.

use crate::api::{Api, Status};
use crate::{Compiler, Target, Vendor};
use std::ffi::c_int;
use std::sync::OnceLock;
use tensorport_core::{DType, DeviceClass, DeviceInfo, Error, Result};
use tensorport_gpu::Capabilities;
use tensorport_vendor::text_in;

/// A `CUdevice_attribute`, and the `hipDeviceAttribute_t` that means the same.
type Attribute = [c_int; 2];

const MAX_THREADS_PER_BLOCK: Attribute = [1, 56];
const WARP_SIZE: Attribute = [10, 87];
const MULTIPROCESSOR_COUNT: Attribute = [16, 63];
const INTEGRATED: Attribute = [18, 16];
const COMPUTE_CAPABILITY_MAJOR: Attribute = [75, 23];
const COMPUTE_CAPABILITY_MINOR: Attribute = [76, 61];
/// CUDA's is the most that a kernel can ask for. In HIP no kernel needs to ask.
const MAX_SHARED_MEMORY_PER_BLOCK: Attribute = [97, 74];

/// CUDA 13 dropped the GPUs before this compute capability.
const OLDEST_IN_CUDA_13: u32 = 75;

/// `hipDeviceProp_tR0600`, of which only `gcnArchName` is read.
#[repr(C, align(8))]
struct HipProperties {
    before: [u8; 1160],
    architecture: [u8; 256],
    after: [u8; 56],
}

/// One GPU, not yet opened.
pub struct Gpu {
    pub(crate) api: &'static Api,
    pub(crate) compiler: &'static Compiler,
    pub(crate) device: c_int,
    pub(crate) name: String,
    pub(crate) target: Target,
    pub(crate) capabilities: Capabilities,
    pub(crate) memory: usize,
    /// The vendor's major releases whose libraries can drive it, newest first.
    pub releases: &'static [u32],
    /// Its description for the runtime.
    pub info: DeviceInfo,
}

impl Gpu {
    /// Every GPU of this vendor, at least one, or [`Error::Unavailable`].
    pub fn all(vendor: Vendor) -> Result<&'static [Self]> {
        static FOUND: [OnceLock<Result<Vec<Gpu>, String>>; 2] = [const { OnceLock::new() }; 2];
        let found = FOUND[vendor as usize].get_or_init(|| Self::find(vendor));
        found
            .as_deref()
            .map_err(|reason| Error::unavailable(vendor.plugin(), reason))
    }

    /// The GPU at `index` in [`all`](Self::all).
    pub fn at(vendor: Vendor, index: usize) -> Result<&'static Self> {
        let gpus = Self::all(vendor)?;
        gpus.get(index).ok_or_else(|| {
            let reason = format!("the last device has index {}", gpus.len() - 1);
            Error::unavailable(format!("{}:{index}", vendor.plugin()), reason)
        })
    }

    fn find(vendor: Vendor) -> Result<Vec<Self>, String> {
        if vendor == Vendor::Nvidia
            && std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty())
        {
            return Err("CUDA_VISIBLE_DEVICES is empty, which hides every device".into());
        }
        let api = Api::get(vendor)?;
        let mut count = 0;
        // SAFETY: it only writes the number.
        api.check("counting devices", unsafe {
            (api.calls.device_count)(&mut count)
        })?;
        if count < 1 {
            return Err(api.no_device());
        }
        let queries = (0..count).map(|index| Query::new(api, index));
        let queries = queries.collect::<Result<Vec<_>, _>>()?;
        let targets = queries
            .iter()
            .map(Query::target)
            .collect::<Result<Vec<_>, _>>()?;

        let is_old = |target: &Target| matches!(target, Target::Nvidia(..OLDEST_IN_CUDA_13));
        let wanted = if targets.iter().any(is_old) {
            &[12]
        } else {
            api.releases()
        };
        // Without CUDA 12's compiler, a newer GPU beside the old one is still of use.
        let (compiler, releases) = match Compiler::for_driver(api, wanted) {
            Err(reason) if wanted != api.releases() => (
                Compiler::for_driver(api, api.releases()).or(Err(reason))?,
                api.releases(),
            ),
            compiler => (compiler?, wanted),
        };
        let compiler: &Compiler = Box::leak(Box::new(compiler));

        let gpu = |(index, (query, target)): (usize, (Query, Target))| {
            let (capabilities, memory) = (query.capabilities(&target)?, query.memory()?);
            let mut info = query.info(&target)?;
            info.notes
                .extend(compiler.architecture_option(&target).err());
            info.memory = Some(memory as u64);
            capabilities.describe(&mut info);
            info.limits
                .insert("compute-units".into(), capabilities.compute_units.into());
            let (name, device) = (format!("{}:{index}", vendor.plugin()), query.device);
            Ok(Self {
                api,
                compiler,
                device,
                name,
                target,
                capabilities,
                memory,
                releases,
                info,
            })
        };
        queries
            .into_iter()
            .zip(targets)
            .enumerate()
            .map(gpu)
            .collect()
    }
}

/// Asks the driver about one device.
struct Query {
    api: &'static Api,
    device: c_int,
}

impl Query {
    fn new(api: &'static Api, index: c_int) -> Result<Self, String> {
        let mut device = 0;
        // SAFETY: it only writes the number.
        api.check("finding a device", unsafe {
            (api.calls.device)(&mut device, index)
        })?;
        Ok(Self { api, device })
    }

    fn check(&self, status: Status) -> Result<(), String> {
        self.api.check("describing a device", status)
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32, String> {
        let (mut value, attribute) = (0, attribute[self.api.vendor as usize]);
        // SAFETY: it only writes the number.
        self.check(unsafe {
            (self.api.calls.device_attribute)(&mut value, attribute, self.device)
        })?;
        Ok(value.unsigned_abs())
    }

    fn text(
        &self,
        call: unsafe extern "C" fn(*mut u8, c_int, c_int) -> Status,
    ) -> Result<String, String> {
        let mut buffer = [0; 256];
        // SAFETY: both such calls write no more than the room that they are told of.
        self.check(unsafe { call(buffer.as_mut_ptr(), 256, self.device) })?;
        Ok(text_in(&buffer))
    }

    fn memory(&self) -> Result<usize, String> {
        let mut bytes = 0;
        // SAFETY: it only writes the number.
        self.check(unsafe { (self.api.calls.device_memory)(&mut bytes, self.device) })?;
        Ok(bytes)
    }

    fn target(&self) -> Result<Target, String> {
        if self.api.vendor == Vendor::Nvidia {
            let major = self.attribute(COMPUTE_CAPABILITY_MAJOR)?;
            return Ok(Target::Nvidia(
                major * 10 + self.attribute(COMPUTE_CAPABILITY_MINOR)?,
            ));
        }
        let mut all = HipProperties {
            before: [0; _],
            architecture: [0; _],
            after: [0; _],
        };
        // SAFETY: that is the header's signature, and the suffix of the name pins the struct.
        self.check(unsafe {
            type Call = unsafe extern "C" fn(&mut HipProperties, c_int) -> Status;
            self.api
                .library
                .function::<Call>("hipGetDevicePropertiesR0600")?(&mut all, self.device)
        })?;
        Ok(Target::Amd(text_in(&all.architecture)))
    }

    fn capabilities(&self, target: &Target) -> Result<Capabilities, String> {
        let mut capabilities = target.capabilities();
        let subgroup = self.attribute(WARP_SIZE)?;
        capabilities.subgroup_sizes = Some(subgroup..=subgroup);
        capabilities.max_group_size = self.attribute(MAX_THREADS_PER_BLOCK)?;
        // Before Volta a kernel cannot ask for more, and the driver may answer 0.
        if !matches!(target, Target::Nvidia(..70)) {
            capabilities.max_shared_bytes = self.attribute(MAX_SHARED_MEMORY_PER_BLOCK)?;
        }
        capabilities.compute_units = self.attribute(MULTIPROCESSOR_COUNT)?;
        Ok(capabilities)
    }

    fn info(&self, target: &Target) -> Result<DeviceInfo, String> {
        let integrated = self.attribute(INTEGRATED)? != 0;
        let class = if integrated {
            DeviceClass::IntegratedGpu
        } else {
            DeviceClass::DiscreteGpu
        };
        let mut info = DeviceInfo::new(self.text(self.api.calls.device_name)?, class);
        info.identity = self
            .text(self.api.calls.device_address)
            .ok()
            .map(|id| id.to_lowercase());
        info.preferred_float = match target {
            Target::Nvidia(..70) => DType::F32,
            Target::Nvidia(70..80) => DType::F16,
            _ => DType::BF16,
        };
        if let Target::Nvidia(capability) = *target {
            info.limits
                .insert("compute-capability".into(), capability.into());
        }
        Ok(info)
    }
}
