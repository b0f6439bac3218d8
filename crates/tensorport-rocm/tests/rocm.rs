//! The plugin on a real GPU, and what it says when there is none.

use tensorport_conformance::conformance_test;
use tensorport_core::Error;
use tensorport_rocm as _;
use tensorport_runtime::Device;

conformance_test!(conforms, "rocm");

#[test]
fn both_names_give_a_device_or_say_what_is_missing() {
    for name in ["rocm", "hip"] {
        match Device::open(name) {
            Ok(device) => assert_eq!(device.name().backend(), "rocm"),
            Err(Error::Unavailable { reason, .. }) => {
                let causes = ["no device", "install ROCm", "TENSORPORT_HIP"];
                assert!(
                    causes.iter().any(|cause| reason.contains(cause)),
                    "{reason}"
                );
            }
            Err(error) => panic!("{error}"),
        }
    }
}
