//! Running other programs from the workspace's root.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The workspace's root folder.
pub fn root() -> PathBuf {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask).into()
}

/// The folder that Cargo builds in.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// What Cargo says of each package of the workspace.
pub fn packages() -> Result<Vec<Value>> {
    let text = output(&mut cargo("metadata --no-deps --format-version 1"))?;
    Ok(serde_json::from_value(
        serde_json::from_str::<Value>(&text)?["packages"].take(),
    )?)
}

/// The folder of each package that is published.
pub fn crates() -> Result<Vec<PathBuf>> {
    let folder = |it: &Value| Some(Path::new(it["manifest_path"].as_str()?).parent()?.into());
    Ok(packages()?
        .iter()
        .filter(|it| it["publish"].is_null())
        .filter_map(folder)
        .collect())
}

/// The Cargo that started this program, with `args` split at spaces.
pub fn cargo(args: &str) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).args(args.split_whitespace());
    command
}

/// Builds an example in release mode, and gives its path. Selecting the whole workspace links every
/// plugin, and shares the build with the tests.
pub fn example(name: &str) -> Result<PathBuf> {
    build(
        name,
        &mut cargo(&format!("build --release --workspace --example {name}")),
    )
}

/// Runs a `cargo build`, and gives the path of its program `name`.
pub fn build(name: &str, command: &mut Command) -> Result<PathBuf> {
    let executable = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let path = message["executable"].as_str().map(PathBuf::from);
        path.filter(|_| message["target"]["name"] == name)
    };
    let messages = output(command.args(["--message-format", "json-render-diagnostics"]))?;
    messages
        .lines()
        .find_map(executable)
        .with_context(|| format!("Cargo built no `{name}`"))
}

/// Runs a command, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs a command, and gives what it wrote to stdout.
pub fn output(command: &mut Command) -> Result<String> {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let line = words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ");
    eprintln!("$ {line}");
    let result = command.stderr(Stdio::inherit()).output();
    let result = result.with_context(|| format!("cannot start `{line}`"))?;
    ensure!(
        result.status.success(),
        "`{line}` failed: {}",
        result.status
    );
    Ok(String::from_utf8_lossy(&result.stdout).into())
}
