//! A plugin from outside the workspace passes the suite and runs models, when built with LTO.

use crate::primitives::{STEPS, save_quantized_llama};
use crate::support::{cpu, expected, published};
use std::path::{Path, PathBuf};
use std::{fs, process::Command};
use tensorport::DType;
use tensorport_models::Embedder;
use tokenizers::{Tokenizer, TruncationParams};

#[test]
fn an_outside_plugin_passes_its_own_tests() {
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
    fs::write(copy.join("minilm.json"), minilm_cases().to_string()).unwrap();
    let llama = serde_json::json!([STEPS, save_quantized_llama(&copy)]);
    fs::write(copy.join("llama.json"), llama.to_string()).unwrap();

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
        output.status.success() && report.contains("6 passed"),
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

/// The texts are tokenized here, which spares the plugin's build a tokenizer.
fn minilm_cases() -> serde_json::Value {
    let folder = downloaded_minilm();
    let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json")).unwrap();
    let cut = TruncationParams {
        max_length: 256,
        ..Default::default()
    };
    tokenizer
        .with_padding(None)
        .with_truncation(Some(cut))
        .unwrap();
    let encode = |text: String| tokenizer.encode(text, true).unwrap().get_ids().to_vec();
    let tokens = expected::<Vec<String>>("minilm", "/texts")
        .into_iter()
        .map(encode);
    let cases: Vec<_> = tokens
        .zip(expected::<Vec<Vec<f32>>>("minilm", "/embeddings"))
        .collect();
    serde_json::json!([folder, cases])
}

fn downloaded_minilm() -> PathBuf {
    published("minilm", |files| {
        Embedder::load(files, DType::F32, &cpu())?;
        Ok(files
            .path("tokenizer.json")?
            .unwrap()
            .parent()
            .unwrap()
            .into())
    })
}
