//! Logits processors: penalties, biases and bans that follow from the tokens so far.

use super::candidates::Candidate;
use std::collections::{BTreeMap, BTreeSet};

/// They apply in transformers' order, which is that of the fields. The default changes nothing.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Processors {
    /// What is added to a sequence's last token, once the others have come.
    pub(super) sequence_bias: BTreeMap<Vec<u32>, f32>,
    pub(super) repetition_penalty: Option<f32>,
    /// How many of the last tokens the repetition penalty looks at, if not all.
    pub(super) repetition_window: Option<usize>,
    pub(super) presence_penalty: f32,
    pub(super) frequency_penalty: f32,
    pub(super) no_repeat_ngram_size: usize,
    pub(super) bad_words: Vec<Vec<u32>>,
    pub(super) min_length: usize,
    pub(super) min_new_tokens: usize,
    /// The only tokens that may follow a text of one token.
    pub(super) forced_first: Vec<u32>,
    /// The only tokens that may take the last place that the length allows.
    pub(super) forced_last: Vec<u32>,
    pub(super) suppressed: Vec<u32>,
    pub(super) suppressed_first: Vec<u32>,
}

/// Where in a generation the next token is.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    /// The prompt, then the answer so far.
    pub(super) tokens: &'a [u32],
    pub(super) prompt_len: usize,
    pub(super) is_last: bool,
    pub(super) end_tokens: &'a [u32],
}

impl Processors {
    pub(super) fn change_nothing(&self) -> bool {
        let repetition_penalty = self.repetition_penalty.filter(|&it| it == 1.0);
        *self
            == Self {
                repetition_penalty,
                repetition_window: self.repetition_window,
                ..Self::default()
            }
    }

    /// Whether a token may come out with a larger logit than it had.
    pub(super) fn may_raise(&self) -> bool {
        self.sequence_bias.values().any(|&bias| bias > 0.0)
            || self.repetition_penalty.is_some_and(|it| it < 1.0)
            || self.presence_penalty.min(self.frequency_penalty) < 0.0
            || !(self.forced_first.is_empty() && self.forced_last.is_empty())
    }

    /// `logits` are those of any tokens, in the order of their ids.
    pub(super) fn apply(&self, logits: &mut [Candidate], context: Context<'_>) {
        let Context {
            tokens,
            prompt_len,
            is_last,
            end_tokens,
        } = context;
        let answer = &tokens[prompt_len..];
        for (sequence, bias) in &self.sequence_bias {
            update(logits, completion(sequence, tokens), |logit| logit + bias);
        }
        if let Some(penalty) = self.repetition_penalty {
            let shrink = |logit: f32| {
                if logit < 0.0 {
                    logit * penalty
                } else {
                    logit / penalty
                }
            };
            let window = self.repetition_window.unwrap_or(usize::MAX);
            let recent = tokens.iter().rev().take(window);
            update(logits, BTreeSet::from_iter(recent), shrink);
        }
        if self.presence_penalty != 0.0 || self.frequency_penalty != 0.0 {
            update(logits, BTreeSet::from_iter(answer), |logit| {
                logit - self.presence_penalty
            });
            update(logits, answer, |logit| logit - self.frequency_penalty);
        }

        if self.no_repeat_ngram_size > 0 {
            let ngrams = tokens.windows(self.no_repeat_ngram_size);
            ban(logits, ngrams.filter_map(|ngram| completion(ngram, tokens)));
        }
        ban(
            logits,
            self.bad_words
                .iter()
                .filter_map(|word| completion(word, tokens)),
        );
        if tokens.len() < self.min_length || answer.len() < self.min_new_tokens {
            ban(logits, end_tokens);
        }
        if tokens.len() == 1 {
            force(logits, &self.forced_first);
        }
        if is_last {
            force(logits, &self.forced_last);
        }
        ban(logits, &self.suppressed);
        // A forced first token does not count as the answer's beginning.
        if answer.len() == usize::from(prompt_len == 1 && !self.forced_first.is_empty()) {
            ban(logits, &self.suppressed_first);
        }
    }
}

/// The last token of `sequence`, if `tokens` end with the rest of it.
fn completion<'a>(sequence: &'a [u32], tokens: &[u32]) -> Option<&'a u32> {
    sequence
        .split_last()
        .filter(|(_, start)| tokens.ends_with(start))
        .map(|(last, _)| last)
}

fn update<'a>(
    logits: &mut [Candidate],
    tokens: impl IntoIterator<Item = &'a u32>,
    change: impl Fn(f32) -> f32,
) {
    for &token in tokens {
        if let Ok(index) = logits.binary_search_by_key(&token, |it| it.token) {
            logits[index].logit = change(logits[index].logit).min(f32::MAX);
        }
    }
}

fn ban<'a>(logits: &mut [Candidate], tokens: impl IntoIterator<Item = &'a u32>) {
    update(logits, tokens, |_| f32::NEG_INFINITY);
}

fn force(logits: &mut [Candidate], tokens: &[u32]) {
    if !tokens.is_empty() {
        logits
            .iter_mut()
            .for_each(|it| it.logit = f32::NEG_INFINITY);
        update(logits, tokens, |_| 0.0);
    }
}
