//! Names, ranking and discovery, among plugins that this test registers.

use crate::support::{plain, ready};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_runtime::plugin::{Backend, Plugin, register, register_plugin};
use tensorport_runtime::{Device, DeviceClass, DeviceInfo, DeviceOptions, Error, Result};

struct Fake {
    name: &'static str,
    rank: i32,
    classes: &'static [DeviceClass],
}

static PROBED_A_GPU: AtomicBool = AtomicBool::new(false);

impl Plugin for Fake {
    fn name(&self) -> &'static str {
        self.name
    }

    fn rank(&self) -> i32 {
        self.rank
    }

    fn aliases(&self) -> &'static [&'static str] {
        if self.name == "portable" {
            &["soft"]
        } else {
            &[]
        }
    }

    fn alias_covers(&self, _alias: &str, device: &DeviceInfo) -> bool {
        device.class == DeviceClass::SoftwareGpu
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        PROBED_A_GPU.store(true, Relaxed);
        let describe = |&class| {
            let mut info = DeviceInfo::new("a fake", class);
            info.identity = (class == DeviceClass::DiscreteGpu).then(|| "0000:01:00.0".into());
            info
        };
        match self.name {
            "absent" => Err(Error::unavailable(self.name, "install the driver")),
            "broken" => std::panic::resume_unwind(Box::new("a bad driver")),
            _ => Ok(self.classes.iter().map(describe).collect()),
        }
    }

    fn open(&self, _index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&["queues"])?;
        Ok(plain().backend().clone())
    }
}

register_plugin!(Fake {
    name: "absent",
    rank: 90,
    classes: &[]
});
register_plugin!(Fake {
    name: "broken",
    rank: 80,
    classes: &[]
});
register_plugin!(Fake {
    name: "laptop",
    rank: 70,
    classes: &[DeviceClass::IntegratedGpu]
});
register_plugin!(Fake {
    name: "portable",
    rank: 10,
    classes: &[DeviceClass::SoftwareGpu, DeviceClass::DiscreteGpu]
});
register_plugin!(Fake {
    name: "vendor",
    rank: 50,
    classes: &[DeviceClass::DiscreteGpu]
});
register_plugin!(Fake {
    name: "twin",
    rank: 0,
    classes: &[DeviceClass::Cpu]
});
register_plugin!(Fake {
    name: "twin",
    rank: 1,
    classes: &[DeviceClass::Cpu]
});

fn opened(names: &str) -> String {
    Device::open(names).map_or_else(|error| error.to_string(), |device| device.to_string())
}

/// Whether this is a process of the test's own. If not, it runs the test in one.
pub fn is_alone(environment: &[(&str, &str)]) -> bool {
    if std::env::var_os("RUNS_ALONE").is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_remove("TENSORPORT_DEVICE");
    let output = command
        .env("RUNS_ALONE", "1")
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && report.contains("1 passed"),
        "{report}"
    );
    false
}

#[test]
fn a_plugin_that_panics_while_probed_without_blocking_is_unavailable_too() {
    if is_alone(&[]) {
        let error = crate::support::ready(Device::open_async("broken")).unwrap_err();
        let options = DeviceOptions::new().with("queues", 2);
        let opened = crate::support::ready(Device::open_with_async("vendor", &options)).unwrap();
        assert_ne!(opened, Device::open("vendor").unwrap());
        assert_eq!(
            error,
            Error::unavailable("broken", "its plugin panicked: a bad driver")
        );
    }
}

#[test]
fn names_open_what_they_say_or_say_why_not() {
    let cases = [
        (" NdArray ", "ndarray"),
        ("ndarray : 0", "ndarray"),
        ("vendor", "vendor:0"),
        ("portable", "portable:1"),
        ("soft", "portable:0"),
        ("gpu", "vendor:0"),
        ("absent, nonesuch, vendor:3, laptop, vendor", "laptop:0"),
        ("absent", "absent is unavailable: install the driver"),
        ("vendor:1", "vendor:1 is unavailable: the last is vendor:0"),
        (
            "broken",
            "broken is unavailable: its plugin panicked: a bad driver",
        ),
        (
            "twin",
            "two plugins answer to the name `twin`; link or register only one of them",
        ),
        (
            "absent,soft:1",
            "absent,soft:1 is unavailable: absent is unavailable: install the driver; soft:1 is unavailable: the last is soft:0",
        ),
        (
            "vendr",
            "no device is called `vendr`; the names are auto, gpu, absent, broken, laptop, vendor, portable, soft, twin, ndarray. Another plugin needs its feature enabled, or a `use its_crate as _;`",
        ),
        (
            "vendor:x",
            "`vendor:x` is not a valid device name: write `backend` or `backend:index`, like `cpu` or `cuda:1`",
        ),
    ];
    for (names, expected) in cases {
        assert_eq!(opened(names), expected, "for {names:?}");
    }
}

#[test]
fn the_list_is_ranked_by_class_then_plugin_and_knows_a_gpu_seen_twice() {
    let list = Device::list();
    let names: Vec<_> = list
        .devices
        .iter()
        .map(|device| device.name.to_string())
        .collect();
    assert_eq!(
        names,
        [
            "vendor:0",
            "portable:1",
            "laptop:0",
            "ndarray",
            "portable:0"
        ]
    );
    assert_eq!(
        list.devices[1].same_as.as_ref(),
        Some(&list.devices[0].name)
    );
    assert_eq!(
        (&*list.unavailable[0].plugin, &*list.unavailable[0].reason),
        ("absent", "install the driver")
    );
}

#[test]
fn a_name_gives_one_instance_and_options_give_another() -> Result<()> {
    let racing: Vec<_> = (0..8)
        .map(|_| std::thread::spawn(|| Device::open("laptop")))
        .collect();
    let shared = ready(Device::open_async("laptop:0"))?;
    for thread in racing {
        assert_eq!(thread.join().unwrap()?, shared);
    }
    assert_ne!(
        Device::open_with("laptop", &DeviceOptions::new().with("queues", 2))?,
        shared
    );
    for name in ["laptop", "gpu"] {
        let typo = Device::open_with(name, &DeviceOptions::new().with("ques", 2));
        assert_eq!(
            typo.unwrap_err().to_string(),
            "`ques` is not a valid option: use queues"
        );
    }
    Ok(())
}

#[test]
fn asking_for_the_cpu_touches_no_gpu() {
    if is_alone(&[]) {
        assert_eq!(opened("ndarray"), "ndarray");
        assert!(!PROBED_A_GPU.load(Relaxed));
        assert_eq!(opened("auto"), "vendor:0");
    }
}

#[test]
fn auto_takes_the_default_then_the_environment() -> Result<()> {
    let environment = [
        ("TENSORPORT_DEVICE", "absent, Laptop"),
        ("TENSORPORT_STRICT", "1"),
    ];
    if is_alone(&environment) {
        assert_eq!(opened("auto"), "laptop:0");
        assert!(Device::auto()?.is_strict());
        let typo = Device::open_with("auto", &DeviceOptions::new().with("ques", 2));
        assert_eq!(
            typo.unwrap_err().to_string(),
            "`ques` is not a valid option: use queues"
        );
        let own = plain();
        Device::set_default(own.clone());
        assert_eq!(Device::auto()?, own);
        Device::set_default(None);
        assert_eq!(opened("auto"), "laptop:0");
    }
    Ok(())
}

#[test]
fn a_default_makes_a_malformed_environment_harmless() {
    if is_alone(&[("TENSORPORT_DEVICE", "cpu:x")]) {
        assert!(opened("auto").starts_with("`cpu:x` is not a valid TENSORPORT_DEVICE"));
        Device::set_default(plain());
        assert_eq!(opened("auto"), "ndarray");
    }
}

#[test]
fn a_missing_device_in_the_environment_is_never_another_device() {
    if is_alone(&[("TENSORPORT_DEVICE", "absent")]) {
        assert_eq!(opened("auto"), "absent is unavailable: install the driver");
    }
}

#[test]
fn a_plugin_can_register_late_but_not_under_a_taken_name() -> Result<()> {
    if is_alone(&[]) {
        let taken = register(Fake {
            name: "soft",
            rank: 0,
            classes: &[],
        });
        assert_eq!(
            taken,
            Err(Error::DuplicatePlugin {
                name: "soft".into()
            })
        );
        register(Fake {
            name: "npu",
            rank: 60,
            classes: &[DeviceClass::Accelerator],
        })?;
        assert_eq!(
            (opened("auto"), opened("gpu")),
            ("npu:0".into(), "vendor:0".into())
        );
    }
    Ok(())
}
