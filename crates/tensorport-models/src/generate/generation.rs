//! One answer, a token at a time.

use super::processors::Context;
use super::sampler::Sampler;
use super::stop::StopStrings;
use super::{Conversation, GenerateOptions};
use crate::{Error, Result, TextStream};
use tensorport_runtime::Tensor;

/// The model's next tokens, each computed when it is asked for. Drop it to stop.
///
/// It ends at the model's end token, which it does not give, at a stop string, at the most tokens
/// that the options allow, or after an error. Iterate over `&mut generation` to ask for the
/// [`finish_reason`](Self::finish_reason) afterwards.
#[must_use = "tokens are computed only as they are asked for"]
#[derive(derive_more::Debug)]
#[debug("Generation(at most {} more tokens)", max_len.saturating_sub(conversation.tokens.len()))]
pub struct Generation<'a> {
    conversation: &'a mut Conversation,
    sampler: Sampler,
    text: TextStream,
    stop: StopStrings,
    prompt_len: usize,
    cached_len: usize,
    /// The conversation's length at which the generation ends.
    max_len: usize,
    state: State,
}

enum State {
    Running,
    /// The next token was chosen early, to learn whether held-back text is the answer's last.
    LookedAhead(Result<Choice>),
    /// With no reason, after an error.
    Ended(Option<FinishReason>),
}

struct Choice {
    token: u32,
    logits: Tensor,
}

/// One generated token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// Its id.
    pub token: u32,
    /// The text that it settles. Part of a character, or of a possible stop string, waits for a
    /// later piece.
    pub text: String,
    /// The f32 logits from which it was chosen, before any penalty.
    pub logits: Tensor,
}

/// Why an answer ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FinishReason {
    /// The model gave one of its end tokens.
    EndToken,
    /// The model gave this stop string, which is not part of the answer's text.
    StopString(String),
    /// The answer has as many tokens as the options or the model's settings allow.
    MaxTokens,
    /// The context has no room for another token. The last item was [`Error::ContextFull`].
    ContextFull,
}

/// How much of a prompt the model has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrefillProgress {
    /// The tokens that are in the cache, with those that were there already.
    pub done: usize,
    /// The prompt's tokens.
    pub total: usize,
}

impl<'a> Generation<'a> {
    pub(super) fn new(
        conversation: &'a mut Conversation,
        prompt: Vec<u32>,
        options: &GenerateOptions,
    ) -> Result<Self> {
        let (settings, max_len) = conversation.start(prompt, options)?;
        let (tokenizer, prompt) = (conversation.model.tokenizer(), conversation.tokens());
        let chooser = conversation.model.chooser(settings.drawing());
        let is_empty = max_len == prompt.len();
        Ok(Self {
            sampler: Sampler::with(settings.processors, chooser, options.seed),
            text: TextStream::after(tokenizer, prompt),
            stop: StopStrings::new(settings.stop_strings, tokenizer),
            prompt_len: prompt.len(),
            cached_len: conversation.cached(),
            max_len,
            state: match is_empty {
                true => State::Ended(Some(FinishReason::MaxTokens)),
                false => State::Running,
            },
            conversation,
        })
    }

    /// How many tokens the prompt has, with all that came before it in the conversation.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_len
    }

    /// How many of the prompt's tokens were in the cache already, and so are not computed again.
    pub fn cached_tokens(&self) -> usize {
        self.cached_len
    }

    /// Why the answer ended. It is `None` until it has, and after a failure.
    pub fn finish_reason(&self) -> Option<&FinishReason> {
        match &self.state {
            State::Ended(reason) => reason.as_ref(),
            _ => None,
        }
    }

    /// Reads the prompt one chunk at a time, so that a long one can be watched and cancelled.
    ///
    /// This is optional, since the first token reads whatever is left. What has been read stays in
    /// the conversation's cache if the generation is dropped.
    pub fn prefill(&mut self) -> impl Iterator<Item = Result<PrefillProgress>> {
        std::iter::from_fn(|| {
            let total = self.prompt_len;
            if !matches!(self.state, State::Running) || self.conversation.cached() >= total {
                return None;
            }
            let done = self.conversation.prefill_chunk_and_wait();
            let done = done.inspect_err(|error| self.conversation.recover_from(error));
            let done = done.map_err(|error| self.fail(error));
            Some(done.map(|done| PrefillProgress { done, total }))
        })
    }

    fn choose(&mut self) -> Result<Choice> {
        self.try_choose()
            .inspect_err(|error| self.conversation.recover_from(error))
    }

    fn try_choose(&mut self) -> Result<Choice> {
        let logits = self.conversation.next_logits()?;
        let tokens = self.conversation.tokens();
        let context = Context {
            tokens,
            prompt_len: self.prompt_len,
            is_last: tokens.len() + 1 == self.max_len,
            end_tokens: self.conversation.model.end_tokens(),
        };
        Ok(Choice {
            token: self.sampler.choose(&logits, context)?,
            logits,
        })
    }

    /// The reason to end at this token, if it is one that is not given as a piece.
    fn ending_at(&self, token: u32) -> Option<FinishReason> {
        match self.conversation.model.end_tokens().contains(&token) {
            true => Some(FinishReason::EndToken),
            false => self.stop.spelled_by(token).map(FinishReason::StopString),
        }
    }

    /// The text of a piece whose token has just joined the conversation. It leaves the state that
    /// the next piece starts from.
    fn settle(&mut self, token: u32) -> String {
        let (mut text, mut stop) = self.stop.push(&self.text.push(token));
        if stop.is_none() && self.is_last_piece() {
            let rest;
            (rest, stop) = self.stop.push(&self.text.finish());
            text.extend([rest, self.stop.release()]);
        }
        if let Some(string) = stop {
            self.state = State::Ended(Some(FinishReason::StopString(string)));
        }
        text
    }

    /// Whether no piece will follow. It takes a token to find out, so that is done only if text is
    /// held back, which would be lost otherwise.
    fn is_last_piece(&mut self) -> bool {
        if self.conversation.tokens().len() == self.max_len {
            self.state = State::Ended(Some(FinishReason::MaxTokens));
            return true;
        }
        if !self.stop.is_holding() && self.text.clone().finish().is_empty() {
            return false;
        }
        let next = self.choose();
        let goes_on = next
            .as_ref()
            .is_ok_and(|it| self.ending_at(it.token).is_none());
        self.state = State::LookedAhead(next);
        !goes_on
    }

    fn fail(&mut self, error: Error) -> Error {
        let is_full = matches!(error, Error::ContextFull { .. });
        self.state = State::Ended(is_full.then_some(FinishReason::ContextFull));
        error
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        let choice = match std::mem::replace(&mut self.state, State::Running) {
            State::Running => self.choose(),
            State::LookedAhead(choice) => choice,
            ended @ State::Ended(_) => {
                self.state = ended;
                return None;
            }
        };
        let Choice { token, logits } = match choice {
            Ok(choice) => choice,
            Err(error) => return Some(Err(self.fail(error))),
        };
        self.conversation.tokens.push(token);
        if let Some(reason) = self.ending_at(token) {
            self.state = State::Ended(Some(reason));
            return None;
        }
        Some(Ok(Piece {
            token,
            text: self.settle(token),
            logits,
        }))
    }
}

impl std::iter::FusedIterator for Generation<'_> {}
