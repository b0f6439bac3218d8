//! `cargo xtask ci`: the checks that every change passes, on every system.

use crate::shell::{self, cargo};
use anyhow::{Result, ensure};

/// The README's test command. In release mode, it shares its build with the README's first one.
const TEST: &str = "test --release --workspace";

/// Naming an example gives the dependencies the features that the tests build them with.
const DOCUMENT: &str = "doc --release --workspace --no-deps --lib --example tour";

/// Release mode drops overflow checks, so the crates that do arithmetic on users' sizes run again.
const TEST_WITH_CHECKS: &str =
    "test --package tensorport-core --package tensorport-runtime --tests";

/// Crates outside the workspace that need nothing but Rust and C++.
const OUTSIDE: [&str; 2] = ["crates/tensorport-models/tests/abacus", "xtask/fuzz"];
/// Those that need PyTorch, whose own tasks run clippy on them, or that build the peers.
const HEAVY: [&str; 3] = ["crates/tensorport-libtorch", "xtask/c10", "xtask/peers/rust"];

pub fn run(args: &[String]) -> Result<()> {
    ensure!(args.is_empty(), "`ci` takes no argument");
    shell::run(&mut cargo("fmt --all --check"))?;
    for folder in OUTSIDE.iter().chain(&HEAVY) {
        shell::run(&mut cargo(&format!("fmt --check --manifest-path {folder}/Cargo.toml")))?;
    }
    // In release mode, clippy shares its macros and build scripts with the tests.
    let strictly = "--release --all-targets -- --deny warnings";
    shell::run(&mut cargo(&format!("clippy --locked --workspace {strictly}")))?;
    for folder in OUTSIDE {
        let place = format!("--manifest-path {folder}/Cargo.toml --target-dir target");
        shell::run(&mut cargo(&format!("clippy {place} {strictly}")))?;
    }
    shell::run(cargo(DOCUMENT).env("RUSTDOCFLAGS", "--deny warnings"))?;
    shell::run(&mut cargo(TEST_WITH_CHECKS))?;
    shell::run(&mut cargo(TEST))
}
