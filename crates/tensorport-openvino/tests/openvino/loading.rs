//! Loading the library and compiled models. Each happens once in a process, so these start another.

use crate::networks::waves;
use crate::{CPU, open};
use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use tensorport_runtime::{Device, Error, compile};

const IS_CHILD: &str = "OPENVINO_TEST_CHILD";

fn is_child() -> bool {
    std::env::var_os(IS_CHILD).is_some()
}

/// Runs the calling test alone in a new process, with this variable set.
fn run_as_child(variable: &str, value: impl AsRef<OsStr>) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    let output = command
        .env(IS_CHILD, "1")
        .env(variable, value)
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
        "{output:?}"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn auto_neither_chooses_it_nor_loads_it() {
    if !is_child() {
        return open().map_or((), |_| run_as_child("TENSORPORT_DEVICE", ""));
    }
    let is_loaded = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains("libopenvino_c")
    };
    assert_ne!(Device::auto().unwrap().name().backend(), "openvino");
    assert!(!is_loaded());
    assert_eq!(
        Device::list().devices.last().unwrap().name.backend(),
        "openvino"
    );
    assert!(is_loaded());
}

#[test]
fn without_the_library_it_says_why() {
    if !is_child() {
        return run_as_child("TENSORPORT_OPENVINO", "none");
    }
    let error = Device::open(CPU).unwrap_err();
    assert!(
        matches!(&error, Error::Unavailable { reason, .. } if reason.contains("hides OpenVINO"))
    );
}

#[test]
fn a_model_is_compiled_once_unless_its_file_is_damaged() {
    let Some(device) = open() else { return };
    if is_child() {
        // The two differ only in their weights.
        for seed in [1.0, 2.0] {
            let weight = waves(&[64], seed, &device).unwrap();
            let x = weight.clone();
            let difference = compile(move |x| Ok(vec![x[0].sub(&weight)?])).call([x]);
            assert_eq!(difference.unwrap()[0].to_vec::<f32>().unwrap(), [0.0; 64]);
        }
        return;
    }
    let cache = tempfile::tempdir().unwrap();
    let run = || {
        run_as_child("TENSORPORT_KERNEL_CACHE", cache.path());
        let files = fs::read_dir(cache.path().join("openvino")).unwrap();
        let mut paths = Vec::from_iter(files.map(|it| it.unwrap().path()));
        paths.sort();
        paths
    };
    let paths = run();
    assert_eq!(paths.len(), 2);

    // A file that is written again is a new one, so it parts from its link.
    let (link, damage) = (cache.path().join("link"), b"no model");
    fs::hard_link(&paths[0], &link).unwrap();
    assert_eq!(run(), paths);
    fs::write(&link, damage).unwrap();
    assert_eq!(fs::read(&paths[0]).unwrap(), damage);
    assert_eq!(run(), paths);
    assert_ne!(fs::read(&paths[0]).unwrap(), damage);
}
