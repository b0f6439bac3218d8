//! What a device can do, as data.

use std::ops::RangeInclusive;
use tensorport_core::{DType, DeviceInfo};

/// The language in which a driver takes kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C++17 that includes no header. It needs this crate's feature `cpp`.
    Cuda,
    /// HIP C++17 that includes no header. It needs this crate's feature `cpp`.
    Hip,
    /// WGSL. It needs this crate's feature `wgsl`.
    Wgsl,
}

/// A device's abilities and limits. Start from [`new`](Self::new) and set the fields that differ.
///
/// A field that a later release adds starts at a value that asks nothing new of a driver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The language of its kernels.
    pub language: Language,
    /// The fewest and the most threads in a subgroup (a warp, a wavefront), if kernels may use
    /// them.
    pub subgroup_sizes: Option<RangeInclusive<u32>>,
    /// How many buffers a kernel may bind. Its parameters are not one of them.
    pub max_bindings: u32,
    /// The most bytes in one buffer. An op with a larger result is
    /// [out of memory](tensorport_core::Error::OutOfMemory) before the driver hears of it.
    pub max_buffer_bytes: u64,
    /// The most bytes in one binding. An op on larger buffers is split, or else declined.
    pub max_binding_bytes: u64,
    /// A power of two that divides every binding's offset.
    pub binding_alignment: u32,
    /// The most groups along each axis of a grid.
    pub max_groups: [u32; 3],
    /// The most threads in a group: 256 or more.
    pub max_group_size: u32,
    /// The most bytes that a group may share: 16,384 or more.
    pub max_shared_bytes: u32,
    /// In WGSL, parameters of up to this many bytes are declared as immediates.
    pub max_immediate_bytes: u32,
    /// The most [work](crate::Dispatch::work) that one dispatch should do, for a device with a
    /// watchdog. A kernel with more runs as several dispatches. It is not 0.
    pub max_work: u64,
    /// How many multiprocessors there are to keep busy, or a guess. It is not 0.
    pub compute_units: u32,
    /// NVIDIA's compute capability, as 90 for 9.0. Elsewhere it is 0.
    pub compute_capability: u32,
    /// Whether WGSL may call `dot4I8Packed`.
    pub packed_dot: bool,
}

impl Capabilities {
    /// What every device with this language has. For WGSL, that is WebGPU's default limits.
    pub fn new(language: Language) -> Self {
        let webgpu = Self {
            language,
            subgroup_sizes: None,
            max_bindings: 8,
            max_buffer_bytes: 256 << 20,
            max_binding_bytes: 128 << 20,
            binding_alignment: 256,
            max_groups: [65_535; 3],
            max_group_size: 256,
            max_shared_bytes: 16 << 10,
            max_immediate_bytes: 0,
            max_work: u64::MAX,
            compute_units: 64,
            compute_capability: 0,
            packed_dot: false,
        };
        let native = Self {
            max_bindings: 256,
            max_buffer_bytes: u64::MAX,
            max_binding_bytes: u64::MAX,
            binding_alignment: 16,
            max_group_size: 1024,
            max_shared_bytes: 48 << 10,
            ..webgpu.clone()
        };
        match language {
            Language::Wgsl => webgpu,
            Language::Cuda => Self {
                subgroup_sizes: Some(32..=32),
                max_groups: [i32::MAX as u32, 65_535, 65_535],
                ..native
            },
            // HIP counts an axis's threads, not its groups, in 32 bits.
            Language::Hip => Self {
                subgroup_sizes: Some(32..=64),
                max_groups: [u32::MAX / 1024, 65_535, 65_535],
                ..native
            },
        }
    }

    /// Fills in the limits of a device's description, and which dtypes it emulates or leaves to
    /// the host.
    pub fn describe(&self, info: &mut DeviceInfo) {
        use DType::*;
        let mut limit = |name: &str, value: u64| info.limits.insert(name.into(), value);
        limit("group-size", self.max_group_size.into());
        limit("groups", self.max_groups[0].into());
        limit("shared-bytes", self.max_shared_bytes.into());
        if let Some(sizes) = &self.subgroup_sizes {
            limit("subgroup-size", (*sizes.end()).into());
        }
        if self.language == Language::Wgsl {
            limit("bindings", self.max_bindings.into());
            limit("binding-bytes", self.max_binding_bytes);
            limit("binding-alignment", self.binding_alignment.into());
            info.emulated_dtypes = vec![Bool, U8, U16, U64, I8, I16, I64, F16, BF16];
            info.host_dtypes = vec![F64];
        }
    }

    /// Whether shaders may use `i64` and `u64` as types, rather than as pairs of words.
    pub(crate) fn has_int64(&self) -> bool {
        self.language != Language::Wgsl
    }

    /// Whether shaders may use `f64`. WGSL has none of its functions, and no promise of accuracy.
    pub(crate) fn has_float64(&self) -> bool {
        self.language != Language::Wgsl
    }

    /// Whether it has programmatic dependent launch: a kernel may start before the last one ends.
    pub(crate) fn has_dependent_launch(&self) -> bool {
        self.language == Language::Cuda && self.compute_capability >= 90
    }

    /// How many threads a shuffle is sure to reach: 1 without subgroups.
    pub(crate) fn shuffle_width(&self) -> u32 {
        self.subgroup_sizes
            .as_ref()
            .map_or(1, |sizes| *sizes.start())
    }
}
