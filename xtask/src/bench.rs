//! tensorport beside its peers, in one run. The scripts in `peers/` do the measuring.

use crate::python::python;
use crate::shell;
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;

/// Times the rows that `args` name beside each peer, and prints the table.
pub fn run(args: &[String]) -> Result<()> {
    let tables = [
        ("language-models", "language_models.py"),
        ("onnx", "onnx_bench.py"),
    ];
    if let [first, rest @ ..] = args
        && let Some((_, name)) = tables.iter().find(|table| table.0 == first)
    {
        return shell::run(script(name)?.args(rest));
    }
    let after = |flag| {
        args.windows(2)
            .filter(move |it| it[0] == flag)
            .map(|it| it[1].as_str())
    };
    let device = after("--device").next().unwrap_or("cpu");
    let plugin = device.split(':').next().unwrap_or(device);
    let mut python = script("bench.py")?;
    python
        .arg("--burn-on-tensorport")
        .arg(shell::example("burn_on_tensorport")?);
    for (peer, plugins) in [
        ("Burn", &["cpu", "cuda", "wgpu"][..]),
        ("candle", &["cpu", "cuda"]),
    ] {
        if plugins.contains(&plugin) && !after("--skip").any(|skipped| skipped == peer) {
            let name = peer.to_lowercase();
            match build_peer(&name, plugin) {
                Ok(program) => _ = python.arg(format!("--{name}")).arg(program),
                Err(error) => eprintln!("{peer} is left out: {error}"),
            }
        }
    }
    shell::run(python.args(args))
}

/// Times single ops on many kinds of shapes beside PyTorch.
pub fn sweep(args: &[String]) -> Result<()> {
    let program = shell::example("sweep")?;
    shell::run(script("sweep.py")?.arg("--program").arg(program).args(args))
}

/// Compares seeded models' results and memory with those of transformers and timm.
pub fn agree(args: &[String]) -> Result<()> {
    shell::run(script("agree.py")?.args(args))
}

/// Compares each family of decoders with transformers and llama.cpp.
pub fn families(args: &[String]) -> Result<()> {
    let program = shell::example("logits")?;
    shell::run(
        script("families.py")?
            .arg("--program")
            .arg(program)
            .args(args),
    )
}

/// Compares `perplexity` and `quantize` with llama.cpp's programs.
pub fn perplexity(args: &[String]) -> Result<()> {
    shell::run(script("perplexity.py")?.args(args))
}

/// Builds the CLI, and gives it to a script, which runs in the Python that `PYTHON` names.
fn script(name: &str) -> Result<Command> {
    let mut python = python();
    python
        .arg("-B")
        .arg(shell::root().join("xtask/peers").join(name));
    // With an example, its dependencies have the features that the other programs need.
    let mut build = shell::cargo("build --release --workspace --bin tensorport --example sweep");
    python
        .arg("--tensorport")
        .arg(shell::build("tensorport", &mut build)?);
    Ok(python)
}

/// Peers may use every instruction of this processor, which candle needs to be at its best.
fn build_peer(name: &str, plugin: &str) -> Result<PathBuf> {
    let feature = if plugin == "cpu" {
        name.to_owned()
    } else {
        format!("{name}-{plugin}")
    };
    let place = "--manifest-path xtask/peers/rust/Cargo.toml --target-dir target/peers";
    let mut build = shell::cargo(&format!(
        "build --release {place} --bin {name} --features {feature}"
    ));
    if std::env::var_os("RUSTFLAGS").is_none() {
        build.env("RUSTFLAGS", "-C target-cpu=native");
    }
    shell::build(name, &mut build)
}
