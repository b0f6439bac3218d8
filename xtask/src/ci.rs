//! `cargo xtask ci [--full]`: the checks that every change passes, on every system.
//!
//! Without `--full`, the slow sweeps run only the part that the commit's hash picks.

use crate::burn;
use crate::shell::{self, cargo};
use anyhow::{Result, bail};
use std::process::Command;

/// The README's test command. In release mode, it shares its build with the README's first one.
const TEST: &str = "test --release --workspace";

/// Naming an example gives the dependencies the features that the tests build them with.
const DOCUMENT: &str = "doc --release --workspace --no-deps --lib --example tour";

/// Release mode drops overflow checks, so the crates that do arithmetic on users' sizes run again.
const TEST_WITH_CHECKS: &str =
    "test --package tensorport-core --package tensorport-runtime --tests";

/// How many parts the slow sweeps are dealt into.
const PARTS: u32 = 8;

/// Crates outside the workspace that need nothing but Rust.
const OUTSIDE: [&str; 2] = ["crates/tensorport-models/tests/abacus", "xtask/fuzz"];
/// Those with heavy dependencies, which are linted where they are built, and the peers.
const HEAVY: [&str; 4] = [
    burn::CRATE,
    "crates/tensorport-libtorch",
    "xtask/c10",
    "xtask/peers/rust",
];

pub fn run(args: &[String]) -> Result<()> {
    let sample = match args {
        [] => std::env::var("TENSORPORT_SAMPLE").unwrap_or_else(|_| sample_of_commit()),
        [flag] if flag == "--full" => "1/1".into(),
        _ => bail!("`ci` takes only --full"),
    };
    shell::run(&mut cargo("fmt --all --check"))?;
    for folder in OUTSIDE.iter().chain(&HEAVY) {
        shell::run(&mut cargo(&format!(
            "fmt --check --manifest-path {folder}/Cargo.toml"
        )))?;
    }
    // In release mode, clippy shares its macros and build scripts with the tests.
    let strictly = "--release --all-targets -- --deny warnings";
    shell::run(&mut cargo(&format!(
        "clippy --locked --workspace {strictly}"
    )))?;
    for folder in OUTSIDE {
        let place = format!("--manifest-path {folder}/Cargo.toml --target-dir target");
        // Clippy links nothing, so libFuzzer's C++ need not be compiled.
        let mut clippy = cargo(&format!("clippy {place} {strictly}"));
        shell::run(clippy.env("CUSTOM_LIBFUZZER_PATH", "./unused.a"))?;
    }
    shell::run(cargo(DOCUMENT).env("RUSTDOCFLAGS", "--deny warnings"))?;
    shell::run(&mut cargo(TEST_WITH_CHECKS))?;
    shell::run(&mut burn::lint_and_test())?;
    let tested = shell::run(cargo(TEST).env("TENSORPORT_SAMPLE", &sample));
    eprintln!("To repeat these tests: TENSORPORT_SAMPLE={sample} cargo {TEST}");
    tested
}

/// A value for `TENSORPORT_SAMPLE`. Outside a Git repository it is the first part.
fn sample_of_commit() -> String {
    let hash = shell::output(
        Command::new("git")
            .args(["rev-parse", "HEAD"])
            .current_dir(shell::root()),
    );
    let number = hash
        .ok()
        .and_then(|hash| u32::from_str_radix(hash.get(..8)?, 16).ok());
    format!("{}/{PARTS}", number.unwrap_or(0) % PARTS + 1)
}
