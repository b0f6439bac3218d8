//! `cargo xtask c10`: tests `tensorport-c10`'s `cxx` and `pyo3` features against the PyTorch that is
//! installed in the Python that `PYTHON` names.

use crate::python::PyTorch;
use crate::shell;
use anyhow::{Context, Result};
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::process::Command;

/// Builds `xtask/c10` as a Python module and runs its tests, with `args` for `unittest`.
pub fn run(args: &[String]) -> Result<()> {
    let PyTorch {
        interpreter,
        headers,
        libraries,
    } = &PyTorch::locate()?;

    let place = "--manifest-path xtask/c10/Cargo.toml --target-dir target/c10";
    for command in [
        format!("clippy {place} -- --deny warnings"),
        format!("build {place}"),
    ] {
        shell::run(
            shell::cargo(&command)
                .env("PYO3_PYTHON", interpreter)
                .env("PYO3_BUILD_EXTENSION_MODULE", "1")
                .env("TORCH_INCLUDE", headers)
                .env("TORCH_LIB", libraries),
        )?;
    }

    // Python finds a module by another name than Cargo gives it.
    let built = format!("target/c10/debug/{DLL_PREFIX}c10_round_trips{DLL_SUFFIX}");
    let module = if cfg!(windows) {
        "round_trips.pyd"
    } else {
        "round_trips.so"
    };
    let folder = tempfile::tempdir()?;
    std::fs::copy(shell::root().join(&built), folder.path().join(module))
        .with_context(|| format!("cannot copy {built}"))?;

    let tests = shell::root().join("xtask/c10/test_round_trips.py");
    shell::run(
        Command::new(interpreter)
            .arg(tests)
            .args(args)
            .env("PYTHONPATH", folder.path()),
    )
}
