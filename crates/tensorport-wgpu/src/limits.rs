//! Which features and limits a device is asked for, and what kernels may then use.

use std::{fmt::Display, num::NonZeroU64, str::FromStr, time::Duration};
use tensorport_core::{DeviceOptions, Error, Result};
use tensorport_gpu::{Capabilities, Language};
use wgpu::{Adapter, AdapterInfo, Backend, DeviceDescriptor, DeviceType, Features, Limits};

/// A kernel's written bindings are kept as the bits of one `u64`.
const MAX_BINDINGS: u32 = u64::BITS;
const MAX_IMMEDIATE_BYTES: u32 = 256;
const MIN_BINDING_BYTES: u64 = 4096;
/// Beside a longer wait, the time that a thread takes to wake hardly shows.
const SPIN: Duration = Duration::from_millis(2);

/// The optional features that kernels are faster with. Browsers check subgroup calls by stricter
/// rules than the kernels keep.
const USEFUL_FEATURES: Features = if cfg!(target_family = "wasm") {
    Features::empty()
} else {
    Features::SUBGROUP.union(Features::IMMEDIATES)
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Tier {
    #[default]
    Adapter,
    WebGpu,
}

impl FromStr for Tier {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "adapter" => Ok(Self::Adapter),
            "webgpu" => Ok(Self::WebGpu),
            _ => Err("use `adapter` or `webgpu`"),
        }
    }
}

/// The plugin's options. The default takes all that the adapter has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Settings {
    tier: Tier,
    max_binding_bytes: Option<u64>,
    max_work: Option<NonZeroU64>,
    breadcrumbs: Option<bool>,
    spin: Option<bool>,
}

/// How a queue keeps clear of the system's watchdog, and learns that it did not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Safeguards {
    /// The most [work](tensorport_gpu::Dispatch::work) in one submission.
    pub max_work: u64,
    /// Whether it leaves [breadcrumbs](crate::breadcrumbs).
    pub breadcrumbs: bool,
}

/// How the host keeps the device busy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pacing {
    /// Whether a replay is encoded before its turn.
    pub encodes_ahead: bool,
    /// How long a blocking read polls before its thread sleeps.
    pub spin: Duration,
}

impl Settings {
    /// Takes each setting from `options`, or else from the environment.
    pub fn new(options: &DeviceOptions) -> Result<Self> {
        options.allow_only(&[
            "limits",
            "max-binding-bytes",
            "max-work",
            "breadcrumbs",
            "spin",
        ])?;
        let tier = setting(options, "limits")?.unwrap_or_default();
        let max_binding_bytes = setting::<u64>(options, "max-binding-bytes")?;
        if let Some(bytes) = max_binding_bytes.filter(|&bytes| bytes < MIN_BINDING_BYTES) {
            let reason = format!("a binding holds at least {MIN_BINDING_BYTES} bytes");
            return Err(Error::parse(
                "option",
                &format!("max-binding-bytes={bytes}"),
                reason,
            ));
        }
        let (max_work, breadcrumbs) = (
            setting(options, "max-work")?,
            setting(options, "breadcrumbs")?,
        );
        Ok(Self {
            tier,
            max_binding_bytes,
            max_work,
            breadcrumbs,
            spin: setting(options, "spin")?,
        })
    }

    /// For an application's device. wgpu can panic in a wait with a timeout if another thread polls
    /// meanwhile, and the application may wait in that way.
    #[cfg(feature = "wgpu-30")]
    pub fn shared() -> Self {
        Self {
            spin: Some(false),
            ..Self::default()
        }
    }

    pub fn pacing(&self, adapter: &AdapterInfo) -> Pacing {
        // Any other kind of GPU shares its power or its cores with the host.
        let spins = (self.spin).unwrap_or(adapter.device_type == DeviceType::DiscreteGpu);
        Pacing {
            // Breadcrumbs depend on the turn, and Metal allows only so many command buffers at once.
            encodes_ahead: !self.safeguards(adapter).breadcrumbs
                && adapter.backend != Backend::Metal,
            spin: if spins { SPIN } else { Duration::ZERO },
        }
    }

    pub fn safeguards(&self, adapter: &AdapterInfo) -> Safeguards {
        // Windows resets a GPU after 2 s. Each of these should take the slowest GPU of its kind
        // well under that, and the fastest so long that a submission's cost does not show.
        let usual_work = match adapter.device_type {
            DeviceType::DiscreteGpu => 1 << 38,
            _ if is_apple_silicon(adapter) => 1 << 36,
            _ => 1 << 33,
        };
        Safeguards {
            max_work: self.max_work.map_or(usual_work, NonZeroU64::get),
            breadcrumbs: self
                .breadcrumbs
                .unwrap_or(adapter.backend == Backend::Metal),
        }
    }

    /// What to ask of `adapter`.
    pub fn request(&self, adapter: &Adapter) -> DeviceDescriptor<'static> {
        let (features, mut limits) = match self.tier {
            Tier::Adapter => (adapter.features() & USEFUL_FEATURES, adapter.limits()),
            Tier::WebGpu => (
                Features::empty(),
                Limits::defaults().or_worse_values_from(&adapter.limits()),
            ),
        };
        let largest = &mut limits.max_storage_buffer_binding_size;
        *largest = self
            .max_binding_bytes
            .map_or(*largest, |bytes| bytes.min(*largest));
        DeviceDescriptor {
            label: Some("tensorport"),
            required_features: features,
            required_limits: limits,
            // The runtime pools buffers, so large spare blocks would only hold memory twice.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        }
    }
}

/// What kernels may use on a device that has these features and limits.
pub(crate) fn capabilities(
    adapter: &AdapterInfo,
    features: Features,
    limits: &Limits,
) -> Capabilities {
    let features = features & USEFUL_FEATURES;
    let mut capabilities = Capabilities::new(Language::Wgsl);
    // On Metal the parameters take one of the slots that all kinds of buffer share.
    let slots = limits
        .max_buffers_and_acceleration_structures_per_shader_stage
        .saturating_sub(1);
    capabilities.max_bindings = limits
        .max_storage_buffers_per_shader_stage
        .min(slots.max(8))
        .min(MAX_BINDINGS);
    capabilities.max_buffer_bytes = limits.max_buffer_size;
    capabilities.max_binding_bytes = limits
        .max_storage_buffer_binding_size
        .min(limits.max_buffer_size)
        & !15;
    capabilities.binding_alignment = limits.min_storage_buffer_offset_alignment.max(16);
    capabilities.max_groups = [limits.max_compute_workgroups_per_dimension; 3];
    capabilities.max_group_size = limits
        .max_compute_invocations_per_workgroup
        .min(limits.max_compute_workgroup_size_x);
    capabilities.max_shared_bytes = limits.max_compute_workgroup_storage_size;
    // wgpu's own compiler has it for every adapter, and a browser's may not.
    capabilities.packed_dot = !cfg!(target_family = "wasm");
    if features.contains(Features::SUBGROUP) {
        // For any GPU under Metal wgpu says 4 to 64, which covers Intel's and AMD's too.
        capabilities.subgroup_sizes = Some(match is_apple_silicon(adapter) {
            true => 32..=32,
            false => adapter.subgroup_min_size..=adapter.subgroup_max_size,
        });
    }
    if features.contains(Features::IMMEDIATES) {
        capabilities.max_immediate_bytes = limits.max_immediate_size.min(MAX_IMMEDIATE_BYTES);
    }
    capabilities
}

/// Metal names no vendor, but Apple's GPUs are called after their chip, as `Apple M2 Pro` is. A
/// virtual machine's `Apple Paravirtual device` may stand for any GPU.
fn is_apple_silicon(adapter: &AdapterInfo) -> bool {
    let chip = adapter.name.strip_prefix("Apple ").map(str::as_bytes);
    adapter.backend == Backend::Metal && matches!(chip, Some([b'A' | b'M', b'0'..=b'9', ..]))
}

/// Names the first limit that is too low for the kernels.
pub(crate) fn shortfall(limits: &Limits) -> Option<String> {
    macro_rules! against_defaults {
        ($($name:ident),*) => { [$((stringify!($name), limits.$name, Limits::defaults().$name)),*] };
    }
    let needs = against_defaults!(
        max_storage_buffers_per_shader_stage,
        max_compute_invocations_per_workgroup,
        max_compute_workgroup_size_x,
        max_compute_workgroup_storage_size,
        max_compute_workgroups_per_dimension
    );
    let (name, found, needed) = needs
        .into_iter()
        .find(|(_, found, needed)| found < needed)?;
    Some(format!(
        "its limit {name} is {found}, and the kernels need {needed}"
    ))
}

fn setting<T: FromStr<Err: Display>>(options: &DeviceOptions, key: &str) -> Result<Option<T>> {
    let variable = format!(
        "TENSORPORT_WGPU_{}",
        key.to_ascii_uppercase().replace('-', "_")
    );
    options.get_or_env(key, &variable)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(name: &str, kind: DeviceType, backend: Backend) -> AdapterInfo {
        let blank = AdapterInfo::new(kind, backend);
        AdapterInfo {
            name: name.into(),
            subgroup_min_size: 4,
            subgroup_max_size: 64,
            ..blank
        }
    }

    #[test]
    fn only_apples_own_gpus_are_known_to_have_32_lanes() {
        for (name, sizes) in [
            ("Apple M1", 32..=32),
            ("Apple M4 Max", 32..=32),
            ("Apple A17 Pro GPU", 32..=32),
            ("Apple Paravirtual device", 4..=64),
            ("Intel(R) Iris(TM) Plus Graphics", 4..=64),
            ("AMD Radeon Pro 5500M", 4..=64),
        ] {
            let adapter = adapter(name, DeviceType::IntegratedGpu, Backend::Metal);
            let found = capabilities(&adapter, Features::SUBGROUP, &Limits::defaults());
            assert_eq!(found.subgroup_sizes, Some(sizes), "{name}");
        }
    }

    #[test]
    fn only_metal_pays_for_breadcrumbs() {
        for backend in Backend::ALL {
            let adapter = adapter("", DeviceType::DiscreteGpu, backend);
            let safeguards = Settings::default().safeguards(&adapter);
            assert_eq!(safeguards.breadcrumbs, backend == Backend::Metal);
        }
    }
}
