//! A plugin from outside the workspace passes the suite, and is found in a program built with LTO.
//!
//! Its source is a module of these tests too, so that the slow checks need no build of their own.

use std::path::Path;
use std::{fs, process::Command};
use tensorport::DeviceOptions;
use tensorport_conformance::{Route, assert_conforms};

#[test]
fn it_conforms_with_no_help_from_the_host() {
    let report = assert_conforms("abacus:1", &DeviceOptions::new()).unwrap();
    assert!(report.ops.values().all(|op| op.route != Route::Host));
}

#[test]
fn it_passes_its_own_tests_as_a_crate() {
    let (here, copy) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        env!("CARGO_TARGET_TMPDIR"),
    );
    let (crates, copy) = (here.parent().unwrap(), Path::new(copy).join("abacus"));
    for folder in ["src", "tests"] {
        copy_folder(&here.join("tests/abacus").join(folder), &copy.join(folder));
    }
    let manifest = fs::read_to_string(here.join("tests/abacus/Cargo.toml")).unwrap();
    let manifest = manifest.replace("../../..", &crates.to_str().unwrap().replace('\\', "/"));
    fs::write(copy.join("Cargo.toml"), manifest).unwrap();
    // With the workspace's versions, nothing more is downloaded.
    fs::copy(crates.join("../Cargo.lock"), copy.join("Cargo.lock")).unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "test",
        "--release",
        "--offline",
        "--test",
        "abacus",
        "--target-dir",
        "target",
    ]);
    let output = cargo
        .current_dir(copy)
        .env_remove("TENSORPORT_DEVICE")
        .output()
        .unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success() && report.contains("3 passed"),
        "{report}\n{errors}"
    );
}

fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}
