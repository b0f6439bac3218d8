//! A model's first module, which tokenizes texts and gives their first embeddings.

use super::embedding_bag::EmbeddingBag;
use super::onnx::OnnxEncoder;
use crate::{Bert, Error, ModelFiles, Result, Tokenizer};

pub(super) struct Input {
    pub(super) tokenizer: Tokenizer,
    pub(super) limits: Limits,
    pub(super) encoder: Encoder,
    pub(super) width: usize,
}

/// Where texts are cut, in tokens.
#[derive(Default)]
pub(super) struct Limits {
    pub(super) text: Option<usize>,
    pub(super) query: Option<usize>,
    pub(super) document: Option<usize>,
}

pub(super) enum Encoder {
    /// A state for each token. `shown_layers` counts the hidden states that later modules may
    /// read, if the config asks for them.
    Transformer {
        network: Network,
        positions: usize,
        shown_layers: Option<usize>,
    },
    /// One vector for each text.
    Static(EmbeddingBag),
}

pub(super) enum Network {
    Bert(Box<Bert>),
    Onnx(Box<OnnxEncoder>),
}

impl Input {
    pub(super) fn max_tokens(&self, task: Option<&str>) -> Option<usize> {
        match task {
            Some("query") => self.limits.query.or(self.limits.text),
            Some("document") => self.limits.document.or(self.limits.text),
            _ => self.limits.text,
        }
    }

    /// A text's ids, and whether it was cut.
    pub(super) fn tokenize(&self, text: &str, task: Option<&str>) -> Result<(Vec<u32>, bool)> {
        self.tokenizer
            .encode_truncated(text, self.max_tokens(task).unwrap_or(usize::MAX))
    }

    /// How many of a text's first tokens are the prompt's, for a Pooling that leaves them out.
    /// An opening special token counts, and a closing one does not.
    pub(super) fn prompt_length(&self, prompt: &str) -> Result<usize> {
        if prompt.is_empty() {
            return Ok(0);
        }
        let (ids, _) = self.tokenize(prompt, None)?;
        let mut added = self.tokenizer.added_tokens();
        let is_closed = added.any(|(id, token)| token.special && ids.last() == Some(&id));
        Ok(ids.len() - usize::from(is_closed))
    }
}

/// Refuses a table of the file `name` that lacks rows for some of the tokenizer's ids.
pub(super) fn expect_rows(
    rows: usize,
    tokenizer: &Tokenizer,
    files: &ModelFiles<'_>,
    name: &str,
) -> Result<()> {
    let tokens = tokenizer.vocabulary_size();
    if tokens <= rows {
        return Ok(());
    }
    let reason = format!("the tokenizer has {tokens} tokens, more than the table's {rows} rows");
    Err(Error::file(files.require(name)?.path, reason))
}
