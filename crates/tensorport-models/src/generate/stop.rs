//! Stop strings, found in text that comes in pieces.

use crate::Tokenizer;

/// Passes text on up to the first stop string, and holds back whatever may be the start of one.
pub(super) struct StopStrings {
    strings: Vec<String>,
    /// The special tokens that spell a stop string. They have no text in which to find it.
    tokens: Vec<(u32, String)>,
    held: String,
}

impl StopStrings {
    pub(super) fn new(strings: Vec<String>, tokenizer: &Tokenizer) -> Self {
        let spelled = tokenizer
            .added_tokens()
            .filter(|(_, it)| strings.contains(&it.content));
        let tokens = spelled
            .map(|(id, token)| (id, token.content.clone()))
            .collect();
        Self {
            strings,
            tokens,
            held: String::new(),
        }
    }

    pub(super) fn spelled_by(&self, token: u32) -> Option<String> {
        self.tokens
            .iter()
            .find(|(id, _)| *id == token)
            .map(|(_, string)| string.clone())
    }

    /// The text that can be shown, and the stop string that follows it, if one does.
    pub(super) fn push(&mut self, text: &str) -> (String, Option<String>) {
        self.held += text;
        let found = self
            .strings
            .iter()
            .filter_map(|it| Some((self.held.find(it)?, it)));
        // The one that ends first would have been found first, had the text come in smaller pieces.
        if let Some((start, string)) = found.min_by_key(|(start, it)| (start + it.len(), *start)) {
            let string = string.clone();
            self.held.truncate(start);
            return (self.release(), Some(string));
        }
        let may_start = |&index: &usize| {
            self.strings
                .iter()
                .any(|string| string.starts_with(&self.held[index..]))
        };
        let safe = self
            .held
            .char_indices()
            .map(|(index, _)| index)
            .find(may_start);
        (
            self.held.drain(..safe.unwrap_or(self.held.len())).collect(),
            None,
        )
    }

    pub(super) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// What is held back, once no more text can follow.
    pub(super) fn release(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
