//! The plugin runs the suite on a Mac, and elsewhere says why it cannot.

use tensorport_conformance::conformance_test;
use tensorport_runtime::Device;
use {tensorport_metal as _, tensorport_ndarray as _};

conformance_test!(conforms, "metal");

#[test]
#[cfg(target_vendor = "apple")]
fn it_is_the_first_choice_on_a_mac() {
    if tensorport_conformance::open_or_skip("mps", &Default::default()).is_none() {
        return;
    }
    let devices = Device::list().devices;
    assert_eq!(devices[0].name.backend(), "metal");
    let through_wgpu = devices
        .iter()
        .find(|device| device.name.backend() == "wgpu")
        .unwrap();
    assert_eq!(through_wgpu.same_as.as_ref(), Some(&devices[0].name));
}

#[test]
#[cfg(not(target_vendor = "apple"))]
fn it_is_unavailable_elsewhere() {
    for name in ["metal", "mps", "metal:0"] {
        let error = Device::open(name).unwrap_err();
        assert!(
            matches!(error, tensorport_runtime::Error::Unavailable { .. }),
            "{error}"
        );
        assert!(error.to_string().contains("macOS"), "{error}");
    }
}
