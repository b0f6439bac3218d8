//! Results go to stdout, and all else to stderr. Neither panics when its reader has gone.

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;

/// Whoever read the results has stopped, as `head` does. The command ends quietly.
#[derive(Debug, derive_more::Display)]
#[display("the output was closed")]
pub struct PipeClosed;

impl std::error::Error for PipeClosed {}

/// Writes part of a result at once.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.to_string().as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(PipeClosed.into()),
        written => written.context("cannot write the result"),
    }
}

/// Writes a model's text. A terminal would obey its control characters, so there they are escaped.
pub fn print_untrusted(text: &str) -> Result<()> {
    match io::stdout().is_terminal() {
        true => print(escape_controls(text)),
        false => print(text),
    }
}

fn escape_controls(text: &str) -> String {
    let escape = |character: char| match character {
        '\n' | '\t' => character.into(),
        '\r' => String::new(),
        _ if character.is_control() => character.escape_default().to_string(),
        _ => character.into(),
    };
    text.chars().map(escape).collect()
}

pub fn print_line(text: impl Display) -> Result<()> {
    print(format_args!("{text}\n"))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_line(serde_json::to_string(value)?)
}

pub fn cannot_write(output: &Path) -> String {
    format!("cannot write {}", output.display())
}

/// Tells the user something that is not the result. It may quote a file, such as a node's name.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_controls(&text.to_string()));
}

/// Shows the libraries' warnings, such as that an op fell back to the host.
pub fn show_warnings() {
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

struct Warnings;

impl log::Log for Warnings {
    /// Graphics libraries warn of every driver that they miss, which `devices` reports better.
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("tensorport")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            note(format_args!("warning: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

/// A bar on stderr, if that is a terminal, with `counts` after it. It vanishes when dropped.
pub fn progress_bar(counts: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}, {{eta}} left"));
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_line_breaks_and_tabs_reach_a_terminal_raw() {
        assert_eq!(
            super::escape_controls("é\t\x1b]0;x\x07\u{9b}2J\x08\r\n"),
            "é\t\\u{1b}]0;x\\u{7}\\u{9b}2J\\u{8}\n"
        );
    }
}
