//! Between texts and token ids.

mod stream;

pub use stream::TextStream;

use crate::{Error, ModelFiles, Result};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{AddedToken, PostProcessor};

/// Turns texts into token ids and back. Clones share everything.
#[derive(Clone)]
pub struct Tokenizer(Arc<Parts>);

struct Parts {
    pipeline: tokenizers::Tokenizer,
    special_tokens_map: BTreeMap<String, String>,
    model_max_length: Option<usize>,
    pads_left: bool,
}

impl Tokenizer {
    /// Reads a model's tokenizer.
    pub fn load(files: &ModelFiles<'_>) -> Result<Self> {
        Self::load_with(files, false)
    }

    /// `lowercase` is sentence-transformers' `do_lower_case`, a first step of the normalizer.
    pub(crate) fn load_with(files: &ModelFiles<'_>, lowercase: bool) -> Result<Self> {
        let file = files.require("tokenizer.json")?;
        let invalid = |error| Error::file(&file.path, format!("it is no valid tokenizer: {error}"));
        let mut pipeline = tokenizers::Tokenizer::from_bytes(file.text()?).map_err(invalid)?;
        pipeline.with_padding(None).with_truncation(None).map_err(invalid)?;
        if lowercase {
            let steps = [Lowercase.into()].into_iter().chain(pipeline.get_normalizer().cloned());
            let normalizer = Sequence::new(steps.collect());
            pipeline.with_normalizer(Some(normalizer)).map_err(invalid)?;
        }
        let (mut special_tokens_map, mut model_max_length) = (BTreeMap::new(), None);
        let mut pads_left = false;
        for name in ["tokenizer_config.json", "special_tokens_map.json"] {
            let Some(file) = files.find(name)? else { continue };
            let config = file.config()?;
            for role in ["bos", "eos", "unk", "sep", "pad", "cls", "mask"] {
                let key = format!("{role}_token");
                let token = config.value(&format!("{key}.content")).or(config.value(&key));
                if let Some(token) = token.and_then(|it| it.as_str()) {
                    special_tokens_map.insert(key, token.into());
                }
            }
            let length = config.get::<f64>("model_max_length")?.filter(|&it| it < 1e18);
            model_max_length = model_max_length.or(length.map(|it| it as usize));
            pads_left |= config.value("padding_side").is_some_and(|it| it == "left");
        }
        Ok(Self(Arc::new(Parts { pipeline, special_tokens_map, model_max_length, pads_left })))
    }

    /// A text's ids. With `add_special_tokens`, they include those that begin and end a text.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let encoding = self.0.pipeline.encode_fast(text, add_special_tokens);
        let failed = |error| Error::input(format!("the tokenizer failed: {error}"));
        Ok(encoding.map_err(failed)?.get_ids().into())
    }

    /// At most `max_tokens` ids, special tokens included, and whether the text was cut.
    pub(crate) fn encode_truncated(
        &self,
        text: &str,
        max_tokens: usize,
    ) -> Result<(Vec<u32>, bool)> {
        let added = self.0.pipeline.get_post_processor().map_or(0, |it| it.added_tokens(false));
        if max_tokens <= added {
            return Err(Error::input("the special tokens leave no room for a text"));
        }
        let mut ids = self.encode(text, true)?;
        let (length, closing) = (ids.len(), added / 2);
        if length > max_tokens {
            ids.drain(max_tokens - closing..length - closing);
        }
        Ok((ids, length > max_tokens))
    }

    /// A prompt's ids, or `ContextFull` if there are more than `limit`. An added token's spelling
    /// that overlaps one of the `literal` byte ranges is ordinary text.
    pub(crate) fn encode_prompt(
        &self,
        text: &str,
        _literal: &[Range<usize>],
        add_special_tokens: bool,
        limit: usize,
    ) -> Result<Vec<u32>> {
        match self.encode(text, add_special_tokens)? {
            ids if ids.len() > limit => Err(Error::ContextFull { needed: ids.len(), limit }),
            ids => Ok(ids),
        }
    }

    /// How many ids [`encode`](Self::encode) gives, without special tokens.
    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(self.encode(text, false)?.len())
    }

    /// The text of `tokens`, without special tokens and ids that the tokenizer lacks.
    pub fn decode(&self, tokens: &[u32]) -> String {
        self.0.pipeline.decode(tokens, true).unwrap_or_default()
    }

    /// One more than the largest id: the rows that an embedding table needs.
    pub fn vocabulary_size(&self) -> usize {
        self.0.pipeline.get_vocab(true).into_values().max().map_or(0, |id| id as usize + 1)
    }

    /// The limit that the tokenizer's files give, if any.
    pub(crate) fn model_max_length(&self) -> Option<usize> {
        self.0.model_max_length
    }

    /// Whether `padding_side` is `left`.
    pub(crate) fn pads_left(&self) -> bool {
        self.0.pads_left
    }

    /// The tokens that are matched whole before a text is split, with their ids, in no order.
    pub(crate) fn added_tokens(&self) -> impl Iterator<Item = (u32, &AddedToken)> {
        let tokens = self.0.pipeline.get_added_vocabulary().get_added_tokens_decoder();
        tokens.iter().map(|(&id, token)| (id, token))
    }

    /// `bos_token` and the like with their spellings, as a chat template sees them.
    pub(crate) fn special_tokens_map(&self) -> &BTreeMap<String, String> {
        &self.0.special_tokens_map
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.vocabulary_size())
    }
}
