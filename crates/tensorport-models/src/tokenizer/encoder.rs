//! From a text to ids: added tokens, the normalizer, the pre-tokenizer and the model.

use super::added::{AddedTokens, Matcher};
use super::model::Model;
use super::normalizer::{Normalizer, check_alignment};
use super::steps::{parse_step, steps};
use serde_json::Value;
use std::ops::Range;
use tokenizers::normalizer::Range::Normalized;
use tokenizers::utils::SysRegex;
use tokenizers::{NormalizedString, PreTokenizedString, PreTokenizer, PreTokenizerWrapper, Result};

pub(super) struct Encoder {
    pub(super) added: AddedTokens,
    pub(super) normalizer: Normalizer,
    pub(super) model: Model,
    pub(super) raw_tokens: Matcher,
    pub(super) normalized_tokens: Matcher,
    /// Characters that a normalizer may drop, or join to the one before.
    pub(super) loose_character: SysRegex,
    pre_tokenizer: Vec<PreTokenizerWrapper>,
}

/// An added token or a word, with the bytes of the text that it comes from.
pub(super) struct Piece {
    pub(super) range: Range<usize>,
    pub(super) content: Content,
}

pub(super) enum Content {
    Added(u32),
    /// It is literal if any text between the added tokens around it is.
    Word {
        word: String,
        is_literal: bool,
    },
}

/// Tells whether a range of bytes overlaps text in which added tokens do not count.
pub(super) type IsLiteral<'a> = &'a dyn Fn(Range<usize>) -> bool;

pub(super) const NO_LITERAL: IsLiteral<'static> = &|_| false;

impl Encoder {
    pub(super) fn new(
        added: AddedTokens,
        normalizer: Normalizer,
        pre_tokenizer: &Value,
        model: Model,
        split_special: bool,
    ) -> Result<Self> {
        let pre_tokenizer = steps(pre_tokenizer, "pretokenizers")?
            .into_iter()
            .map(parse_step);
        let pre_tokenizer = pre_tokenizer.collect::<Result<Vec<_>>>()?;
        if pre_tokenizer
            .iter()
            .any(|it| matches!(it, PreTokenizerWrapper::FixedLength(_)))
        {
            return Err("the pre-tokenizer `FixedLength` is not supported".into());
        }
        let raw_tokens = Matcher::new(&added, &normalizer, false, split_special)?;
        let normalized_tokens = Matcher::new(&added, &normalizer, true, split_special)?;
        let loose_character = SysRegex::new(r"[\p{M}\p{C}\x{FFFD}]")?;
        Ok(Self {
            added,
            normalizer,
            model,
            raw_tokens,
            normalized_tokens,
            loose_character,
            pre_tokenizer,
        })
    }

    pub(super) fn encode(&self, text: &str, is_literal: IsLiteral<'_>) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for piece in self.split(text, is_literal)? {
            self.push(&piece.content, &mut ids)?;
        }
        Ok(ids)
    }

    pub(super) fn split(&self, text: &str, is_literal: IsLiteral<'_>) -> Result<Vec<Piece>> {
        // A slice knows where it lies, and `Metaspace` may prefix only the one at the start.
        let slice = |text: &NormalizedString, range: Range<usize>| {
            text.slice(Normalized(range))
                .ok_or("its normalizer loses track of the text")
        };
        let (whole, mut pieces) = (NormalizedString::from(text), Vec::new());
        for (range, id) in self.raw_tokens.split(text, is_literal) {
            if let Some(id) = id {
                pieces.push(Piece {
                    range,
                    content: Content::Added(id),
                });
                continue;
            }
            let mut part = slice(&whole, range.clone())?;
            self.normalizer.normalize(&mut part)?;
            let origin = |within: Range<usize>| {
                let within = part
                    .convert_offsets(Normalized(within))
                    .unwrap_or(0..range.len());
                range.start + within.start..range.start + within.end
            };
            let has_literal = is_literal(range.clone());
            let is_literal = |within| is_literal(origin(within));
            for (within, id) in self.normalized_tokens.split(part.get(), is_literal) {
                match id {
                    Some(id) => {
                        pieces.push(Piece {
                            range: origin(within),
                            content: Content::Added(id),
                        });
                    }
                    None => self.push_words(slice(&part, within)?, has_literal, &mut pieces)?,
                }
            }
        }
        Ok(pieces)
    }

    fn push_words(
        &self,
        text: NormalizedString,
        is_literal: bool,
        pieces: &mut Vec<Piece>,
    ) -> Result<()> {
        if !self.pre_tokenizer.is_empty() {
            check_alignment(&text)?;
        }
        let mut words = PreTokenizedString::from(text);
        for step in &self.pre_tokenizer {
            step.pre_tokenize(&mut words)?;
        }
        words.split(|_, word| {
            let (start, end) = word.offsets_original();
            let content = Content::Word {
                word: word.get().into(),
                is_literal,
            };
            pieces.push(Piece {
                range: start..end,
                content,
            });
            Ok(None::<NormalizedString>)
        })
    }

    pub(super) fn push(&self, content: &Content, ids: &mut Vec<u32>) -> Result<()> {
        match content {
            Content::Added(id) => ids.push(*id),
            Content::Word { word, is_literal } => self.push_tokens(word, *is_literal, ids)?,
        }
        Ok(())
    }

    /// A model's own vocabulary may hold added tokens too. In literal text, those are spelled out.
    pub(super) fn push_tokens(
        &self,
        word: &str,
        is_literal: bool,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        for token in self.model.tokenize(word)? {
            let (start, end) = token.offsets;
            // A byte token and the unknown token stand for other text than their spellings.
            let is_spelled = match Some(token.id) == self.model.unknown {
                true => word.get(start..end) == Some(&token.value),
                false => end - start == token.value.len(),
            };
            let is_forged = is_literal && is_spelled && self.added.id(&token.value).is_some();
            match token.value.char_indices().nth(1) {
                Some((second, _)) if is_forged => {
                    let (first, rest) = token.value.split_at(second);
                    self.push_tokens(first, false, ids)?;
                    self.push_tokens(rest, true, ids)?;
                }
                _ => ids.push(token.id),
            }
        }
        Ok(())
    }
}
