//! `cargo xtask dlpack [--overlap]`: tests DLPack against the PyTorch of the Python that `PYTHON`
//! names, or times a peer copy beside other work.

use crate::{python::python, shell};
use anyhow::Result;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

/// Other arguments go to `unittest`.
pub fn run(args: &[String]) -> Result<()> {
    shell::run(&mut shell::cargo(
        "build --release --workspace --example dlpack",
    ))?;
    let library = format!("release/examples/{DLL_PREFIX}dlpack{DLL_SUFFIX}");
    let (script, args) = match args {
        [flag] if flag == "--overlap" => ("overlap.py", &[][..]),
        _ => ("test_pytorch.py", args),
    };
    shell::run(
        python()
            .arg(shell::root().join("xtask/dlpack").join(script))
            .args(args)
            .env("DLPACK_LIBRARY", shell::target().join(library)),
    )
}
