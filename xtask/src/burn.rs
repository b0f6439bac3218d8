//! `cargo xtask burn CHECKOUT [DEVICE]`: runs Burn's own backend tests, from a checkout of Burn,
//! with Burn 0.22 as the client and `tensorport-burn-server` as its default device.

use crate::shell::{self, cargo};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const CRATE: &str = "crates/tensorport-burn-remote";

/// Burn's own manifest names its workspace's crates, where this names the released ones.
const MANIFEST: &str = r#"
[package]
name = "suite"
edition = "2024"
autolib = false
autotests = false

[workspace]

[features]
default = ["remote", "std"]
remote = []
std = []

[dev-dependencies]
burn-backend = { version = "0.22", default-features = false }
burn-backend-tests = { path = "src" }
burn-tensor = { version = "0.22", default-features = false, features = ["autodiff"] }
ctor = "0.10"
num-traits = { version = "0.2", default-features = false }
rand = { version = "0.10", default-features = false }
serial_test = { version = "3", default-features = false }
# These two give Burn's crates the features that the server's build has, so that both share them.
burn = { version = "0.22", default-features = false, features = ["optim", "remote-websocket", "std"] }
tensorport-burn-remote = { path = 'CRATE', features = ["command"] }

[[test]]
name = "tensor"

[[test]]
name = "autodiff"

[lints.rust]
warnings = "allow"

[profile.dev]
debug = false
"#;

/// The suite's one macro. As the tests' own library, it would have all of Burn built as macros are.
const MACRO_MANIFEST: &str = r#"
package = { name = "burn-backend-tests", edition = "2024" }
lib = { path = "lib.rs", proc-macro = true }
dependencies = { proc-macro2 = "1", quote = "1", syn = { version = "2", features = ["full"] } }
"#;

pub fn run(args: &[String]) -> Result<()> {
    let (checkout, device) = match args {
        [checkout] => (checkout, "cpu"),
        [checkout, device] => (checkout, device.as_str()),
        _ => bail!("`burn` takes a checkout of Burn, and then a device"),
    };
    let suite = copy_suite(&Path::new(checkout).join("crates/burn-backend-tests"))?;
    let programs = build_what_compiles(&suite)?;

    let plugin = device.split([':', '-']).next().unwrap_or(device);
    let mut build = crate_cargo("build");
    build.args(["--tests", "--features", &format!("tensorport/{plugin}")]);
    let mut server = Command::new(shell::build("tensorport-burn-server", &mut build)?)
        .args(["--device", device, "--address", "127.0.0.1:0", "--no-token"])
        .env("RUST_LOG", "off")
        .stdout(Stdio::piped())
        .spawn()?;
    let greeting = server
        .stdout
        .as_mut()
        .and_then(|out| BufReader::new(out).lines().next());
    let tested = match greeting {
        Some(Ok(line)) => test(&programs, line.rsplit(' ').next().unwrap_or_default()),
        _ => Err(anyhow::anyhow!("the server did not start")),
    };
    server.kill()?;
    server.wait()?;
    tested
}

/// The crate's tests, compiled by clippy. `cargo clippy` would go through Burn's dependencies again.
pub fn lint_and_test() -> Command {
    let mut test = crate_cargo("test");
    test.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver")
        .env("CLIPPY_ARGS", "-Dwarnings");
    test
}

/// A Cargo command for the crate with its server. Its builds share nothing with the workspace's.
fn crate_cargo(command: &str) -> Command {
    let mut command = cargo(&format!(
        "{command} --manifest-path {CRATE}/Cargo.toml --features command"
    ));
    command.env("CARGO_TARGET_DIR", target());
    command
}

fn target() -> PathBuf {
    shell::target().join("burn-remote")
}

fn copy_suite(from: &Path) -> Result<PathBuf> {
    let (suite, ours) = (target().join("suite"), shell::root().join(CRATE));
    if suite.exists() {
        fs::remove_dir_all(&suite)?;
    }
    fs::create_dir_all(&suite)?;
    let folders = ["src", "tests"].map(|folder| from.join(folder));
    shell::run(Command::new("cp").arg("-R").args(folders).arg(&suite))?;
    let manifest = MANIFEST.replace("CRATE", &ours.to_string_lossy());
    fs::write(suite.join("Cargo.toml"), manifest)?;
    fs::write(suite.join("src/Cargo.toml"), MACRO_MANIFEST)?;
    fs::copy(ours.join("Cargo.lock"), suite.join("Cargo.lock"))?;
    Ok(suite)
}

/// Builds the test programs. Unless the checkout is the release's, some of its files are for another
/// API, and those are emptied and named.
fn build_what_compiles(suite: &Path) -> Result<Vec<PathBuf>> {
    let mut emptied = BTreeSet::new();
    loop {
        let mut build = cargo("build --tests --keep-going --message-format json");
        build.env("CARGO_TARGET_DIR", target());
        let output = build.current_dir(suite).stderr(Stdio::inherit()).output()?;
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        let messages: Vec<Value> = messages.collect::<Result<_, _>>()?;
        if output.status.success() {
            let tests = messages
                .iter()
                .filter(|it| it["target"]["kind"][0] == "test");
            return Ok(tests
                .filter_map(|it| Some(it["executable"].as_str()?.into()))
                .collect());
        }
        let before = emptied.len();
        for message in messages.iter().map(|it| &it["message"]) {
            if let Some(file) = message["spans"][0]["file_name"].as_str()
                && message["level"] == "error"
                && file.starts_with("tests")
                && emptied.insert(file.to_owned())
            {
                eprintln!("skipped: {file}: {}", message["message"]);
                fs::write(suite.join(file), "")?;
            }
        }
        ensure!(emptied.len() > before, "Burn's suite does not build");
    }
}

fn test(programs: &[PathBuf], url: &str) -> Result<()> {
    let run = |program| {
        let mut test = Command::new(program);
        // The tests share one device, and so its seed.
        test.args(["--quiet", "--test-threads", "1"]);
        shell::run(
            test.env("BURN_DEVICE", "remote")
                .env("BURN_REMOTE_ADDRESS", url),
        )
    };
    let results: Vec<_> = programs.iter().map(run).collect();
    results
        .into_iter()
        .collect::<Result<()>>()
        .context("some of Burn's tests failed")
}
