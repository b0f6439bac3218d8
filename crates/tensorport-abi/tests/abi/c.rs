//! Plugins in C, and files that are not quite plugins.

use crate::support::build_c;
use std::{fs, path::Path};
use tempfile::TempDir;
use tensorport_conformance::{Route, assert_conforms};
use tensorport_runtime::{Device, DeviceOptions, Error, Result, Tensor, compile};

fn load(path: impl AsRef<Path>) -> Result<&'static str> {
    // SAFETY: each library here is the example, or a form of it that must be refused.
    unsafe { tensorport_abi::load(path) }
}

fn load_altered(flags: &str) -> Result<&'static str> {
    let folder = TempDir::new().unwrap();
    load(build_c("tests/abi/altered.c", folder.path(), flags))
}

#[track_caller]
fn assert_refused(result: Result<&str>, cause: &str) {
    let error = result.unwrap_err();
    assert!(
        matches!(&error, Error::File { reason, .. } if reason.contains(cause)),
        "{error}"
    );
}

#[test]
fn the_example_conforms_with_no_help_from_the_host() -> Result<()> {
    let folder = TempDir::new().unwrap();
    let library = build_c("examples/c/plugin.c", folder.path(), "-O2");
    assert_eq!([load(&library)?, load(&library)?], ["plain-c"; 2]);
    let report = assert_conforms("plain-c", &DeviceOptions::new()).unwrap();
    assert!(report.ops.values().all(|op| op.route != Route::Host));

    let typo = Device::open_with("plain-c", &DeviceOptions::new().with("typo", 1));
    assert!(matches!(typo, Err(Error::Parse { text, .. }) if text == "typo"));
    Ok(())
}

#[test]
fn a_shorter_or_longer_table_loads() -> Result<()> {
    for flags in [
        "-DNAME=shorter -DENDS_BEFORE=claim",
        "-DNAME=longer -DLONGER -DMINOR=7",
        "-DNAME=half -DENDS_BEFORE=event_poll -DHALF_A_GROUP",
    ] {
        let device = Device::open(load_altered(flags)?)?;
        let double = compile(|x| Ok(vec![x[0].mul(2.0)?]));
        for _ in 0..3 {
            let y = double.call([Tensor::from_slice(&[1f32, 2.], [2], &device)?])?;
            assert_eq!(pollster::block_on(y[0].to_vec_async::<f32>())?, [2., 4.]);
        }
    }
    Ok(())
}

#[test]
fn a_plugin_in_c_claims_and_runs_a_subgraph() -> Result<()> {
    let device = Device::open(load_altered("-DNAME=joins -DJOINS")?)?;
    let head = Tensor::from_slice(&[7f32, 8., 9.], [3], &device)?;
    let function = compile(move |x| Ok(vec![Tensor::cat(&[&head, &x[0]], 0)?.neg()?]));
    let x = Tensor::from_slice(&[1f32, 2.], [2], &device)?;
    assert_eq!(
        function.call([x.clone()])?[0].to_vec::<f32>()?,
        [-7., -8., -9., -1., -2.]
    );
    let plan = function.plan(&[x])?;
    assert_eq!(plan.subgraph_count(), 1, "{plan}");
    assert!(plan.to_string().contains("it only joins"), "{plan}");
    Ok(())
}

#[test]
fn a_library_that_is_no_plugin_of_ours_is_refused() {
    for (flags, cause) in [
        (
            "-DNAME=next -DMAJOR=2",
            "version 2.0 of the ABI, and this program has 1.",
        ),
        ("-DNO_ENTRY", "it does not export `tensorport_plugin`"),
        (
            "-DNAME=refuses -DREFUSES",
            "it has no plugin for version 1.",
        ),
        (
            "-DNAME=stub -DENDS_BEFORE=launch",
            "its table has no `launch`",
        ),
        ("-DNAME=Upper", "\"Upper\" cannot name a plugin"),
        ("-DNAME=auto", "\"auto\" cannot name a plugin"),
        ("-DNAME=cpu", "two plugins answer to the name `cpu`"),
        #[cfg(target_os = "linux")]
        ("-DNAME=undefined -DUNDEFINED", "absent_function"),
    ] {
        assert_refused(load_altered(flags), cause);
    }
}

#[test]
fn a_file_that_is_no_library_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("file");
    assert_refused(load(&path), "No such file");
    assert_refused(load(&folder), "it is not a file");
    for text in [String::new(), "no library\n".repeat(20)] {
        fs::write(&path, text).unwrap();
        assert_refused(load(&path), "it is no shared library");
    }
    if cfg!(all(target_os = "linux", target_pointer_width = "64")) {
        let bytes = fs::read(build_c("examples/c/plugin.c", folder.path(), "")).unwrap();
        fs::write(&path, &bytes[..bytes.len() / 3]).unwrap();
        assert_refused(load(&path), "it is cut short");
    }
}
