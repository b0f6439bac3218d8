//! Text from tokens as they come.

use super::Tokenizer;

/// Turns tokens into text as they come, and holds back the bytes of an unfinished character.
#[derive(Clone, Debug)]
pub struct TextStream {
    tokenizer: Tokenizer,
    tokens: Vec<u32>,
    shown: usize,
}

impl TextStream {
    /// The text that follows `prompt`. Some tokenizers drop a space that nothing comes before.
    pub fn after(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        let shown = tokenizer.decode(prompt).len();
        Self { tokenizer: tokenizer.clone(), tokens: prompt.into(), shown }
    }

    /// The text that `token` completes.
    pub fn push(&mut self, token: u32) -> String {
        self.tokens.push(token);
        let text = self.tokenizer.decode(&self.tokens);
        self.show(text.trim_end_matches(char::REPLACEMENT_CHARACTER))
    }

    /// The text that is still held back, once the last token has been pushed.
    pub fn finish(&mut self) -> String {
        self.show(&self.tokenizer.decode(&self.tokens))
    }

    fn show(&mut self, text: &str) -> String {
        let new = text.get(self.shown..).unwrap_or_default();
        self.shown += new.len();
        new.into()
    }
}
