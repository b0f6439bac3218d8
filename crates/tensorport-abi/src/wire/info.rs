//! A device's description.

use super::{Arena, value};
use crate::sys;
use tensorport_core::{DType, DeviceClass, DeviceInfo, Result};

const CLASSES: [(u32, DeviceClass); 5] = [
    (sys::ACCELERATOR, DeviceClass::Accelerator),
    (sys::DISCRETE_GPU, DeviceClass::DiscreteGpu),
    (sys::INTEGRATED_GPU, DeviceClass::IntegratedGpu),
    (sys::CPU, DeviceClass::Cpu),
    (sys::SOFTWARE_GPU, DeviceClass::SoftwareGpu),
];

pub fn encode(info: &DeviceInfo, arena: &mut Arena) -> Result<*const sys::DeviceInfo> {
    let mask = |dtypes: &[DType]| dtypes.iter().fold(0, |mask, &it| mask | bit(it));
    let class = CLASSES.iter().find(|it| it.1 == info.class);
    let encoded = sys::DeviceInfo {
        size: size_of::<sys::DeviceInfo>(),
        description: arena.text(&info.description),
        identity: (info.identity.as_deref()).map_or(std::ptr::null(), |it| arena.text(it)),
        device_class: class.map_or(sys::ACCELERATOR, |it| it.0),
        preferred_float: info.preferred_float as sys::Dtype,
        synchronous: info.synchronous,
        graphs_only: info.graphs_only,
        memory: info.memory.unwrap_or(0),
        emulated_dtypes: mask(&info.emulated_dtypes),
        host_dtypes: mask(&info.host_dtypes),
        limits: value::encode(&info.limits, arena)?,
        notes: arena.texts(&info.notes),
    };
    Ok(arena.one(encoded))
}

/// A class or a dtype from a later version is no reason to refuse the device.
pub unsafe fn decode(encoded: *const sys::DeviceInfo) -> Result<DeviceInfo> {
    let dtypes = |mask: u64| {
        DType::ALL
            .iter()
            .copied()
            .filter(move |&it| mask & bit(it) != 0)
    };
    // SAFETY: the caller promised such a struct, each of whose pointers is null or as described.
    unsafe {
        let encoded = super::sized(encoded);
        let class = CLASSES.iter().find(|it| it.0 == encoded.device_class);
        let mut info = DeviceInfo::new(
            super::text(encoded.description).unwrap_or_default(),
            class.map_or(DeviceClass::Accelerator, |it| it.1),
        );
        info.identity = super::text(encoded.identity);
        let float = super::dtype(encoded.preferred_float)
            .ok()
            .filter(|it| it.is_float());
        info.preferred_float = float.unwrap_or(DType::F32);
        info.synchronous = encoded.synchronous;
        info.graphs_only = encoded.graphs_only;
        info.memory = Some(encoded.memory).filter(|&bytes| bytes > 0);
        info.emulated_dtypes = dtypes(encoded.emulated_dtypes).collect();
        info.host_dtypes = dtypes(encoded.host_dtypes).collect();
        info.limits = value::decode::<Option<_>>(encoded.limits)?.unwrap_or_default();
        info.notes = super::texts(encoded.notes);
        Ok(info)
    }
}

fn bit(dtype: DType) -> u64 {
    1 << dtype as u32
}
