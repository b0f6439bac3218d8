//! The key-value cache.

use super::DecoderSpec;
use crate::{Error, Result};
use std::mem;
use tensorport_runtime::{self as runtime, Tensor};

/// The keys and values of the tokens that a [`Decoder`](crate::Decoder) has seen. A clone goes its
/// own way.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("KvCache({} of {capacity} tokens)", self.len())]
pub struct KvCache {
    /// Each layer's tensors, on its device. A step that fails takes them with it.
    pub(super) layers: Vec<Tensor>,
    pub(super) tokens: Vec<u32>,
    pub(super) capacity: usize,
    /// Each rope's cosines and sines at each position.
    pub(super) rotations: Vec<Tensor>,
    /// The length of text for which those were worked out.
    rotated_for: usize,
    /// The length that the text is known to reach.
    expected: usize,
}

impl KvCache {
    /// How many tokens it holds.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Whether it holds no token.
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// How many tokens it has room for.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.expected = 0;
    }

    /// Says that the text, which is given in pieces, has this many tokens. With
    /// [LongRoPE](crate::RopeScaling::LongRope), that spares running its first pieces twice.
    pub fn expect(&mut self, len: usize) {
        self.expected = len;
    }

    /// Moves one tensor at a time, so that the old and the new cache are never both in memory.
    pub(super) fn resize(&mut self, spec: &DecoderSpec, capacity: usize) -> Result<()> {
        let len = self.len();
        for (needed, limit) in [(capacity, spec.context), (len, capacity)] {
            if needed > limit {
                return Err(Error::ContextFull { needed, limit });
            }
        }
        if len > 0 && self.layers.len() != spec.layers.len() * spec.cache_parts().len() {
            return Err(Error::input("the cache is another decoder's"));
        }
        let rotations = rotations(spec, capacity, self.rotated_for)?;
        let tokens = mem::take(&mut self.tokens);
        let mut old = mem::take(&mut self.layers).into_iter();
        let fill = |new: runtime::Result<Tensor>| match old.next().filter(|_| len > 0) {
            Some(old) => new?.slice_scatter(&old.narrow(2, 0, len)?, 2, ..len, 1),
            None => new,
        };
        self.layers = zeros(spec, capacity).map(fill).collect::<Result<_, _>>()?;
        (self.tokens, self.capacity, self.rotations) = (tokens, capacity, rotations);
        Ok(())
    }

    /// Takes the angles for a text of `length`. If those are other angles, the keys that it holds
    /// are of no use, so it gives up its tokens to be run again.
    pub(super) fn rotate_for(&mut self, spec: &DecoderSpec, length: usize) -> Result<Vec<u32>> {
        let length = length.max(self.expected);
        let mut ropes = spec.ropes.iter();
        if ropes.all(|rope| rope.is_long(length) == rope.is_long(self.rotated_for)) {
            return Ok(Vec::new());
        }
        (self.rotations, self.rotated_for) = (rotations(spec, self.capacity, length)?, length);
        Ok(mem::take(&mut self.tokens))
    }

    /// Gives up its tensors, which are new if a failed step took the last ones.
    pub(super) fn take_layers(&mut self, spec: &DecoderSpec) -> runtime::Result<Vec<Tensor>> {
        match self.layers.is_empty() {
            true => zeros(spec, self.capacity).collect(),
            false => Ok(mem::take(&mut self.layers)),
        }
    }
}

fn zeros(spec: &DecoderSpec, capacity: usize) -> impl Iterator<Item = runtime::Result<Tensor>> {
    spec.layers.iter().flat_map(move |device| {
        let zeros =
            move |(size, dtype)| Tensor::zeros([1, spec.key_heads, capacity, size], dtype, device);
        spec.cache_parts().into_iter().map(zeros)
    })
}

fn rotations(spec: &DecoderSpec, capacity: usize, length: usize) -> runtime::Result<Vec<Tensor>> {
    let tables = spec.ropes.iter().map(|rope| {
        let table = rope.table(capacity, length);
        Tensor::from_slice(&table, [capacity, rope.size], &spec.device)?.to_dtype(spec.dtype)
    });
    tables.collect()
}

/// The most room that is made for an answer before it begins. A longer one grows the cache.
pub(crate) const FIRST_ROOM: usize = 512;

/// The next of 256, 512, 768, 1,024, 1,536, 2,048, 3,072 and so on. Each capacity needs plans of its
/// own, so there are few, and yet no more than a third of a large cache is spare.
pub(crate) fn capacity_for(tokens: usize) -> usize {
    tokens.next_multiple_of((tokens.next_power_of_two() / 4).max(256))
}
