//! A plugin from outside the workspace passes the suite, and is found in a program built with LTO.
//!
//! Its source is a module of these tests too, so that the slow checks need no build of their own.

use crate::support::{assert_close, expected, published};
use std::path::Path;
use std::{fs, process::Command};
use tensorport::{DType, Device, DeviceOptions, Tensor, compile};
use tensorport_conformance::{Route, Sample, assert_conforms};
use tensorport_models::{Bert, BertConfig, Tokenizer, Weights};

#[test]
fn it_conforms_with_no_help_from_the_host() {
    let report = assert_conforms("abacus:1", &DeviceOptions::new()).unwrap();
    assert!(report.ops.values().all(|op| op.route != Route::Host));
}

#[test]
fn it_runs_minilm_in_strict_mode() {
    let device = Device::open_with("abacus", &DeviceOptions::new()).unwrap();
    device.set_strict(true);
    let (tokenizer, bert) = published("minilm", |files| {
        let weights = Weights::open(files, DType::F32, &device)?;
        Ok((
            Tokenizer::load(files)?,
            Bert::new(&BertConfig::read(files)?, &weights)?,
        ))
    });
    let embed = compile(move |tokens| {
        let total = bert.forward(&tokens[0], None)?.sum(1)?;
        Ok(vec![total.div(total.square()?.sum_keepdim(-1)?.sqrt()?)?])
    });
    let texts: Vec<String> = expected("minilm", "/texts");
    let cases = texts
        .iter()
        .zip(expected::<Vec<Vec<f32>>>("minilm", "/embeddings"));
    for (text, expected) in Sample::from_env().unwrap().pick(cases) {
        // The model cuts a text at 256 tokens, and keeps the one that ends it.
        let mut tokens = tokenizer.encode(text, true).unwrap();
        tokens.drain(255.min(tokens.len() - 1)..tokens.len() - 1);
        let tokens = Tensor::from_slice(&tokens, [1, tokens.len()], &device).unwrap();
        assert_close(
            &embed.call([tokens]).unwrap()[0].to_vec().unwrap(),
            &expected,
            1e-4,
        );
    }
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
