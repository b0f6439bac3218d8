//! Finding adapters, each GPU once, and describing them.

use crate::{limits, platform};
use tensorport_core::{DeviceClass, DeviceInfo, Error, Result};
use wgpu::{Adapter, AdapterInfo, Backend, DeviceType, Features, Limits};

const HOW_TO_GET_ONE: &str = if cfg!(target_family = "wasm") {
    "use a browser with WebGPU, on a page served over HTTPS or from localhost"
} else if cfg!(target_vendor = "apple") {
    "this machine has no GPU that Metal can compute on"
} else if cfg!(windows) {
    "install the GPU's driver, with Vulkan or DirectX 12"
} else {
    "install the GPU's Vulkan driver and loader (Debian: mesa-vulkan-drivers and libvulkan1)"
};

/// A GPU, and the best adapter for it.
pub(crate) struct Gpu {
    pub adapter: Adapter,
    /// As [`DeviceInfo::identity`].
    pub identity: Option<String>,
}

/// The GPUs that can run the kernels, best first, or why there is none.
pub(crate) async fn find(plugin: &str) -> Result<Vec<Gpu>> {
    let absent = |what: &str| Error::unavailable(plugin, format!("{what}; {HOW_TO_GET_ONE}"));
    let instance = platform::instance().ok_or_else(|| absent("no graphics driver was found"))?;
    let mut adapters = instance.enumerate_adapters(wgpu::Backends::PRIMARY).await;
    if adapters.is_empty() {
        return Err(absent("no adapter was found"));
    }
    adapters.retain(|adapter| limits::shortfall(&adapter.limits()).is_none());
    if adapters.is_empty() {
        return Err(absent(
            "no adapter reaches WebGPU's default limits for computing",
        ));
    }
    let infos: Vec<_> = adapters.iter().map(Adapter::get_info).collect();
    let gpu = |index: usize| Gpu {
        adapter: adapters[index].clone(),
        identity: identity(&infos, index),
    };
    Ok(distinct_gpus(&infos).into_iter().map(gpu).collect())
}

/// The index of one adapter for each GPU, by class and then as the system lists them.
fn distinct_gpus(adapters: &[AdapterInfo]) -> Vec<usize> {
    let mut order: Vec<_> = (0..adapters.len()).collect();
    order.sort_by_key(|&index| {
        let adapter = &adapters[index];
        (
            class(adapter).preference(),
            adapter.backend != Backend::Vulkan,
        )
    });
    let mut kept: Vec<usize> = Vec::new();
    for index in order {
        if !kept
            .iter()
            .any(|&earlier| same_gpu(adapters, earlier, index))
        {
            kept.push(index);
        }
    }
    kept
}

/// Without identities, one API lists twin GPUs apart, and a second API lists the same ones again.
fn same_gpu(adapters: &[AdapterInfo], first: usize, second: usize) -> bool {
    let (a, b) = (&adapters[first], &adapters[second]);
    match (identity(adapters, first), identity(adapters, second)) {
        (Some(a), Some(b)) => a == b,
        _ => a.backend != b.backend && (a.vendor, a.device) == (b.vendor, b.device),
    }
}

/// What tells the GPU of one adapter from every other GPU, if anything does.
pub(crate) fn identity(adapters: &[AdapterInfo], index: usize) -> Option<String> {
    let adapter = &adapters[index];
    let model = |it: &AdapterInfo| (it.backend, it.vendor, it.device);
    let has_twin = adapters
        .iter()
        .filter(|it| model(it) == model(adapter))
        .count()
        > 1;
    match adapter.backend {
        // Metal gives no address, but the plugins `metal` and `wgpu` list its GPUs in one order.
        Backend::Metal => Some(format!("{} #{index}", adapter.name)),
        // wgpu looks the address up by the GPU's model, so twins all get that of the first.
        Backend::Dx12 if has_twin => None,
        _ if adapter.device_pci_bus_id.is_empty() => None,
        _ => Some(adapter.device_pci_bus_id.to_ascii_lowercase()),
    }
}

fn class(adapter: &AdapterInfo) -> DeviceClass {
    match adapter.device_type {
        DeviceType::DiscreteGpu => DeviceClass::DiscreteGpu,
        DeviceType::Cpu => DeviceClass::SoftwareGpu,
        // A browser does not say which kind of GPU it has.
        DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => {
            DeviceClass::IntegratedGpu
        }
    }
}

fn api_suffix(backend: Backend) -> &'static str {
    match backend {
        Backend::Vulkan => " over Vulkan",
        Backend::Metal => " over Metal",
        Backend::Dx12 => " over DirectX 12",
        Backend::Gl => " over OpenGL",
        Backend::BrowserWebGpu => " over WebGPU",
        Backend::Noop => "",
    }
}

/// A device on `adapter` that has these features and limits.
pub(crate) fn describe(
    adapter: &AdapterInfo,
    identity: Option<String>,
    features: Features,
    limits: &Limits,
) -> DeviceInfo {
    let name = if adapter.name.is_empty() {
        "An unnamed adapter"
    } else {
        &adapter.name
    };
    let mut info = DeviceInfo::new([name, api_suffix(adapter.backend)].concat(), class(adapter));
    info.identity = identity;
    limits::capabilities(adapter, features, limits).describe(&mut info);
    info
}

/// Whether [`describe`] wrote this of a Vulkan adapter.
pub(crate) fn is_vulkan(device: &DeviceInfo) -> bool {
    device.description.ends_with(api_suffix(Backend::Vulkan))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Backend::{Dx12, Metal, Vulkan};
    use DeviceType::{Cpu, DiscreteGpu, IntegratedGpu};

    fn adapter(kind: DeviceType, backend: Backend, model: u32, address: &str) -> AdapterInfo {
        let blank = AdapterInfo::new(kind, backend);
        AdapterInfo {
            device: model,
            device_pci_bus_id: address.into(),
            ..blank
        }
    }

    #[test]
    fn a_gpu_seen_through_two_apis_is_listed_once_and_its_twin_is_kept() {
        for (first, second) in [("0000:01:00.0", "0000:02:00.0"), ("", "")] {
            let adapters = [
                adapter(DiscreteGpu, Dx12, 1, first),
                adapter(DiscreteGpu, Dx12, 1, first),
                adapter(DiscreteGpu, Vulkan, 1, first),
                adapter(DiscreteGpu, Vulkan, 1, second),
            ];
            assert_eq!(distinct_gpus(&adapters), [2, 3]);
        }
    }

    #[test]
    fn twins_are_two_gpus_though_their_api_gives_them_one_address() {
        for (backend, address) in [(Dx12, "0000:01:00.0"), (Metal, "")] {
            let twins = [(); 2].map(|()| adapter(DiscreteGpu, backend, 1, address));
            assert_eq!(distinct_gpus(&twins), [0, 1]);
            let [first, second] = [0, 1].map(|index| identity(&twins, index));
            assert!(first.is_none() || first != second, "both are {first:?}");
        }
    }

    #[test]
    fn a_gpu_with_no_twin_keeps_its_address_over_directx() {
        let adapters = [Dx12, Vulkan].map(|api| adapter(DiscreteGpu, api, 1, "0000:0A:00.0"));
        assert_eq!(identity(&adapters, 0).as_deref(), Some("0000:0a:00.0"));
        assert_eq!(distinct_gpus(&adapters), [1]);
    }

    #[test]
    fn a_gpu_with_two_drivers_is_listed_once() {
        let gpu = adapter(DiscreteGpu, Vulkan, 1, "0000:01:00.0");
        assert_eq!(distinct_gpus(&[gpu.clone(), gpu]), [0]);
    }

    #[test]
    fn software_comes_last() {
        let adapters = [
            adapter(Cpu, Vulkan, 1, ""),
            adapter(IntegratedGpu, Vulkan, 2, ""),
            adapter(DiscreteGpu, Dx12, 3, ""),
        ];
        assert_eq!(distinct_gpus(&adapters), [2, 1, 0]);
    }
}
