//! How well a language model predicts a text, by the method of llama.cpp's `llama-perplexity`.

use crate::{Decoder, Error, KvCache, LanguageModel, Result, Tokenizer};
use std::collections::BTreeSet;
use std::ops::Range;
use tensorport_runtime::Tensor;

/// The least that scores two tokens, which a standard error needs.
const SHORTEST_CONTEXT: usize = 5;
/// The most tokens whose logits are held at once.
const LONGEST_STEP: usize = 256;

/// The perplexity of the chunks that have been scored.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Perplexity {
    /// The exponential of the tokens' mean negative log-likelihood.
    pub value: f64,
    /// The standard error of `value`.
    pub standard_error: f64,
    /// How many tokens were scored.
    pub tokens: usize,
}

/// Scores a text one chunk at a time. Each item is the perplexity so far.
#[derive(Debug)]
pub struct Perplexities {
    decoder: Decoder,
    cache: KvCache,
    tokens: Vec<u32>,
    context: usize,
    chunks: Range<usize>,
    /// The token that takes the first place of each chunk, if the model's texts begin with one.
    beginning: Option<u32>,
    losses: Moments,
}

impl LanguageModel {
    /// Cuts `text` into chunks of `context` tokens, and scores the second half of each. Tokens
    /// that fill no chunk are left out, and the spelling of a special token is ordinary text.
    ///
    /// ```no_run
    /// use tensorport::Device;
    /// use tensorport_models::{LanguageModel, ModelFiles, Precision};
    ///
    /// let files = ModelFiles::hub("openai-community/gpt2")?;
    /// let model = LanguageModel::load(&files, Precision::Auto, &Device::auto()?)?;
    /// let text = std::fs::read_to_string("wiki.test.raw")?;
    /// for so_far in model.perplexity(&text, 512)?.take(10) {
    ///     println!("{:.2}", so_far?.value);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn perplexity(&self, text: &str, context: usize) -> Result<Perplexities> {
        if context < SHORTEST_CONTEXT {
            return Err(Error::input(format!(
                "a context of {context} is too short to score; the least is {SHORTEST_CONTEXT}"
            )));
        }
        let (decoder, tokenizer) = (self.decoder().clone(), self.tokenizer());
        let cache = decoder.cache(context)?;
        let tokens = encode_plainly(tokenizer, text)?;
        if tokens.len() < context {
            return Err(Error::input(format!(
                "the text has {} tokens, which is less than one chunk of {context}",
                tokens.len()
            )));
        }
        decoder.check_tokens(&tokens)?;
        let frame = tokenizer.encode("", true)?;
        Ok(Perplexities {
            beginning: frame.first().copied().filter(|&it| it == tokens[0]),
            chunks: 0..tokens.len() / context,
            losses: Moments::default(),
            decoder,
            cache,
            tokens,
            context,
        })
    }
}

fn encode_plainly(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    let special = tokenizer.added_tokens().filter(|(_, token)| token.special);
    let special = BTreeSet::from_iter(special.map(|(id, _)| id));
    let spellings = tokenizer.find_added_tokens(text, &[])?.into_iter();
    let literal = spellings.filter_map(|(id, range)| special.contains(&id).then_some(range));
    tokenizer.encode_prompt(text, &Vec::from_iter(literal), true, usize::MAX)
}

impl Perplexities {
    fn score(&mut self, chunk: usize) -> Result<Perplexity> {
        let mut tokens = self.tokens[chunk * self.context..][..self.context].to_vec();
        tokens[0] = self.beginning.unwrap_or(tokens[0]);
        let (given, scored) = tokens.split_at(self.context / 2);
        self.cache.truncate(0);
        self.decoder.forward(&mut self.cache, given)?;
        let inputs = scored[..scored.len() - 1].chunks(LONGEST_STEP);
        for (inputs, targets) in inputs.zip(scored[1..].chunks(LONGEST_STEP)) {
            let logits = self.decoder.forward_all(&mut self.cache, inputs)?;
            let targets = Tensor::from_slice(targets, [targets.len(), 1], logits.device())?;
            for log_probability in logits
                .log_softmax(1)?
                .gather(1, &targets)?
                .to_vec::<f32>()?
            {
                self.losses.add(-f64::from(log_probability));
            }
        }
        let (mean, standard_error) = self.losses.mean_and_standard_error();
        if !mean.exp().is_finite() {
            return Err(Error::NotFinite);
        }
        Ok(Perplexity {
            value: mean.exp(),
            standard_error: mean.exp() * standard_error,
            tokens: self.losses.count,
        })
    }
}

impl Iterator for Perplexities {
    type Item = Result<Perplexity>;

    /// After an error there are no more items.
    fn next(&mut self) -> Option<Self::Item> {
        let chunk = self.chunks.next()?;
        Some(self.score(chunk).inspect_err(|_| self.chunks = 0..0))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.chunks.size_hint()
    }
}

impl ExactSizeIterator for Perplexities {}

#[derive(Debug, Default)]
struct Moments {
    count: usize,
    sum: f64,
    sum_of_squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        self.sum_of_squares += value * value;
    }

    fn mean_and_standard_error(&self) -> (f64, f64) {
        let count = self.count as f64;
        let mean = self.sum / count;
        let variance = (self.sum_of_squares / count - mean * mean).max(0.0);
        (mean, (variance / (count - 1.0)).sqrt())
    }
}
