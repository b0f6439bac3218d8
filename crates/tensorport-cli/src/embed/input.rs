//! `--file`: its lines go through the model a chunk at a time.

use super::sink::Sink;
use crate::lines::{LONGEST_LINE, Lines};
use crate::output::progress_bar;
use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish};
use same_file::Handle;
use std::io::{BufRead, IsTerminal};
use std::path::Path;
use tensorport_models::{Embedder, text_reader};

/// A chunk ends at this many lines or bytes. More lines make for fuller batches.
const CHUNK_LINES: usize = 256;
const CHUNK_BYTES: usize = 4 << 20;

pub struct Input {
    name: String,
    handle: Handle,
    /// A pipe or a terminal has none.
    size: Option<u64>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, handle) = match path == "-" {
            true => ("standard input".into(), Handle::stdin()),
            false => (path.display().to_string(), Handle::from_path(path)),
        };
        let handle = handle.with_context(|| format!("cannot read {name}"))?;
        let metadata = handle.as_file().metadata().ok();
        ensure!(
            !metadata.as_ref().is_some_and(|it| it.is_dir()),
            "{name} is a folder"
        );
        let size = metadata.filter(|it| it.is_file()).map(|it| it.len());
        // Vectors that are appended to the file would be read as more lines, without end.
        let is_stdout = size.is_some() && Handle::stdout().is_ok_and(|it| it == handle);
        ensure!(
            !is_stdout,
            "cannot write to standard output: it is the input"
        );
        Ok(Self { name, handle, size })
    }

    pub fn is_at(&self, path: &Path) -> bool {
        Handle::from_path(path).is_ok_and(|other| other == self.handle)
    }

    pub fn embed(self, embedder: &Embedder, sink: &mut Sink<'_>) -> Result<()> {
        let bar = self.progress_bar();
        let mut lines = Lines::new(text_reader(bar.wrap_read(self.handle.as_file())));
        loop {
            let chunk = self
                .chunk(&mut lines, embedder)
                .with_context(|| self.name.clone())?;
            if chunk.is_empty() {
                return Ok(());
            }
            let embeddings = embedder.embed_with_counts(&chunk)?;
            bar.suspend(|| sink.push(embeddings))?;
            bar.set_message(format!("{} lines", lines.count));
        }
    }

    fn progress_bar(&self) -> ProgressBar {
        match self.size {
            Some(size) => {
                let bar = progress_bar("{bytes} of {total_bytes}");
                bar.set_length(size);
                bar
            }
            None if self.handle.as_file().is_terminal() => ProgressBar::hidden(),
            None => ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear),
        }
    }

    /// The next lines. Those of a pipe do not wait for others that have yet to come.
    fn chunk(&self, lines: &mut Lines<impl BufRead>, embedder: &Embedder) -> Result<Vec<String>> {
        let (mut texts, mut bytes) = (Vec::new(), 0);
        while let Some(line) = lines.read()? {
            ensure!(
                !line.is_clipped || embedder.ignores_text_after(&line.text)?,
                "line {} is longer than {}, and its vector depends on what comes after that",
                lines.count,
                HumanBytes(LONGEST_LINE as u64),
            );
            bytes += line.text.len();
            texts.push(line.text);
            let may_wait = self.size.is_none() && lines.is_drained;
            if texts.len() == CHUNK_LINES || bytes >= CHUNK_BYTES || may_wait {
                break;
            }
        }
        Ok(texts)
    }
}
