//! Characters that pass through a template in place of others, so that they can be found again.

use crate::{Error, Result};
use std::collections::BTreeSet;
use std::ops::Range;

/// The planes from here on hold nothing with a case or a width, which a filter might change.
const FIRST_STAND_IN: char = '\u{40000}';

/// Pairs of a character and its stand-in, in the order of both.
#[derive(Clone, Debug, Default)]
pub(super) struct StandIns(Vec<(char, char)>);

impl minijinja::value::Object for StandIns {}

/// A rendered dialogue, and where in it there were stand-ins.
pub(super) struct Prompt {
    pub(super) text: String,
    pub(super) literal: Vec<Range<usize>>,
}

impl StandIns {
    /// Where filters find them. No template can write this name.
    pub(super) const VARIABLE: &str = "(stand-ins)";

    /// Takes code points that none of `texts` has, so that no text can imitate a stand-in.
    pub(super) fn new(originals: BTreeSet<char>, texts: &[&str]) -> Result<Self> {
        let chars = texts.iter().flat_map(|text| text.chars());
        let taken = BTreeSet::from_iter(chars.filter(|&char| char >= FIRST_STAND_IN));
        let mut free = (FIRST_STAND_IN..=char::MAX).filter(|char| !taken.contains(char));
        let pairs = originals.into_iter().map(|char| Some((char, free.next()?)));
        let exhausted = || Error::input("the dialogue uses every unassigned code point of Unicode");
        pairs.collect::<Option<_>>().map(Self).ok_or_else(exhausted)
    }

    pub(super) fn of(&self, original: char) -> Option<char> {
        self.0
            .binary_search_by_key(&original, |pair| pair.0)
            .ok()
            .map(|index| self.0[index].1)
    }

    pub(super) fn original(&self, stand_in: char) -> Option<char> {
        self.0
            .binary_search_by_key(&stand_in, |pair| pair.1)
            .ok()
            .map(|index| self.0[index].0)
    }

    /// Puts the original characters back.
    pub(super) fn restore(&self, rendered: &str) -> Prompt {
        let (mut text, mut literal) = (String::with_capacity(rendered.len()), Vec::new());
        for char in rendered.chars() {
            let (start, original) = (text.len(), self.original(char));
            text.push(original.unwrap_or(char));
            literal.extend(original.map(|_| start..text.len()));
        }
        Prompt { text, literal }
    }
}
