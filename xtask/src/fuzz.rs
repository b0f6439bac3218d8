//! `cargo xtask fuzz [SECONDS]`: fuzzes the parsers with libFuzzer. It needs a C++ compiler.

use crate::shell;
use anyhow::Result;
use std::{fs, process::Command};

/// What guides libFuzzer by coverage, on a stable compiler.
const INSTRUMENTATION: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

/// One valid input for each parser.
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

pub fn run(args: &[String]) -> Result<()> {
    let seconds: u32 = args.first().map_or(Ok(60), |text| text.parse())?;
    let folder = shell::root().join("target/fuzz");
    fs::create_dir_all(folder.join("corpus"))?;
    for (number, seed) in SEEDS.iter().enumerate() {
        fs::write(folder.join(format!("corpus/seed-{number}")), seed)?;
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
