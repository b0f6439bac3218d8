//! `cargo xtask fuzz [SECONDS]`: fuzzes the parsers with libFuzzer. It needs a C++ compiler.
//!
//! The models in `TENSORPORT_ONNX_CASES` are among the seeds, if that is set.

use crate::{onnx_sample, shell};
use anyhow::Result;
use std::{fs, process::Command};

/// What guides libFuzzer by coverage, on a stable compiler.
const INSTRUMENTATION: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

/// One valid input for each parser of text.
const SEEDS: &[&str] = &[
    "cuda:1, wgpu-cpu, ndarray",
    "privateuseone:3",
    "batch,128,bf16",
    "{\"x\":{\"dtype\":\"F16\",\"shape\":[2,1],\"data_offsets\":[0,4]}}\0abc",
    r#"{"weight_map": {"x": "config.json"}}"#,
    r#"{"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {"crop_pct": 0.9}}"#,
    r#"{"vocab_size": 9, "hidden_size": 8, "intermediate_size": 4, "num_attention_heads": 2,
        "num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 4, "rope_scaling":
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8}, "other": NaN}"#,
];

/// A GGUF file with a Llama's settings, arrays, a part's keys and one tensor of Q4_0.
fn gguf_seed() -> Vec<u8> {
    let (word, long) = (
        |it: u32| it.to_le_bytes().to_vec(),
        |it: usize| (it as u64).to_le_bytes().to_vec(),
    );
    let text = |it: &str| [long(it.len()), it.into()].concat();
    // Each value follows the number of its type.
    let sizes = [
        ("general.alignment", 8),
        ("llama.block_count", 1),
        ("llama.context_length", 8),
        ("llama.embedding_length", 32),
        ("llama.feed_forward_length", 32),
        ("llama.attention.head_count", 2),
        ("llama.attention.layer_norm_rms_epsilon", 1),
        ("split.no", 0),
        ("split.count", 1),
        ("split.tensors.count", 1),
    ];
    let mut keys = Vec::from(sizes.map(|(key, size)| vec![text(key), word(4), word(size)]));
    keys.extend([
        vec![text("general.architecture"), word(8), text("llama")],
        vec![
            text("tokenizer.ggml.tokens"),
            word(9),
            word(8),
            long(2),
            text("a"),
            text("b"),
        ],
        vec![
            text("nested"),
            word(9),
            word(9),
            long(1),
            word(6),
            long(1),
            word(0),
        ],
    ]);
    let start = vec![b"GGUF".into(), word(3), long(1), long(keys.len())];
    let tensor = vec![
        text("token_embd.weight"),
        word(2),
        long(32),
        long(2),
        word(2),
        long(0),
    ];
    let mut file = [start, keys.concat(), tensor].concat().concat();
    file.resize(file.len().next_multiple_of(8) + 2 * 18, 0);
    file
}

pub fn run(args: &[String]) -> Result<()> {
    let seconds: u32 = args.first().map_or(Ok(60), |text| text.parse())?;
    let folder = shell::root().join("target/fuzz");
    fs::create_dir_all(folder.join("corpus"))?;
    for (number, seed) in SEEDS.iter().enumerate() {
        fs::write(folder.join(format!("corpus/seed-{number}")), seed)?;
    }
    fs::write(folder.join("corpus/seed-gguf"), gguf_seed())?;
    fs::write(folder.join("corpus/seed-onnx"), onnx_sample::model())?;
    if let Some(cases) = std::env::var_os("TENSORPORT_ONNX_CASES") {
        for (number, case) in fs::read_dir(cases)?.enumerate() {
            let seed = folder.join(format!("corpus/seed-onnx-{number}"));
            fs::copy(case?.path().join("model.onnx"), seed)?;
        }
    }
    // Naming the target keeps the flags away from build scripts and macros.
    let host = shell::output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let mut cargo = shell::cargo("run --manifest-path xtask/fuzz/Cargo.toml --target");
    cargo
        .arg(host.trim())
        .arg("--target-dir")
        .arg(&folder)
        .env("RUSTFLAGS", INSTRUMENTATION);
    cargo
        .arg("--")
        .arg(folder.join("corpus"))
        .arg(format!("-max_total_time={seconds}"));
    shell::run(
        cargo
            .arg(format!("-artifact_prefix={}/", folder.display()))
            .arg("-timeout=5"),
    )
}
