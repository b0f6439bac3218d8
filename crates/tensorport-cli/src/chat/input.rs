//! What the user says: lines that are edited in a terminal, or else those of standard input.

use crate::lines::{LONGEST_LINE, Lines};
use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use tensorport_models::text_reader;

/// How many lines can be recalled.
const HISTORY: usize = 1000;

pub enum Input {
    Terminal {
        editor: Box<DefaultEditor>,
        history: Option<PathBuf>,
    },
    Piped(Lines<Box<dyn BufRead>>),
}

impl Input {
    pub fn open(history: Option<PathBuf>) -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Piped(Lines::new(Box::new(text_reader(io::stdin())))));
        }
        // Prompts stay on the terminal when the answers go to a file.
        let config = Config::builder().behavior(Behavior::PreferTerm);
        let mut editor = DefaultEditor::with_config(config.max_history_size(HISTORY)?.build())?;
        if let Some(path) = history.as_ref().filter(|it| it.exists()) {
            let loaded = editor.load_history(path);
            loaded.with_context(|| format!("cannot read {}", path.display()))?;
        }
        let editor = Box::new(editor);
        Ok(Self::Terminal { editor, history })
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal { .. })
    }

    /// The next message or command. A line that ends in a backslash goes on in the next.
    pub fn read(&mut self) -> Result<Option<String>> {
        let mut entry = String::new();
        loop {
            let prompt = if entry.is_empty() { "> " } else { ". " };
            let line = match self.read_line(prompt) {
                Err(error) if matches!(error.downcast_ref(), Some(ReadlineError::Interrupted)) => {
                    return Ok(Some(String::new()));
                }
                line => line?,
            };
            let Some(line) = line else {
                return Ok((!entry.is_empty()).then_some(entry));
            };
            let Some(start) = line.strip_suffix('\\') else {
                entry += &line;
                self.remember(&entry);
                return Ok(Some(entry));
            };
            entry.extend([start, "\n"]);
        }
    }

    fn read_line(&mut self, prompt: &str) -> Result<Option<String>> {
        match self {
            Self::Terminal { editor, .. } => match editor.readline(prompt) {
                Err(ReadlineError::Eof) => Ok(None),
                line => Ok(Some(line?)),
            },
            Self::Piped(lines) => {
                let line = lines.read().context("standard input")?;
                ensure!(
                    !line.as_ref().is_some_and(|it| it.is_clipped),
                    "line {} of standard input is longer than {}",
                    lines.count,
                    HumanBytes(LONGEST_LINE as u64),
                );
                Ok(line.map(|it| it.text))
            }
        }
    }

    /// A file that cannot be written is no reason to lose the conversation.
    fn remember(&mut self, entry: &str) {
        if let Self::Terminal { editor, history } = self
            && editor.add_history_entry(entry).is_ok_and(|is_new| is_new)
            && let Some(path) = history
            && let Err(error) = editor.append_history(path)
        {
            log::warn!("cannot write {}: {error}", path.display());
        }
    }
}
