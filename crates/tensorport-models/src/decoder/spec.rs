//! What must be known of a network to run it, and the tensors of its cache.

use super::Rope;
use tensorport_runtime::{DType, Device};

/// How many values of an 8-bit cache share a scale, if a head is a multiple of it.
const GROUP: usize = 32;

/// What must be known of a [`DecoderNetwork`](crate::DecoderNetwork) to give it a cache and to
/// check its tokens.
#[derive(Clone, Debug)]
pub struct DecoderSpec {
    /// How many logits it gives.
    pub vocabulary: usize,
    /// The most tokens that it can attend to.
    pub context: usize,
    /// How many heads its keys and values have. With grouped-query attention, the queries have more.
    pub key_heads: usize,
    /// The size of a head.
    pub head_size: usize,
    /// Its rotary embeddings, which its layers choose among.
    pub ropes: Vec<Rope>,
    /// The float in which it runs.
    pub dtype: DType,
    /// Whether the cache holds 8-bit integers with scales, rather than that float.
    pub quantized_cache: bool,
    /// Where it takes its tokens and gives its logits.
    pub device: Device,
    /// The device of each layer that keeps keys and values.
    pub layers: Vec<Device>,
}

impl DecoderSpec {
    /// The last size and the dtype of each of a layer's cache tensors.
    pub(super) fn cache_parts(&self) -> Vec<(usize, DType)> {
        let stored = if self.quantized_cache {
            DType::I8
        } else {
            self.dtype
        };
        cache_parts(self.head_size, stored)
    }
}

/// Keys and values, and if they are i8, the scales of each.
pub(crate) fn cache_parts(head_size: usize, stored: DType) -> Vec<(usize, DType)> {
    let mut parts = vec![(head_size, stored); 2];
    if stored == DType::I8 {
        parts.extend([(scale_groups(head_size), DType::F32); 2]);
    }
    parts
}

pub(super) fn scale_groups(head_size: usize) -> usize {
    match head_size.is_multiple_of(GROUP) {
        true => head_size / GROUP,
        false => 1,
    }
}

/// The bytes that one head of one layer caches for a token, stored as a float or as i8.
pub fn cache_bytes_per_head(head_size: usize, stored: DType) -> usize {
    let parts = cache_parts(head_size, stored).into_iter();
    parts.map(|(size, dtype)| dtype.bytes_for(size)).sum()
}
