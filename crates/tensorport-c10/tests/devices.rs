//! PyTorch's codes, layout and spellings.

use tensorport_c10::{CudaDevice, Device, DeviceIndex, DeviceType, Error, TorchBuild};
use tensorport_core::DeviceName;

#[test]
fn the_layout_is_two_bytes_type_first() -> Result<(), Error> {
    assert_eq!(
        (
            size_of::<Device>(),
            align_of::<Device>(),
            size_of::<CudaDevice>()
        ),
        (2, 1, 2)
    );
    // SAFETY: a device is two `i8` with no padding.
    let bytes = |device: Device| unsafe { std::mem::transmute::<Device, [i8; 2]>(device) };
    assert_eq!(
        [bytes("hip:3".parse()?), bytes(Device::CPU)],
        [[6, 3], [0, -1]]
    );
    Ok(())
}

#[test]
fn an_index_that_wrapped_in_cpp_is_not_the_current_device() {
    // SAFETY: any two `i8` are a device.
    let wrapped = unsafe { std::mem::transmute::<[i8; 2], Device>([1, -128]) };
    assert_eq!(wrapped.to_string(), "cuda:-128");
    assert!(matches!(
        DeviceName::try_from(wrapped),
        Err(Error::Index { .. })
    ));
}

#[test]
fn every_code_prints_and_parses_back() -> Result<(), Error> {
    let names = "cpu cuda mkldnn opengl opencl ideep hip fpga maia xla vulkan metal xpu mps meta hpu ve lazy ipu mtia privateuseone";
    assert!(
        (0..21)
            .map(|code| DeviceType::from_code(code).to_string())
            .eq(names.split(' '))
    );
    for code in i8::MIN..=i8::MAX {
        let device = Device::new(DeviceType::from_code(code), 0.try_into()?)?;
        assert_eq!(
            serde_json::from_str(&serde_json::to_string(&device).unwrap()).ok(),
            Some(device)
        );
    }
    assert_eq!(
        Device::current(DeviceType::from_code(42)).to_string(),
        "unknown(42)"
    );
    Ok(())
}

#[test]
fn an_error_says_which_part_is_at_fault() {
    let outcome = |text: &str| match text.parse::<Device>() {
        Ok(device) => device.to_string(),
        Err(Error::Type { .. }) => "type".into(),
        Err(Error::Index { .. }) => "index".into(),
        Err(_) => "syntax".into(),
    };
    for good in [
        "cpu",
        "cpu:0",
        "cuda",
        "cuda:0",
        "cuda:10",
        "cuda:127",
        "privateuseone:2",
    ] {
        assert_eq!(outcome(good), good);
    }
    let bad: [(&str, &[&str]); 3] = [
        ("type", &["CUDA", "gpu:0", "rocm", "c_u"]),
        (
            "index",
            &["cuda:128", "cuda:-1", "cpu:1", "cuda:99999999999999999999"],
        ),
        (
            "syntax",
            &[
                "",
                "cuda:",
                ":0",
                "cuda:01",
                "cuda:+1",
                "cuda: 1",
                " cuda",
                "cuda0",
                "cuda:1:2",
                "cuda:x",
                "unknown(1)",
            ],
        ),
    ];
    for (fault, texts) in bad {
        texts
            .iter()
            .for_each(|text| assert_eq!(outcome(text), fault, "{text:?}"));
    }
    assert!(
        DeviceIndex::try_from(-2).is_err() && serde_json::from_str::<DeviceIndex>("128").is_err()
    );
}

#[test]
fn an_index_serialises_as_its_number() {
    assert_eq!(serde_json::to_string(&DeviceIndex::CURRENT).unwrap(), "-1");
    assert_eq!(
        serde_json::from_str::<DeviceIndex>("-1").unwrap(),
        DeviceIndex::CURRENT
    );
}

#[test]
fn only_cuda_is_a_cuda_device() -> Result<(), Error> {
    let device: Device = "cuda:2".parse()?;
    assert_eq!(Device::from(CudaDevice::try_from(device)?), device);
    assert_eq!(CudaDevice::new(DeviceIndex::CURRENT).to_string(), "cuda");
    assert!(matches!(
        "hip:0".parse::<CudaDevice>(),
        Err(Error::Type { .. })
    ));
    Ok(())
}

#[test]
fn names_convert_both_ways() -> Result<(), Error> {
    let name = |text: &str| text.parse::<DeviceName>().unwrap();
    for (theirs, ours) in [
        ("cpu", "cpu"),
        ("cuda:1", "cuda:1"),
        ("hip:2", "rocm:2"),
        ("mps", "metal"),
        ("xpu:0", "xpu:0"),
    ] {
        assert_eq!(DeviceName::try_from(theirs.parse::<Device>()?)?, name(ours));
        assert_eq!(Device::try_from(name(ours))?.to_string(), theirs);
    }
    assert!(matches!(
        Device::try_from(name("ndarray")),
        Err(Error::Type { .. })
    ));
    assert!(matches!(
        Device::try_from(name("cuda:128")),
        Err(Error::Index { .. })
    ));
    assert!(matches!(
        DeviceName::try_from(Device::current(DeviceType::from_code(42))),
        Err(Error::Type { .. })
    ));
    Ok(())
}

#[test]
fn cuda_means_amds_gpus_in_a_build_for_rocm() -> Result<(), Error> {
    let name = |text: &str| text.parse::<DeviceName>().unwrap();
    for (build, theirs, ours) in [
        (TorchBuild::Rocm, "cuda", "rocm"),
        (TorchBuild::Rocm, "cuda:1", "rocm:1"),
        (TorchBuild::Rocm, "cpu", "cpu"),
        (TorchBuild::Standard, "cuda:1", "cuda:1"),
    ] {
        assert_eq!(build.name_of(theirs.parse()?)?, name(ours));
        assert_eq!(build.device_of(&name(ours))?.to_string(), theirs);
    }
    assert!(matches!(
        TorchBuild::Rocm.device_of(&name("cuda:0")),
        Err(Error::Type { .. })
    ));
    Ok(())
}
