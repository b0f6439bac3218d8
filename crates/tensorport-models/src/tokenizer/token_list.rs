//! A vocabulary in one string, which takes about 20 bytes a token and is quick to build.

use hashbrown::HashTable;
use std::hash::{BuildHasher, RandomState};

pub(super) struct TokenList {
    text: String,
    /// Where each token starts in `text`, and where the last one ends.
    bounds: Vec<usize>,
    ids: HashTable<u32>,
    hasher: RandomState,
}

impl TokenList {
    /// A token's id is its place. Of tokens with one spelling, the first is found.
    pub(super) fn new(tokens: impl ExactSizeIterator<Item = impl AsRef<str>>) -> Self {
        let (mut text, mut bounds) = (String::new(), Vec::with_capacity(tokens.len() + 1));
        bounds.push(0);
        for token in tokens {
            text += token.as_ref();
            bounds.push(text.len());
        }
        let spelling = |&id: &u32| &text[bounds[id as usize]..bounds[id as usize + 1]];
        let (mut ids, hasher) = (HashTable::with_capacity(bounds.len()), RandomState::new());
        let hash = |id: &u32| hasher.hash_one(spelling(id));
        // With the hashes at hand, the processor overlaps the table's cache misses.
        let hashes = Vec::from_iter((0..bounds.len() as u32 - 1).map(|id| hash(&id)));
        for (id, known) in (0..).zip(hashes) {
            ids.entry(known, |other| spelling(other) == spelling(&id), hash)
                .or_insert(id);
        }
        Self {
            text,
            bounds,
            ids,
            hasher,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub(super) fn get(&self, id: u32) -> Option<&str> {
        let &[start, end] = self.bounds.get(id as usize..)?.first_chunk()?;
        Some(&self.text[start..end])
    }

    pub(super) fn id(&self, token: &str) -> Option<u32> {
        let is_token = |&id: &u32| self.get(id) == Some(token);
        self.ids
            .find(self.hasher.hash_one(token), is_token)
            .copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.bounds.windows(2).map(|it| &self.text[it[0]..it[1]])
    }
}
