//! The suite as a test. Unlike the rest of tensorport, these functions print and panic.

use crate::{Report, Sample, Suite, suite::list_variable};
use std::io::{Write, stderr};
use tensorport_core::{DeviceName, DeviceOptions, Error};
use tensorport_runtime::Device;

/// Defines a test that runs the suite on a device, which it may open with [`DeviceOptions`].
///
/// ```
/// use tensorport_conformance::{DeviceOptions, conformance_test};
///
/// conformance_test!(conforms, "cpu");
/// conformance_test!(conforms_on_one_thread, "cpu", DeviceOptions::new().with("threads", 1));
/// ```
///
/// The test calls [`assert_conforms`].
#[macro_export]
macro_rules! conformance_test {
    ($test:ident, $device:expr $(,)?) => {
        $crate::conformance_test!($test, $device, $crate::DeviceOptions::new());
    };
    ($test:ident, $device:expr, $options:expr $(,)?) => {
        #[test]
        fn $test() {
            $crate::assert_conforms($device, &$options);
        }
    };
}

/// Runs [`Suite::from_env`] on the device that [`open_or_skip`] gives, and returns the report.
///
/// # Panics
/// If a case fails, with the report as the message.
#[track_caller]
pub fn assert_conforms(name: &str, options: &DeviceOptions) -> Option<Report> {
    let device = open_or_skip(name, options)?;
    match Suite::from_env().and_then(|suite| suite.run(&device)) {
        Ok(report) if report.failed == 0 => {
            println!("{report}");
            let sample = Sample::from_env()
                .ok()
                .filter(|&sample| sample != Sample::default());
            let note = sample
                .map(|sample| format!(", only part {sample}"))
                .unwrap_or_default();
            announce(&(report.summary() + &note));
            Some(report)
        }
        Ok(report) => panic!("{name} does not conform\n{report}"),
        Err(error) => panic!("{error}"),
    }
}

/// Opens a device for a test. If it is absent, this says so on stderr and gives `None`.
///
/// # Panics
/// If it is absent and `TENSORPORT_REQUIRE_DEVICES`, a comma-separated list, names it or its
/// backend; or if opening fails for another reason, such as a plugin that is not linked.
#[track_caller]
pub fn open_or_skip(name: &str, options: &DeviceOptions) -> Option<Device> {
    match Device::open_with(name, options) {
        Ok(device) => Some(device),
        Err(error @ Error::Unavailable { .. }) => {
            let required = list_variable("TENSORPORT_REQUIRE_DEVICES");
            let is_required = required.iter().any(|required| covers(required, name));
            assert!(
                !is_required,
                "TENSORPORT_REQUIRE_DEVICES demands {name}, but {error}"
            );
            announce(&format!("SKIPPED {name}: {error}"));
            None
        }
        Err(error) => panic!("cannot open {name}: {error}"),
    }
}

fn covers(required: &str, name: &str) -> bool {
    match (required.parse::<DeviceName>(), name.parse::<DeviceName>()) {
        (Ok(required), Ok(name)) => {
            required.backend() == name.backend()
                && required
                    .index()
                    .is_none_or(|index| index == name.index().unwrap_or(0))
        }
        _ => required == name,
    }
}

/// The test harness captures `eprintln!` but not the handle, so this shows when a test passes too.
fn announce(line: &str) {
    let _ = writeln!(stderr(), "conformance: {line}");
}
