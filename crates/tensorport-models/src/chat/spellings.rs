//! Which characters of a string each of the two masks hides.

use super::control::ControlTokens;
use super::jinja::Literals;
use super::stand_ins::StandIns;
use crate::{Error, Result};
use aho_corasick::AhoCorasick;
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Width {
    /// One character of each whole spelling.
    Narrow,
    /// Also whatever could become part of a spelling.
    Wide,
}

/// Who wrote a string.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    Anyone,
    /// The model, whose markers stay tokens.
    Model,
    /// The application. A template may put its words within a token, as in `'<|' + role + '|>'`.
    Application,
}

#[derive(Clone, Copy)]
enum Pattern {
    /// A control token, and the offset of the character to hide.
    Spelling { is_marker: bool, hidden: usize },
    /// Some other text that the template looks for, and must still find.
    Sought,
}

pub(super) struct Spellings<'a> {
    searcher: AhoCorasick,
    /// What each of the searcher's patterns is.
    patterns: Vec<Pattern>,
    /// The first and last characters of the spellings, in either case.
    delimiters: BTreeSet<char>,
    /// The spellings that the unmasked prompt has, in lower case.
    present: BTreeSet<String>,
    names: &'a BTreeSet<String>,
    pub(super) stand_ins: StandIns,
}

impl<'a> Spellings<'a> {
    /// `present` are the control tokens of the unmasked prompt as it spells them, which for a
    /// normalized token may be in capitals, say. No stand-in will be a character of `texts`.
    pub(super) fn new(
        controls: &ControlTokens,
        present: &BTreeSet<(u32, &str)>,
        literals: &'a Literals,
        texts: &[&str],
    ) -> Result<Self> {
        let mut spellings = present.clone();
        spellings.extend(controls.iter().map(|(&id, token)| (id, &*token.spelling)));
        spellings.retain(|(_, text)| !text.is_empty());
        let (sought_parts, sought): (Vec<_>, Vec<_>) = literals
            .sought
            .iter()
            .map(String::as_str)
            .partition(|part| spellings.iter().any(|(_, text)| text.contains(part)));
        let patterns = spellings.iter().map(|(id, text)| Pattern::Spelling {
            is_marker: controls[id].is_marker,
            hidden: least_noticed(text, &sought_parts),
        });
        let all = || spellings.iter().map(|&(_, text)| text);
        let ends = all().flat_map(|text| [text.chars().next(), text.chars().next_back()]);
        Ok(Self {
            patterns: patterns
                .chain(sought.iter().map(|_| Pattern::Sought))
                .collect(),
            searcher: AhoCorasick::new(all().chain(sought)).map_err(Error::input)?,
            delimiters: in_either_case(ends.flatten()),
            present: present
                .iter()
                .map(|(_, text)| text.to_lowercase())
                .collect(),
            names: &literals.names,
            stand_ins: StandIns::new(in_either_case(all().flat_map(str::chars)), texts)?,
        })
    }

    pub(super) fn hide(&self, text: &str, author: Author, width: Width) -> String {
        let mut is_hidden = vec![false; text.len()];
        let word = text.trim().to_lowercase();
        if width == Width::Wide && !word.is_empty() && !self.names.contains(&word) {
            for (offset, char) in text.char_indices() {
                is_hidden[offset] = self.delimiters.contains(&char);
            }
            // The template might write both ends of a token around this text.
            if author != Author::Application && self.present.iter().any(|it| it.contains(&word)) {
                let indent = text.len() - text.trim_start().len();
                is_hidden[indent + least_noticed(text.trim(), &[])] = true;
            }
        }
        let mut breaks = Vec::new();
        for found in self.searcher.find_overlapping_iter(text) {
            match self.patterns[found.pattern()] {
                Pattern::Spelling { is_marker, hidden }
                    if !(is_marker && author == Author::Model) =>
                {
                    breaks.push(found.start() + hidden);
                }
                _ => is_hidden[found.range()].fill(false),
            }
        }
        for offset in breaks {
            is_hidden[offset] = true;
        }
        let stand_in = |offset: usize, char| is_hidden[offset].then(|| self.stand_ins.of(char))?;
        text.char_indices()
            .map(|(offset, char)| stand_in(offset, char).unwrap_or(char))
            .collect()
    }
}

/// The offset of the character that the template is least likely to act on: one that it does not
/// look for, as in `'<' in text`, and that has no case to change.
fn least_noticed(spelling: &str, sought_parts: &[&str]) -> usize {
    let parts = || {
        sought_parts
            .iter()
            .filter(|&&part| part != spelling && spelling.contains(part))
    };
    let notice = |char: char| {
        (
            parts().any(|part| part.contains(char)),
            char.is_alphabetic(),
        )
    };
    spelling
        .char_indices()
        .min_by_key(|&(_, char)| notice(char))
        .map_or(0, |(offset, _)| offset)
}

fn in_either_case(chars: impl Iterator<Item = char>) -> BTreeSet<char> {
    let chars = BTreeSet::from_iter(chars).into_iter();
    chars
        .flat_map(|char| {
            [char]
                .into_iter()
                .chain(char.to_lowercase())
                .chain(char.to_uppercase())
        })
        .collect()
}
