//! The lines of a file or of standard input, in bounded memory.

use anyhow::{Context, Result, bail, ensure};
use std::io::BufRead;

/// How much of a line is kept.
pub const LONGEST_LINE: usize = 4 << 20;

pub struct Line {
    /// Without its ending.
    pub text: String,
    /// Whether the line goes on after `text`.
    pub is_clipped: bool,
}

/// Lines that end at LF, CRLF or a lone CR, as in Python's text files.
pub struct Lines<R> {
    reader: R,
    /// The number of the last line that was read.
    pub count: u64,
    /// Whether the last line ended at a CR, to which an LF that comes next belongs.
    is_after_cr: bool,
    /// Whether all that has arrived was read, so that a pipe may keep the next line waiting.
    pub is_drained: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            count: 0,
            is_after_cr: false,
            is_drained: false,
        }
    }

    pub fn read(&mut self) -> Result<Option<Line>> {
        let line = self
            .read_line()
            .with_context(|| format!("line {}", self.count + 1))?;
        self.count += u64::from(line.is_some());
        Ok(line)
    }

    fn read_line(&mut self) -> Result<Option<Line>> {
        if self.is_after_cr && self.reader.fill_buf()?.starts_with(b"\n") {
            self.reader.consume(1);
        }
        let mut line = Line {
            text: String::new(),
            is_clipped: false,
        };
        // The bytes of a character that the reader's buffer cuts wait here for the rest.
        let mut pending = Vec::new();
        loop {
            let buffer = self.reader.fill_buf()?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (piece, ending) = buffer.split_at(end.unwrap_or(buffer.len()));
            let is_last = buffer.is_empty() || end.is_some();
            pending.extend(piece);
            line.take_from(&mut pending, is_last)?;

            self.is_after_cr = ending.starts_with(b"\r");
            self.is_drained = matches!(ending, [_] | b"\r\n");
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.reader.consume(used);
            if is_last {
                return Ok((end.is_some() || !line.text.is_empty()).then_some(line));
            }
        }
    }
}

impl Line {
    /// Moves the whole characters of `bytes` to the line. No more bytes follow the last ones.
    fn take_from(&mut self, bytes: &mut Vec<u8>, is_last: bool) -> Result<()> {
        let text = match str::from_utf8(bytes) {
            Ok(text) => text,
            Err(cut) if cut.error_len().is_none() && !is_last => {
                str::from_utf8(&bytes[..cut.valid_up_to()])?
            }
            Err(_) => bail!("it is not valid UTF-8; save the file as UTF-8"),
        };
        ensure!(
            !text.contains('\0'),
            "it holds a NUL character; save the file as UTF-8 text"
        );
        if !self.is_clipped {
            let kept = text.floor_char_boundary(LONGEST_LINE - self.text.len());
            self.text.push_str(&text[..kept]);
            self.is_clipped = kept < text.len();
        }
        bytes.drain(..text.len());
        Ok(())
    }
}
