//! Generating text, one token at a time.

use super::sampling::Sampler;
use super::{GenerateOptions, LanguageModel};
use crate::tokenizer::TextStream;
use crate::{ChatOptions, Error, KvCache, Message, Result};
use std::fmt;
use tensorport_runtime::Tensor;

/// Caches grow by a multiple of this, so that conversations of like length share their plans.
const CAPACITY_STEP: usize = 256;

/// A growing text with a cache of its own. A clone goes its own way from there.
///
/// [`LanguageModel::conversation`] starts one.
#[derive(Clone, Debug)]
pub struct Conversation {
    model: LanguageModel,
    tokens: Vec<u32>,
    /// It holds the first of `tokens`, and the next step catches up with the rest.
    cache: Option<KvCache>,
    limit: usize,
}

impl Conversation {
    pub(super) fn new(model: LanguageModel) -> Self {
        Self { limit: model.llama().config().context(), model, tokens: Vec::new(), cache: None }
    }

    /// Holds the conversation, and so its cache, to fewer tokens than the model allows.
    pub fn with_context_limit(self, tokens: usize) -> Self {
        Self { limit: tokens.min(self.model.llama().config().context()), ..self }
    }

    /// Every token so far, of prompts and of the model.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Adds `prompt` as plain text, and lets the model go on from there.
    pub fn generate(&mut self, prompt: &str, options: &GenerateOptions) -> Result<Generation<'_>> {
        let added = self.model.0.tokenizer.encode(prompt, self.tokens.is_empty())?;
        self.start([&self.tokens[..], &added].concat(), options)
    }

    /// Lets the model answer a whole dialogue, which goes through its chat template and replaces
    /// the text so far. Whatever the two begin with in common is not computed again.
    pub fn chat(
        &mut self,
        messages: &[Message],
        options: &GenerateOptions,
    ) -> Result<Generation<'_>> {
        let template = self.model.0.template.as_ref();
        let template = template.ok_or_else(|| Error::input("the model has no chat template"))?;
        let tokenizer = &self.model.0.tokenizer;
        self.start(template.encode(tokenizer, messages, &ChatOptions::new(), self.limit)?, options)
    }

    fn start(&mut self, tokens: Vec<u32>, options: &GenerateOptions) -> Result<Generation<'_>> {
        let sampler = Sampler::new(options)?;
        let Some((_, earlier)) = tokens.split_last() else {
            return Err(Error::input("the prompt is empty"));
        };
        if tokens.len() > self.limit {
            return Err(Error::ContextFull { needed: tokens.len(), limit: self.limit });
        }
        let text = TextStream::after(&self.model.0.tokenizer, &tokens);
        self.reserve(tokens.len().saturating_add(options.max_tokens))?;
        if let Some(cache) = &mut self.cache {
            cache.truncate(
                earlier.iter().zip(&self.tokens).take_while(|(new, old)| new == old).count(),
            );
        }
        self.tokens = tokens;
        Ok(Generation { conversation: self, sampler, text, left: options.max_tokens })
    }

    /// Makes room for a whole generation at once, so that one plan serves all its steps.
    fn reserve(&mut self, tokens: usize) -> Result<()> {
        let capacity = tokens.min(self.limit).next_multiple_of(CAPACITY_STEP).min(self.limit);
        let new = || self.model.llama().cache(capacity);
        self.cache = Some(match &self.cache {
            Some(old) if old.capacity() >= capacity => return Ok(()),
            Some(old) => new()?.filled_from(old)?,
            None => new()?,
        });
        Ok(())
    }

    fn next_logits(&mut self) -> Result<Tensor> {
        match &mut self.cache {
            Some(cache) if self.tokens.len() < self.limit => {
                let unseen = &self.tokens[cache.len()..];
                self.model.llama().forward(cache, unseen)
            }
            _ => Err(Error::ContextFull { needed: self.tokens.len() + 1, limit: self.limit }),
        }
    }
}

/// The model's next tokens, each computed when it is asked for. Drop it to stop.
///
/// It ends at the model's end token, which it does not give, at the most tokens that the options
/// allow, or after an error.
#[must_use = "tokens are computed only as they are asked for"]
pub struct Generation<'a> {
    conversation: &'a mut Conversation,
    sampler: Sampler,
    text: TextStream,
    left: usize,
}

/// One generated token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// Its id.
    pub token: u32,
    /// The whole characters that it completes. A character can take several tokens.
    pub text: String,
    /// The f32 logits from which it was chosen.
    pub logits: Tensor,
}

impl Generation<'_> {
    fn step(&mut self) -> Result<Option<Piece>> {
        let logits = self.conversation.next_logits()?;
        let token = self.sampler.choose(&logits)?;
        self.conversation.tokens.push(token);
        let model = &self.conversation.model.0;
        if model.end_tokens.contains(&token) {
            return Ok(None);
        }
        let mut text = self.text.push(token);
        if self.left == 0 {
            text += &self.text.finish();
        }
        Ok(Some(Piece { token, text, logits }))
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let piece = self.step();
        match piece {
            Ok(Some(_)) => {}
            Ok(None) | Err(Error::ContextFull { .. }) => self.left = 0,
            // A device reports its failure late, so none of the cache can be trusted.
            Err(_) => (self.left, self.conversation.cache) = (0, None),
        }
        piece.transpose()
    }
}

impl std::iter::FusedIterator for Generation<'_> {}

impl fmt::Debug for Generation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Generation(at most {} more tokens)", self.left)
    }
}
