//! Between texts and token ids.

use crate::{Error, ModelFiles, Result};
use tokenizers::{PostProcessor, TruncationParams};

pub(crate) struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    /// Reads `tokenizer.json`. Texts are cut at `most_tokens`, whatever the file says.
    pub(crate) fn load(files: &ModelFiles<'_>, most_tokens: Option<usize>) -> Result<Self> {
        let file = files.require("tokenizer.json")?;
        let invalid = |error| Error::file(&file.path, format!("it is no valid tokenizer: {error}"));
        let mut tokenizer = tokenizers::Tokenizer::from_bytes(file.text()?).map_err(invalid)?;
        let added = tokenizer.get_post_processor().map_or(0, |it| it.added_tokens(false));
        if most_tokens.is_some_and(|most| most <= added) {
            return Err(Error::file(&file.path, "its special tokens leave no room for a text"));
        }
        let truncation =
            most_tokens.map(|max_length| TruncationParams { max_length, ..Default::default() });
        tokenizer.with_padding(None).with_truncation(truncation).map_err(invalid)?;
        Ok(Self(tokenizer))
    }

    /// With `framed`, the ids include the special tokens that begin and end a text.
    pub(crate) fn encode(&self, text: &str, framed: bool) -> Result<Vec<u32>> {
        Ok(self.0.encode_fast(text, framed).map_err(failed)?.get_ids().into())
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.decode(tokens, true).map_err(failed)
    }
}

fn failed(error: tokenizers::Error) -> Error {
    Error::input(format!("the tokenizer failed: {error}"))
}

/// Turns tokens into text as they come, and holds back the bytes of an unfinished character.
#[derive(Default)]
pub(crate) struct TextStream {
    tokens: Vec<u32>,
    shown: String,
    shown_tokens: usize,
}

impl TextStream {
    /// The text that follows `previous`. Some tokenizers drop a space that nothing comes before.
    pub(crate) fn after(tokenizer: &Tokenizer, previous: Option<u32>) -> Result<Self> {
        let tokens = Vec::from_iter(previous);
        let is_whole = !tokenizer.decode(&tokens)?.contains(char::REPLACEMENT_CHARACTER);
        Ok(if is_whole { Self { tokens, ..Self::default() } } else { Self::default() })
    }

    /// The text that `token` completes.
    pub(crate) fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<String> {
        let Self { tokens, shown, shown_tokens } = self;
        let text = tokenizers::step_decode_stream(
            &tokenizer.0,
            vec![token],
            true,
            tokens,
            shown,
            shown_tokens,
        );
        Ok(text.map_err(failed)?.unwrap_or_default())
    }

    /// The whole characters that are still held back.
    pub(crate) fn rest(&self, tokenizer: &Tokenizer) -> Result<String> {
        let text = tokenizer.decode(&self.tokens)?;
        let rest = text.strip_prefix(&self.shown).unwrap_or_default();
        Ok(rest.trim_end_matches(char::REPLACEMENT_CHARACTER).into())
    }
}
