//! The key-value cache.

use crate::{Error, Result};
use std::fmt;
use tensorport_runtime::Tensor;

/// The keys and values of the tokens that a [`Decoder`](crate::Decoder) has seen. A clone goes its
/// own way.
#[derive(Clone)]
pub struct KvCache {
    /// Each layer's keys, then its values. A step that fails takes them with it.
    pub(super) layers: Vec<Tensor>,
    /// The rotary embedding's cosines and sines at each position, if the network has one.
    pub(super) rotations: Option<Tensor>,
    pub(super) capacity: usize,
    pub(super) len: usize,
}

impl KvCache {
    /// How many tokens it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds no token.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many tokens it has room for.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// This cache, with the tokens of another of the same decoder's, which must fit.
    pub fn filled_from(self, old: &Self) -> Result<Self> {
        if old.is_empty() {
            return Ok(self);
        }
        if self.layers.len() != old.layers.len() {
            return Err(Error::input(
                "the cache was emptied, or is another decoder's",
            ));
        }
        let fill = |(new, part): (Tensor, &Tensor)| {
            new.slice_scatter(&part.narrow(2, 0, old.len)?, 2, ..old.len, 1)
        };
        let layers = self
            .layers
            .into_iter()
            .zip(&old.layers)
            .map(fill)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            layers,
            len: old.len,
            ..self
        })
    }
}

impl fmt::Debug for KvCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KvCache({} of {} tokens)", self.len, self.capacity)
    }
}
