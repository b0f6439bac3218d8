//! The ways to ask a conversation for an answer.

use super::{Conversation, GenerateOptions, Generation};
use crate::{ChatOptions, Message, Result};

impl Conversation {
    /// Adds `prompt`, and lets the model go on from there.
    ///
    /// The prompt is the model's own text, in which a special token's spelling is that token. Give
    /// what others wrote to [`chat`](Self::chat), where it stays text.
    pub fn generate(&mut self, prompt: &str, options: &GenerateOptions) -> Result<Generation<'_>> {
        let (tokenizer, limit) = (self.model.tokenizer(), self.context_limit());
        let added = match self.tokens.is_empty() {
            true => tokenizer.encode_prompt(prompt, &[], true, limit)?,
            false => tokenizer.encode_continuation(prompt, limit)?,
        };
        let tokens = [&self.tokens[..], &added].concat();
        Generation::new(self, tokens, options)
    }

    /// Lets the model answer a whole dialogue, which goes through its chat template and replaces
    /// the text so far. Whatever the two begin with in common is not computed again.
    pub fn chat(
        &mut self,
        messages: &[Message],
        options: &GenerateOptions,
    ) -> Result<Generation<'_>> {
        self.chat_with(messages, &ChatOptions::new(), options)
    }

    /// As [`chat`](Self::chat), with tools, the start of the answer, or more for the template.
    pub fn chat_with(
        &mut self,
        messages: &[Message],
        chat: &ChatOptions,
        options: &GenerateOptions,
    ) -> Result<Generation<'_>> {
        let template = self.model.require_template()?;
        let tokens =
            template.encode(self.model.tokenizer(), messages, chat, self.context_limit())?;
        Generation::new(self, tokens, options)
    }
}
