//! A text that is read whole.

use anyhow::{Context, Result, ensure};
use std::io::{self, Read};
use tensorport_models::text_reader;

/// Far more than any model's context holds.
const LONGEST_TEXT: u64 = 256 << 20;

/// The text, without the line ending that `echo` and editors add. Errors call it `name`.
pub fn read_text(source: impl Read, name: &str) -> Result<String> {
    let mut input = text_reader(source).take(LONGEST_TEXT);
    let text = io::read_to_string(&mut input);
    ensure!(
        input.limit() > 0,
        "{name} is longer than the limit of 256 MiB"
    );
    let text = text
        .with_context(|| format!("cannot read {name}"))?
        .replace("\r\n", "\n");
    ensure!(
        !text.contains('\0'),
        "{name} is not UTF-8 text: it holds NUL characters"
    );
    Ok(text.strip_suffix('\n').unwrap_or(&text).into())
}
