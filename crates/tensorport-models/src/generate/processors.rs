//! Logits processors: penalties, biases and bans that follow from the tokens so far.

use crate::layers::exactly;
use std::collections::BTreeMap;
use tensorport_runtime::{DType, Device, Result, Tensor};

/// They apply in transformers' order, which is that of the fields. The default changes nothing.
#[derive(Clone, Default)]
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
    /// What they do to the logits of a `vocabulary` of so many tokens.
    pub(super) fn edits(&self, context: Context<'_>, vocabulary: usize) -> Edits {
        let Context {
            tokens,
            prompt_len,
            is_last,
            end_tokens,
        } = context;
        let (answer, mut edits) = (&tokens[prompt_len..], Edits::default());
        for (sequence, bias) in &self.sequence_bias {
            edits.update(completion(sequence, tokens), |it| it.bias += bias);
        }
        if let Some(penalty) = self.repetition_penalty.filter(|&it| it != 1.0) {
            let window = self.repetition_window.unwrap_or(usize::MAX);
            edits.update(tokens.iter().rev().take(window), |it| it.shrink = penalty);
        }
        if self.presence_penalty != 0.0 || self.frequency_penalty != 0.0 {
            edits.update(answer, |it| it.penalty = self.presence_penalty);
            edits.update(answer, |it| it.penalty += self.frequency_penalty);
        }

        if self.no_repeat_ngram_size > 0 {
            let ngrams = tokens.windows(self.no_repeat_ngram_size);
            edits.ban(ngrams.filter_map(|ngram| completion(ngram, tokens)));
        }
        let bad_words = self.bad_words.iter();
        edits.ban(bad_words.filter_map(|word| completion(word, tokens)));
        if tokens.len() < self.min_length || answer.len() < self.min_new_tokens {
            edits.ban(end_tokens);
        }
        if tokens.len() == 1 {
            edits.force(&self.forced_first, vocabulary);
        }
        if is_last {
            edits.force(&self.forced_last, vocabulary);
        }
        edits.ban(&self.suppressed);
        // A forced first token does not count as the answer's beginning.
        if answer.len() == usize::from(prompt_len == 1 && !self.forced_first.is_empty()) {
            edits.ban(&self.suppressed_first);
        }
        edits.0.retain(|&token, _| (token as usize) < vocabulary);
        edits
    }
}

/// The last token of `sequence`, if `tokens` end with the rest of it.
fn completion<'a>(sequence: &'a [u32], tokens: &[u32]) -> Option<&'a u32> {
    sequence
        .split_last()
        .filter(|(_, start)| tokens.ends_with(start))
        .map(|(last, _)| last)
}

/// What happens to some tokens' logits. The host works it out from the tokens, and the device does it.
#[derive(Default)]
pub(super) struct Edits(BTreeMap<u32, Edit>);

/// The steps of one logit, in their order.
#[derive(Clone, Copy)]
struct Edit {
    scale: f32,
    bias: f32,
    /// It divides a positive logit, and multiplies a negative one.
    shrink: f32,
    penalty: f32,
}

impl Edit {
    const NONE: Self = Self {
        scale: 1.0,
        bias: 0.0,
        shrink: 1.0,
        penalty: 0.0,
    };
}

impl Edits {
    fn update<'a>(
        &mut self,
        tokens: impl IntoIterator<Item = &'a u32>,
        change: impl Fn(&mut Edit),
    ) {
        for &token in tokens {
            change(self.0.entry(token).or_insert(Edit::NONE));
        }
    }

    fn ban<'a>(&mut self, tokens: impl IntoIterator<Item = &'a u32>) {
        self.update(tokens, |it| it.penalty = f32::INFINITY);
    }

    /// Gives any `tokens` a logit of 0, and bans all others.
    fn force(&mut self, tokens: &[u32], vocabulary: usize) {
        if !tokens.is_empty() {
            self.ban(&Vec::from_iter(0..vocabulary as u32));
            self.update(tokens, |it| {
                *it = Edit {
                    scale: 0.0,
                    ..Edit::NONE
                }
            });
        }
    }

    /// A row for each token, unless there is none. Rows repeat, so that few sizes need a plan.
    pub(super) fn table(&self, device: &Device) -> Result<Option<Tensor>> {
        // An f32 holds any id exactly, since a vocabulary has at most 2²⁴ tokens.
        let row = |(&id, it): (&u32, &Edit)| [id as f32, it.scale, it.bias, it.shrink, it.penalty];
        let rows = self.0.len().next_power_of_two().max(256);
        let table = Vec::from_iter(self.0.iter().cycle().take(rows).flat_map(row));
        let upload = || Tensor::from_slice(&table, [rows, 5], device);
        (!table.is_empty()).then(upload).transpose()
    }

    /// `logits` after the edits in a [`table`](Self::table).
    pub(super) fn apply(table: &Tensor, logits: &Tensor) -> Result<Tensor> {
        let [ids, scale, bias, shrink, penalty] = exactly(table.unbind(1)?)?;
        let ids = ids.to_dtype(DType::I32)?;
        let x = logits.index_select(0, &ids)?.maximum(f32::MIN)?;
        let x = x.mul(scale)?.add(bias)?;
        let x = x.lt(0)?.where_cond(x.mul(&shrink)?, x.div(&shrink)?)?;
        let x = x.clamp(f32::MIN, f32::MAX)?.sub(penalty)?;
        logits.clone().index_copy(0, &ids, &x.minimum(f32::MAX)?)
    }
}
