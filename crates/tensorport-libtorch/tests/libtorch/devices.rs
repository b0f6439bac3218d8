use tensorport_core::plugins;
use tensorport_runtime::{DType, Device, DeviceClass, DeviceOptions, Error, Tensor};

#[test]
fn the_bare_name_is_the_best_device_and_each_alias_is_one_kind() {
    let cpu = Device::open("libtorch-cpu").unwrap();
    assert_eq!(cpu.info().class, DeviceClass::Cpu);
    let best = Device::open("libtorch-cuda,libtorch-mps,libtorch-cpu").unwrap();
    assert_eq!(Device::open("libtorch").unwrap(), best);
    let is_missing = |name| matches!(Device::open(name), Err(Error::Unavailable { .. }));
    assert_eq!(is_missing("libtorch-cuda"), !tch::Cuda::is_available());
    assert_eq!(is_missing("libtorch-mps"), !tch::utils::has_mps());
}

/// tensorport's own `cpu`, `cuda`, `rocm`, `metal` and `wgpu` all rank above 0.
#[test]
fn auto_prefers_any_plugin_of_the_default_rank() {
    let plugin = plugins()
        .into_iter()
        .find(|plugin| plugin.name() == "libtorch")
        .unwrap();
    assert!(plugin.rank() < 0);
}

#[test]
fn it_takes_no_option() {
    let opened = Device::open_with("libtorch-cpu", &DeviceOptions::new().with("threads", 1));
    assert!(matches!(opened, Err(Error::Parse { .. })), "{opened:?}");
}

#[test]
fn a_bad_index_is_named() {
    let device = Device::open("libtorch-cpu").unwrap();
    let indices = Tensor::from_slice(&[1, u32::MAX], [2], &device).unwrap();
    let picked = Tensor::zeros([3], DType::F32, &device)
        .unwrap()
        .index_select(0, &indices);
    assert_eq!(
        picked.unwrap_err(),
        Error::index_out_of_range("index_select", u32::MAX.into(), 3)
    );
}
