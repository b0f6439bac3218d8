//! Byte-pair encoding over a GGUF file's vocabulary.
//!
//! The tokenizers crate's BPE holds each token in two maps, and has no merging by score.

use super::token_list::TokenList;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;
use std::ops::Range;
use tokenizers::{Result, Token};

pub(super) struct Bpe {
    pub(super) tokens: TokenList,
    /// What stands for a byte that has no token.
    pub(super) unknown: Option<u32>,
    rule: Rule,
}

/// Which neighbours merge, and which first.
enum Rule {
    /// GPT-2's: those in a list, in its order. A character that is no token is dropped.
    Merges {
        /// Each is two tokens with a space between them, and its id is its rank.
        merges: TokenList,
        /// Whether a word that is a token is taken whole.
        ignore_merges: bool,
    },
    /// SentencePiece's: any that spell a token, by its score. A character that is no token falls back
    /// to its bytes.
    Scores(Vec<f32>),
}

impl Bpe {
    /// Each merge is two tokens with a space between them. One that gives no token is passed over.
    pub(super) fn with_merges(
        tokens: TokenList,
        merges: impl ExactSizeIterator<Item = impl AsRef<str>>,
        ignore_merges: bool,
    ) -> Result<Self> {
        let merges = TokenList::new(merges);
        if let Some(merge) = merges
            .iter()
            .find(|it| !it.bytes().any(|byte| byte == b' '))
        {
            return Err(format!("has {merge:?}, which is not two tokens").into());
        }
        Ok(Self {
            tokens,
            unknown: None,
            rule: Rule::Merges {
                merges,
                ignore_merges,
            },
        })
    }

    pub(super) fn with_scores(tokens: TokenList, scores: Vec<f32>, unknown: Option<u32>) -> Self {
        Self {
            tokens,
            unknown,
            rule: Rule::Scores(scores),
        }
    }

    pub(super) fn tokenize(&self, word: &str) -> Result<Vec<Token>> {
        let token = |id, Range { start, end }| {
            let spelling = self.tokens.get(id).unwrap_or_default();
            Token::new(id, spelling.into(), (start, end))
        };
        if let Rule::Merges {
            ignore_merges: true,
            ..
        } = self.rule
            && let Some(id) = self.tokens.id(word)
        {
            return Ok(vec![token(id, 0..word.len())]);
        }
        let mut tokens = Vec::new();
        for symbol in self.merge(word) {
            match (self.tokens.id(&word[symbol.clone()]), &self.rule) {
                (Some(id), _) => tokens.push(token(id, symbol)),
                (None, Rule::Merges { .. }) => {}
                (None, Rule::Scores(_)) => {
                    for at in symbol {
                        let spelling = byte_token(word.as_bytes()[at]);
                        let id = self.tokens.id(&spelling).or(self.unknown);
                        let id = id.ok_or_else(|| format!("it has no token {spelling}"))?;
                        tokens.push(token(id, at..at + 1));
                    }
                }
            }
        }
        Ok(tokens)
    }

    /// The symbols that are left once no neighbours merge. Of equal ranks, the leftmost goes first.
    fn merge(&self, word: &str) -> impl Iterator<Item = Range<usize>> {
        // A doubly linked list, in which a symbol is known by its first byte.
        let (mut next, mut previous) = (vec![None; word.len() + 1], vec![None; word.len() + 1]);
        for (start, character) in word.char_indices() {
            let end = start + character.len_utf8();
            (next[start], previous[end]) = (Some(end), Some(start));
        }
        let pair_at = |start: usize, next: &[Option<usize>]| {
            let middle = next[start]?;
            let end = next[middle]?;
            let rank = self.rank(&word[start..end], middle - start)?;
            Some(Reverse((rank, start, middle, end)))
        };
        let mut queue = BinaryHeap::from_iter((0..word.len()).filter_map(|it| pair_at(it, &next)));
        while let Some(Reverse((_, start, middle, end))) = queue.pop() {
            if (next[start], next[middle]) == (Some(middle), Some(end)) {
                (next[start], next[middle], previous[end]) = (Some(end), None, Some(start));
                let changed = previous[start].into_iter().chain([start]);
                queue.extend(changed.filter_map(|it| pair_at(it, &next)));
            }
        }
        let mut start = 0;
        iter::from_fn(move || next[start].map(|end| std::mem::replace(&mut start, end)..end))
    }

    /// The lower it is, the sooner the first `left` bytes of `joined` merge with the rest.
    fn rank(&self, joined: &str, left: usize) -> Option<u32> {
        let id = self.tokens.id(joined)?;
        match &self.rule {
            Rule::Merges { merges, .. } => {
                merges.id(&[&joined[..left], " ", &joined[left..]].concat())
            }
            // A float's bits grow with its magnitude, and a negative one has the top bit.
            Rule::Scores(scores) => Some(match scores.get(id as usize).unwrap_or(&0.0) {
                score if *score < 0.0 => score.to_bits(),
                score => i32::MAX as u32 - score.abs().to_bits(),
            }),
        }
    }
}

pub(super) fn byte_token(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}
