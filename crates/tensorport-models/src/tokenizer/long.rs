//! Long texts, at the cost of the part that is wanted.
//!
//! A window on one end of a text gives the whole text's tokens, except near its inner edge. So
//! only the pieces well before that edge are kept, and the window grows until they are enough.

use super::added::is_match;
use super::encoder::{Content, Encoder, IsLiteral, NO_LITERAL};
use std::iter;
use tokenizers::Result;

/// How far a pre-tokenizer looks around a word, in characters.
const LOOKAROUND: usize = 8;
/// A little more than most texts have.
const BYTES_PER_TOKEN: usize = 6;
/// The most bytes that one byte becomes in a word: a space becomes `▁`, and NFKC turns the three
/// bytes of `ﷺ` into 33.
const GROWTH: usize = 11;
/// The bytes that are counted at a time.
const CHUNK: usize = 1 << 16;

impl Encoder {
    /// The text's first ids: at least `count` of them, or all.
    pub(super) fn head(&self, text: &str, count: usize) -> Result<Vec<u32>> {
        for size in self.window_sizes(text, count) {
            let window = &text[..text.floor_char_boundary(size)];
            let mut firm = window.char_indices().rev().filter(|it| self.is_firm(it.1));
            let Some((horizon, _)) = firm.nth(self.margin()) else {
                continue;
            };
            let (pieces, mut ids) = (self.split(window, NO_LITERAL)?, Vec::new());
            for (index, piece) in pieces.iter().enumerate() {
                if piece.range.end <= horizon && index + 1 < pieces.len() {
                    self.push(&piece.content, &mut ids)?;
                } else if let Content::Word { word, .. } = &piece.content {
                    // With no pre-tokenizer, or no spaces, the window is one word.
                    let end = word.len().saturating_sub(GROWTH * (window.len() - horizon));
                    let start = self
                        .model
                        .settled_start(&word[..word.floor_char_boundary(end)]);
                    self.push_tokens(start, false, &mut ids)?;
                }
                if ids.len() >= count {
                    return Ok(ids);
                }
                if piece.range.end > horizon {
                    break;
                }
            }
        }
        self.encode(text, NO_LITERAL)
    }

    /// The text's last ids: at least `count` of them, or all.
    pub(super) fn tail(&self, text: &str, count: usize) -> Result<Vec<u32>> {
        for size in self.window_sizes(text, count) {
            let window = &text[text.ceil_char_boundary(text.len() - size)..];
            // Digits are grouped from the start of their run, so only a space brings two readings
            // of a text back in step.
            let firm = window
                .char_indices()
                .filter(|it| self.is_firm(it.1))
                .skip(self.margin());
            let mut ends = firm.map(|(start, character)| start + character.len_utf8());
            let horizon = ends.find(|&end| window[end..].starts_with(char::is_whitespace));
            let Some(horizon) = horizon else { continue };
            let (pieces, mut ids) = (self.split(window, NO_LITERAL)?, Vec::new());
            for piece in pieces
                .iter()
                .skip(1)
                .skip_while(|it| it.range.start < horizon)
            {
                self.push(&piece.content, &mut ids)?;
            }
            if ids.len() >= count {
                return Ok(ids);
            }
        }
        self.encode(text, NO_LITERAL)
    }

    /// A number of tokens that the text has at least, found in bounded memory. It stops counting
    /// once that is above `limit`.
    pub(super) fn lower_bound(
        &self,
        text: &str,
        is_literal: IsLiteral<'_>,
        limit: usize,
    ) -> Result<usize> {
        if text.len() <= limit.max(CHUNK).saturating_mul(4) {
            return Ok(0);
        }
        let (mut total, mut previous) = (0, ("", 0));
        for (mut range, id) in self.raw_tokens.split(text, is_literal) {
            if id.is_some() {
                total += 1;
                range.start = range.end;
            }
            while !range.is_empty() && total <= limit {
                let start = range.start;
                range.start = text.floor_char_boundary(start + CHUNK).min(range.end);
                let chunk = &text[start..range.start];
                // Only a run of one character has few tokens for its bytes, and its chunks repeat.
                if chunk != previous.0 {
                    previous = (chunk, self.count_chunk(chunk, start, is_literal)?);
                }
                total += previous.1;
            }
            if total > limit {
                break;
            }
        }
        Ok(total)
    }

    /// The fewest tokens that a chunk, which lies at `start`, adds to a text.
    fn count_chunk(
        &self,
        mut chunk: &str,
        mut start: usize,
        is_literal: IsLiteral<'_>,
    ) -> Result<usize> {
        // A token in another chunk may swallow the whitespace.
        if self.normalized_tokens.strips() {
            start += chunk.len() - chunk.trim_start().len();
            chunk = chunk.trim();
        }
        let ids = self.encode(chunk, &|range| {
            is_literal(start + range.start..start + range.end)
        })?;
        Ok(ids.len().saturating_sub(self.model.cost_of_cut()))
    }

    fn window_sizes(&self, text: &str, count: usize) -> impl Iterator<Item = usize> {
        let first = count
            .saturating_mul(BYTES_PER_TOKEN)
            .saturating_add(4 * self.margin());
        let most = text.len() / 2;
        iter::successors(Some(first), |size| size.checked_mul(4)).take_while(move |&it| it <= most)
    }

    /// How many firm characters beside a window's edge may read otherwise in the whole text.
    fn margin(&self) -> usize {
        self.added.longest + LOOKAROUND
    }

    /// Whether a character stays put, whatever comes far behind it. Whitespace does not, as an added
    /// token or the end of a text may swallow any amount.
    fn is_firm(&self, character: char) -> bool {
        character.is_ascii_graphic()
            || !character.is_whitespace() && !is_match(&self.loose_character, character)
    }
}
