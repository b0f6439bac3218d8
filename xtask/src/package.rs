//! `cargo xtask package`: checks that what users get works outside the checkout. It packages the
//! commit that is checked out, so changes must be committed.

use crate::shell::{self, cargo};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::Command;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each of these needs its vendor's toolkit to build.
const NEED_A_TOOLKIT: [&str; 3] = ["candle-accelerate", "candle-cuda", "candle-metal"];

pub fn run(args: &[String]) -> Result<()> {
    ensure!(args.is_empty(), "`package` takes no argument");
    let outside = tempfile::tempdir()?;
    let outside = outside.path();
    let url = format!("file://{}", shell::root().display());
    shell::run(quick_cargo("package --locked --workspace", outside).current_dir(shell::root()))?;
    install_from_packages(outside)?;
    let mut install = quick_cargo("install --debug --locked", outside);
    install_and_embed(install.args(["--git", &url, "tensorport-cli"]), outside)?;
    build_each_feature(&url, outside)
}

/// A Cargo that optimises nothing, and shares its builds with the other steps. It shares none with
/// an earlier run, because it would take the same version of a package for the same code.
fn quick_cargo(args: &str, outside: &Path) -> Command {
    let mut command = cargo(args);
    for setting in [
        "debug=false",
        "package.'*'.debug=false",
        "package.'*'.opt-level=0",
    ] {
        command
            .arg("--config")
            .arg(format!("profile.dev.{setting}"));
    }
    command
        .current_dir(outside)
        .env("CARGO_TARGET_DIR", outside.join("target"));
    command
}

/// The unpacked packages stand in for the registry's.
fn install_from_packages(outside: &Path) -> Result<()> {
    let mut install = quick_cargo("install --debug", outside);
    for folder in shell::crates()? {
        let name = folder
            .file_name()
            .context("a crate's folder has no name")?
            .to_string_lossy();
        let package = outside.join(format!("target/package/{name}-{VERSION}.crate"));
        shell::run(
            Command::new("tar")
                .arg("-xzf")
                .arg(package)
                .current_dir(outside),
        )?;
        let unpacked = outside.join(format!("{name}-{VERSION}"));
        match &*name {
            "tensorport-cli" => install.arg("--path").arg(unpacked),
            _ => install
                .arg("--config")
                .arg(format!("patch.crates-io.{name}.path={unpacked:?}")),
        };
    }
    install_and_embed(&mut install, outside)
}

fn install_and_embed(install: &mut Command, outside: &Path) -> Result<()> {
    let root = tempfile::tempdir_in(outside)?;
    shell::run(install.arg("--root").arg(root.path()))?;
    let mut embed = Command::new(root.path().join("bin/tensorport"));
    let text = shell::output(
        embed
            .args(["embed", "--json", "A cat."])
            .current_dir(outside),
    )?;
    let result: Value = serde_json::from_str(&text)?;
    let vector = result["embeddings"][0]
        .as_array()
        .context("`embed` gave no vector")?;
    let length: f64 = vector
        .iter()
        .filter_map(Value::as_f64)
        .map(|value| value * value)
        .sum();
    ensure!(
        (length - 1.0).abs() < 1e-4,
        "`embed` gave no unit vector: {text}"
    );
    Ok(())
}

/// Builds and runs a new program, with no lock file, on each of the facade's features alone.
fn build_each_feature(url: &str, outside: &Path) -> Result<()> {
    let user = &outside.join("user");
    fs::create_dir_all(user.join("src"))?;
    let program = r#"fn main() {
        let list = tensorport::Device::list();
        println!("{} devices, {} plugins with none", list.devices.len(), list.unavailable.len());
    }"#;
    fs::write(user.join("src/main.rs"), program)?;
    for feature in facade_features()? {
        if NEED_A_TOOLKIT.contains(&&*feature) {
            eprintln!("skipped: `{feature}` needs its vendor's toolkit");
            continue;
        }
        let facade = format!("git = {url:?}, default-features = false, features = [{feature:?}]");
        let package = "[package]\nname = 'user'\nedition = '2024'";
        let manifest = format!("{package}\n[dependencies]\ntensorport = {{ {facade} }}\n");
        fs::write(user.join("Cargo.toml"), manifest)?;
        shell::run(quick_cargo("run", outside).current_dir(user))
            .with_context(|| format!("with `{feature}`"))?;
        fs::remove_file(user.join("Cargo.lock"))?;
    }
    Ok(())
}

fn facade_features() -> Result<Vec<String>> {
    let packages = shell::packages()?;
    let facade = packages
        .iter()
        .find(|package| package["name"] == "tensorport");
    let features = facade.and_then(|facade| facade["features"].as_object());
    Ok(features
        .context("the facade has no features")?
        .keys()
        .cloned()
        .collect())
}
