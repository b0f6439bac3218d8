//! Running the binary.

use serde_json::Value;
use std::process::{Command, Output};
use std::sync::Once;

pub const TEXTS: [&str; 2] = [
    "A cat sleeps on the warm windowsill.",
    "The kitten is napping in the sun.",
];

/// The binary, with `words` split at spaces, on the CPU unless they name a device.
pub fn tensorport(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorport"));
    command
        .args(words.split_whitespace())
        .env("TENSORPORT_DEVICE", "cpu");
    command
}

/// `embed`, once its model is in the cache, so that no two tests download it.
pub fn embed(words: &str) -> Command {
    static DOWNLOAD: Once = Once::new();
    DOWNLOAD.call_once(|| drop(succeeds(&mut tensorport("embed text"))));
    tensorport(&format!("embed {words}"))
}

/// The exit code, stdout and stderr.
pub fn run(command: &mut Command) -> (Option<i32>, String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    (
        status.code(),
        String::from_utf8(stdout).unwrap(),
        String::from_utf8(stderr).unwrap(),
    )
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> (String, String) {
    let (code, stdout, stderr) = run(command);
    assert_eq!(code, Some(0), "{stderr}");
    (stdout, stderr)
}

#[track_caller]
pub fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&succeeds(command.arg("--json")).0).unwrap()
}

#[track_caller]
pub fn assert_fails(command: &mut Command, cause: &str) {
    let (code, stdout, stderr) = run(command);
    assert_eq!(
        (code, stdout.as_str()),
        (Some(1), ""),
        "{command:?}: {stderr}"
    );
    let errors: Vec<_> = stderr
        .lines()
        .filter(|line| line.starts_with("error: "))
        .collect();
    assert!(
        matches!(errors[..], [error] if error.contains(cause)),
        "{command:?}: {stderr}"
    );
}

pub fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].clone())
        .collect()
}
