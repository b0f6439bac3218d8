//! Between texts and token ids, as transformers' `AutoTokenizer` goes, or for a GGUF file, llama.cpp.
//!
//! The tokenizers crate supplies the normalizers, pre-tokenizers and models. They are put together
//! here, so that a text can be encoded in part, hold literal ranges, and be decoded as it comes.

mod added;
mod bpe;
mod class;
mod decoder;
mod definition;
mod encoder;
mod frame;
mod gguf;
mod load;
mod long;
mod model;
mod normalizer;
mod parts;
mod sentencepiece;
mod settings;
mod special;
mod steps;
mod stream;
mod token_list;

pub(crate) use gguf::write as gguf_keys;
pub use stream::TextStream;

use crate::{Error, ModelFiles, Result};
use decoder::Flush;
use encoder::{Content, Encoder};
use parts::{Parts, invalid};
use std::ops::Range;
use std::sync::Arc;
use tokenizers::AddedToken;

/// Turns texts into token ids and back. Clones share everything.
///
/// ```
/// use tensorport_models::{ModelFiles, Tokenizer};
///
/// let tokenizer = Tokenizer::load(&ModelFiles::bytes([
///     ("config.json", br#"{"model_type": "bert"}"#.as_slice()),
///     ("vocab.txt", b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncrab\n##s\nwalk\n"),
/// ]))?;
/// let tokens = tokenizer.encode("Crabs walk", true)?;
/// assert_eq!(tokens, [2, 5, 6, 7, 3]);
/// assert_eq!(tokenizer.decode(&tokens), "crabs walk");
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Tokenizer({} tokens)", self.vocabulary_size())]
pub struct Tokenizer {
    pub(crate) parts: Arc<Parts>,
}

impl Tokenizer {
    /// Reads a model's tokenizer. A class, file or setting that is not supported is an error.
    pub fn load(files: &ModelFiles<'_>) -> Result<Self> {
        Self::load_with(files, false)
    }

    /// `lowercase` is sentence-transformers' `do_lower_case`, a first step of the normalizer.
    pub(crate) fn load_with(files: &ModelFiles<'_>, lowercase: bool) -> Result<Self> {
        let parts = Arc::new(match files.as_gguf()? {
            Some(file) => gguf::read(file)?,
            None => load::load(files, lowercase)?,
        });
        Ok(Self { parts })
    }

    /// A text's ids. With `add_special_tokens`, they include those that begin and end a text.
    ///
    /// A special token's spelling in the text gives that token.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        self.encode_prompt(text, &[], add_special_tokens, usize::MAX)
    }

    /// At most `max_tokens` ids, special tokens included, and whether the text was cut. The
    /// model's `truncation_side` says which end is lost. Only the part that is kept is tokenized.
    pub fn encode_truncated(&self, text: &str, max_tokens: usize) -> Result<(Vec<u32>, bool)> {
        let Parts {
            encoder,
            frame,
            truncates_left,
            ..
        } = &*self.parts;
        let room = max_tokens
            .checked_sub(frame.len())
            .filter(|&room| room > 0)
            .ok_or_else(|| {
                Error::input(format!(
                    "special tokens leave no room for a text in {max_tokens} tokens"
                ))
            })?;
        let end = if *truncates_left {
            Encoder::tail
        } else {
            Encoder::head
        };
        let ids = self.checked(end(encoder, text, room.saturating_add(1)))?;
        let excess = ids.len().saturating_sub(room);
        let kept = if *truncates_left {
            &ids[excess..]
        } else {
            &ids[..ids.len() - excess]
        };
        Ok((frame.around(kept), excess > 0))
    }

    /// A prompt's ids, or [`Error::ContextFull`] if there are more than `limit`. A text far past
    /// the limit is refused early, and `needed` is then a lower bound.
    ///
    /// An added token's spelling that overlaps one of the `literal` byte ranges is ordinary text.
    pub fn encode_prompt(
        &self,
        text: &str,
        literal: &[Range<usize>],
        add_special_tokens: bool,
        limit: usize,
    ) -> Result<Vec<u32>> {
        let Parts {
            encoder,
            frame,
            path,
            ..
        } = &*self.parts;
        let is_literal = overlaps(literal);
        let bound = encoder.lower_bound(text, &is_literal, limit);
        let mut needed = bound.map_err(|error| invalid(path, error))?;
        if needed <= limit {
            let ids = self.checked(encoder.encode(text, &is_literal))?;
            let ids = if add_special_tokens {
                frame.around(&ids)
            } else {
                ids
            };
            needed = ids.len();
            if needed <= limit {
                return Ok(ids);
            }
        }
        Err(Error::ContextFull { needed, limit })
    }

    /// As [`encode_prompt`](Self::encode_prompt), for text that follows other text. It gets none of
    /// the space that some tokenizers put before the start of a text.
    pub fn encode_continuation(&self, text: &str, limit: usize) -> Result<Vec<u32>> {
        let alone = self.encode_prompt(text, &[], false, limit)?;
        // A line break takes that space, unless it merges with the text.
        let (anchor, joined) = (
            self.encode("\n", false)?,
            self.encode(&format!("\n{text}"), false)?,
        );
        let added_space = self.decode(&joined) != self.decode(&[&anchor[..], &alone].concat());
        Ok(joined
            .strip_prefix(&anchor[..])
            .filter(|_| added_space)
            .map_or(alone, Vec::from))
    }

    /// How many tokens a text has, without the special ones that begin and end it.
    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(self.encode(text, false)?.len())
    }

    /// The text of `tokens`, without special tokens and ids that the tokenizer lacks.
    pub fn decode(&self, tokens: &[u32]) -> String {
        self.parts
            .decoder
            .clone()
            .feed(self.spellings(tokens), Flush::Everything)
    }

    /// One more than the largest id: the rows that an embedding table needs.
    pub fn vocabulary_size(&self) -> usize {
        self.parts.vocabulary_size
    }

    /// The tokens that are matched whole before a text is split, with their ids.
    pub(crate) fn added_tokens(&self) -> impl Iterator<Item = (u32, &AddedToken)> {
        self.parts
            .encoder
            .added
            .by_id
            .iter()
            .map(|(&id, token)| (id, token))
    }

    /// The added tokens that `encode_prompt` would give, and the bytes that spell each.
    pub(crate) fn find_added_tokens(
        &self,
        text: &str,
        literal: &[Range<usize>],
    ) -> Result<Vec<(u32, Range<usize>)>> {
        let pieces = self.parts.encoder.split(text, &overlaps(literal));
        let pieces = pieces
            .map_err(|error| invalid(&self.parts.path, error))?
            .into_iter();
        let added = pieces.filter_map(|piece| match piece.content {
            Content::Added(id) => Some((id, piece.range)),
            Content::Word { .. } => None,
        });
        Ok(added.collect())
    }

    fn checked(&self, ids: tokenizers::Result<Vec<u32>>) -> Result<Vec<u32>> {
        let ids = ids.map_err(|error| invalid(&self.parts.path, error))?;
        match self.parts.infilling {
            Some(id) if ids.contains(&id) => Err(Error::input(
                "the text holds the `fill_token`, and infilling is not supported",
            )),
            _ => Ok(ids),
        }
    }

    /// What the decoder gets for `tokens`.
    fn spellings(&self, tokens: &[u32]) -> Vec<String> {
        let Parts {
            encoder: Encoder { added, model, .. },
            added_spellings,
            ..
        } = &*self.parts;
        let spelling = |id| {
            added_spellings
                .get(id)
                .cloned()
                .or_else(|| model.id_to_token(*id))
        };
        tokens
            .iter()
            .filter_map(spelling)
            .filter(|it| !added.is_special(it))
            .collect()
    }
}

/// A test for whether a range overlaps any of `ranges`, by binary search.
fn overlaps(ranges: &[Range<usize>]) -> impl Fn(Range<usize>) -> bool {
    let mut sorted: Vec<_> = ranges.iter().filter(|it| !it.is_empty()).cloned().collect();
    sorted.sort_unstable_by_key(|it| it.start);
    let mut reach = 0;
    for range in &mut sorted {
        reach = reach.max(range.end);
        range.end = reach;
    }
    move |range| {
        let next = sorted.get(sorted.partition_point(|it| it.end <= range.start));
        next.is_some_and(|it| it.start < range.end)
    }
}
