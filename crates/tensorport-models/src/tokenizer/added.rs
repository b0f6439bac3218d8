//! Added tokens, which are found in a text before it is split into words.

use super::model::Model;
use super::normalizer::Normalizer;
use aho_corasick::{AhoCorasick, Input, Match, MatchKind};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::iter;
use std::ops::Range;
use tokenizers::utils::SysRegex;
use tokenizers::{AddedToken, NormalizedString, Result};

#[derive(Default)]
pub(super) struct AddedTokens {
    pub(super) by_id: BTreeMap<u32, AddedToken>,
    /// The number of characters in the longest spelling.
    pub(super) longest: usize,
    /// Whether `rstrip` swallows only ASCII's whitespace, as it does in llama.cpp.
    pub(super) strips_ascii: bool,
    ids: HashMap<String, u32>,
    /// A spelling that was ever special stays so.
    special: HashSet<String>,
}

impl AddedTokens {
    /// A token keeps its id in the model's vocabulary, or takes the next after it.
    pub(super) fn extend(&mut self, tokens: Vec<AddedToken>, model: &Model) {
        let last = self
            .by_id
            .last_key_value()
            .map_or(0, |(id, _)| id.saturating_add(1));
        let mut next = last.max(model.len() as u32);
        for token in tokens.into_iter().filter(|it| !it.content.is_empty()) {
            let id = self
                .id(&token.content)
                .or_else(|| model.token_to_id(&token.content));
            let id = id.unwrap_or_else(|| {
                let after = next.saturating_add(1);
                std::mem::replace(&mut next, after)
            });
            self.insert(id, token);
        }
    }

    pub(super) fn insert(&mut self, id: u32, token: AddedToken) {
        if token.special {
            self.special.insert(token.content.clone());
        }
        self.longest = self.longest.max(token.content.chars().count());
        self.ids.insert(token.content.clone(), id);
        self.by_id.insert(id, token);
    }

    pub(super) fn id(&self, spelling: &str) -> Option<u32> {
        self.ids.get(spelling).copied()
    }

    pub(super) fn is_special(&self, spelling: &str) -> bool {
        self.special.contains(spelling)
    }
}

/// A token as it reads in the text where it is sought.
pub(super) fn spelling(token: &AddedToken, normalizer: &Normalizer) -> Result<String> {
    let mut text = NormalizedString::from(token.content.as_str());
    if token.normalized {
        normalizer.normalize(&mut text)?;
    }
    Ok(text.get().into())
}

/// Finds the added tokens of a raw text, or those of a normalized one.
pub(super) struct Matcher {
    automaton: AhoCorasick,
    /// For each pattern, its token. It is none where a match is passed over.
    tokens: Vec<Option<(u32, AddedToken)>>,
    word_character: SysRegex,
    strips_ascii: bool,
}

impl Matcher {
    /// With `split_special`, special tokens are ordinary text.
    pub(super) fn new(
        added: &AddedTokens,
        normalizer: &Normalizer,
        normalized: bool,
        split_special: bool,
    ) -> Result<Self> {
        let (mut patterns, mut tokens) = (Vec::new(), Vec::new());
        for (&id, token) in added
            .by_id
            .iter()
            .filter(|it| it.1.normalized == normalized)
        {
            let pattern = spelling(token, normalizer)?;
            if !pattern.is_empty() {
                let is_split = split_special && added.is_special(&token.content);
                patterns.push(pattern);
                tokens.push((!is_split).then(|| (id, token.clone())));
            }
        }
        let mut builder = AhoCorasick::builder();
        let automaton = builder
            .match_kind(MatchKind::LeftmostLongest)
            .build(patterns)?;
        Ok(Self {
            automaton,
            tokens,
            word_character: SysRegex::new(r"\w")?,
            strips_ascii: added.strips_ascii,
        })
    }

    /// Whether a token swallows the whitespace beside it.
    pub(super) fn strips(&self) -> bool {
        self.tokens
            .iter()
            .flatten()
            .any(|(_, token)| token.lstrip || token.rstrip)
    }

    /// The parts of `text` in order: each added token with its id, and what lies between.
    pub(super) fn split<'a>(
        &'a self,
        text: &'a str,
        is_literal: impl Fn(Range<usize>) -> bool + 'a,
    ) -> impl Iterator<Item = (Range<usize>, Option<u32>)> + 'a {
        let tokens = self.matches(text, is_literal).filter_map(move |found| {
            let (id, token) = self.tokens[found.pattern()].as_ref()?;
            let stands = !token.single_word || self.stands_alone(text, found.range());
            stands.then_some((found.range(), *id, token))
        });
        let mut covered = 0;
        tokens
            .map(Some)
            .chain([None])
            .flat_map(move |found| {
                let gap_start = covered;
                let Some((Range { mut start, mut end }, id, token)) = found else {
                    return [(gap_start..text.len(), None), (0..0, None)];
                };
                if token.lstrip {
                    start = covered + text[covered..start.max(covered)].trim_end().len();
                }
                if token.rstrip {
                    let is_space =
                        |it: char| it.is_whitespace() && (it.is_ascii() || !self.strips_ascii);
                    end = text.len() - text[end..].trim_start_matches(is_space).len();
                }
                covered = end;
                [(gap_start..start, None), (start..end, Some(id))]
            })
            .filter(|(range, _)| !range.is_empty())
    }

    /// The leftmost and longest spellings that are not literal.
    fn matches<'a>(
        &'a self,
        text: &'a str,
        is_literal: impl Fn(Range<usize>) -> bool + 'a,
    ) -> impl Iterator<Item = Match> + 'a {
        let find = move |span: Range<usize>| self.automaton.find(Input::new(text).span(span));
        let shorter = move |longer: &Match| {
            find(longer.start()..longer.end() - 1).filter(|it| it.start() == longer.start())
        };
        let mut from = if self.tokens.is_empty() {
            text.len()
        } else {
            0
        };
        iter::from_fn(move || {
            loop {
                let longest = find(from..text.len())?;
                let mut candidates = iter::successors(Some(longest), shorter);
                let found = candidates.find(|it| !is_literal(it.range()));
                from = found.map_or(longest.start() + 1, |it| it.end());
                if found.is_some() {
                    return found;
                }
            }
        })
    }

    fn stands_alone(&self, text: &str, range: Range<usize>) -> bool {
        let sides = [
            text[..range.start].chars().next_back(),
            text[range.end..].chars().next(),
        ];
        !sides
            .into_iter()
            .flatten()
            .any(|side| is_match(&self.word_character, side))
    }
}

pub(super) fn is_match(class: &SysRegex, character: char) -> bool {
    class
        .find_iter(character.encode_utf8(&mut [0; 4]))
        .next()
        .is_some()
}
