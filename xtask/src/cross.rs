//! `cargo xtask cross [TARGET...]`: type-checks the library crates for other systems.
//!
//! With no argument it checks each target whose standard library is installed, names those that it
//! skips, and fails if that is all of them. A target that is named must be installed.

use crate::shell;
use anyhow::{Result, ensure};
use std::{path::Path, process::Command};

pub const WASM: &str = "wasm32-unknown-unknown";
const TARGETS: [&str; 3] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc", WASM];

/// The others build C code, for which a cross compiler would be needed.
const NATIVE_CRATES: &str =
    "--workspace --exclude xtask --exclude tensorport-cli --exclude tensorport-models";
const BROWSER_CRATES: &str =
    "--package tensorport --package tensorport-gguf --features tensorport/onnx,tensorport/wgpu-30";

pub fn run(args: &[String]) -> Result<()> {
    let mut targets: Vec<&str> = args.iter().map(String::as_str).collect();
    if targets.is_empty() {
        for target in TARGETS {
            match require_std(target) {
                Ok(()) => targets.push(target),
                Err(reason) => eprintln!("skipped: {reason}"),
            }
        }
        ensure!(!targets.is_empty(), "no target could be checked");
    }
    for target in targets {
        require_std(target)?;
        let crates = if target == WASM {
            BROWSER_CRATES
        } else {
            NATIVE_CRATES
        };
        shell::run(&mut shell::cargo(&format!(
            "check --lib {crates} --target {target}"
        )))?;
    }
    Ok(())
}

/// Fails, and says what to install, unless the compiler has the standard library of `target`.
pub fn require_std(target: &str) -> Result<()> {
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    let folder = shell::output(rustc.args(["--print", "target-libdir", "--target", target]))?;
    ensure!(
        Path::new(folder.trim()).is_dir(),
        "{target} has no standard library here; run `rustup target add {target}`, or use \
         conda-forge's `rust` with `rust-std-{target}`"
    );
    Ok(())
}
