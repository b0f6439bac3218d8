//! The plugin on OpenVINO's CPU. Where OpenVINO is absent, a test says that it was skipped.

mod loading;
mod networks;

use tensorport_conformance::{DeviceOptions, assert_conforms, open_or_skip};
use tensorport_runtime::Device;
use {tensorport_cpu as _, tensorport_openvino as _};

/// OpenVINO lists the CPU first.
const CPU: &str = "openvino:0";

fn open() -> Option<Device> {
    open_or_skip(CPU, &DeviceOptions::new())
}

#[test]
fn it_conforms_wherever_it_claims_an_op() {
    let Some(report) = assert_conforms(CPU, &DeviceOptions::new()) else {
        return;
    };
    assert!(report.passed > 0, "{report}");
}
