//! `cargo xtask libtorch`: runs the conformance suite and MiniLM on `tensorport-libtorch`, against
//! the PyTorch that is installed in the Python that `PYTHON` names.

use crate::python::PyTorch;
use crate::shell;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::{env, fs};

const CRATE: &str =
    "--release --manifest-path crates/tensorport-libtorch/Cargo.toml --target-dir target/libtorch";
const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// `args` are for the test harness.
pub fn run(args: &[String]) -> Result<()> {
    let torch = PyTorch::locate()?;
    let folders = torch.interpreter.parent().map(PathBuf::from).into_iter();
    let folders = folders.chain(env::split_paths(&torch.libraries));

    // tch asks the first Python on the path, and Windows looks for libraries there too.
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(folders.chain(env::split_paths(&path)))?;
    let cargo = |command: &str, rest: &str| {
        let mut cargo = shell::cargo(&format!("{command} {CRATE} {rest}"));
        cargo.env("PATH", &path).env("LIBTORCH_USE_PYTORCH", "1");
        cargo
    };
    shell::run(&mut cargo("clippy", "--all-targets -- --deny warnings"))?;
    shell::run(
        cargo("test", "--")
            .args(args)
            .env("TENSORPORT_MINILM", minilm_folder()?),
    )
}

/// The command line fetches the model, which spares the plugin's tests a second build of a client.
fn minilm_folder() -> Result<PathBuf> {
    if let Some(folder) = env::var_os("TENSORPORT_MINILM") {
        return Ok(std::path::absolute(folder)?);
    }
    let cache = shell::root().join("target/libtorch/models");
    let marker = cache.join("complete");
    if !marker.exists() {
        let embed = format!("run --release -- embed --device cpu --model {MINILM} text");
        shell::output(shell::cargo(&embed).env("HF_HUB_CACHE", &cache))?;
        fs::write(marker, "")?;
    }
    snapshot(&cache.join(format!("models--{}", MINILM.replace('/', "--"))))
}

fn snapshot(model: &Path) -> Result<PathBuf> {
    let revision = fs::read_to_string(model.join("refs/main"))
        .with_context(|| format!("{} names no revision", model.display()))?;
    Ok(model.join("snapshots").join(revision.trim()))
}
