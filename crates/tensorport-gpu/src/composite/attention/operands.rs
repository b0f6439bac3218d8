//! The operands of attention and their masks, as the host and as every kernel sees them.

use crate::operand::{Matrices, Matrix, minus_infinity};
use crate::plan::{LaunchScalar, View, arguments};
use crate::shader::{Bits, Divisor, Memory, Shape};
use cubecl::prelude::*;
use tensorport_core::DType;

/// What decides which keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Masking {
    pub mask: Option<Mask>,
    pub causal: bool,
    pub lengths: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Mask {
    /// One row serves every query.
    KeyPadding,
    PerQuery,
}

impl Mask {
    pub fn of(view: &View) -> Self {
        if view.shape()[2] == 1 || view.strides()[2] == 0 {
            Self::KeyPadding
        } else {
            Self::PerQuery
        }
    }
}

impl Masking {
    pub fn has_key_padding(self) -> bool {
        self.mask == Some(Mask::KeyPadding)
    }
}

/// The host's side of [`Attention`]. The output's axes are ordered as the query's.
pub(super) struct Operands<'a> {
    pub query: &'a View,
    pub key: &'a View,
    pub value: &'a View,
    pub mask: Option<&'a View>,
    pub lengths: Option<&'a View>,
    pub output: &'a View,
    pub masking: Masking,
}

impl Operands<'_> {
    /// The heads of all batch entries.
    pub fn heads(&self) -> usize {
        self.query.shape()[..2].iter().product()
    }

    pub fn queries(&self) -> usize {
        self.query.shape()[2]
    }

    pub fn keys(&self) -> usize {
        self.key.shape()[2]
    }

    pub fn head_dim(&self) -> usize {
        self.query.shape()[3]
    }

    pub fn value_dim(&self) -> usize {
        self.value.shape()[3]
    }

    /// The sizes whose product counts the multiply-adds.
    pub fn work(&self) -> [usize; 4] {
        [
            self.heads(),
            self.queries(),
            self.keys(),
            self.head_dim() + self.value_dim(),
        ]
    }

    /// The kernel's argument, with these vector sizes.
    pub fn attention(&self, [query, key, value]: [usize; 3]) -> AttentionArgs {
        AttentionArgs {
            heads: self.query.shape()[..2].into(),
            gqa_group: self.query.shape()[1] / self.key.shape()[1],
            queries: self.queries(),
            keys: self.keys(),
            head_dim: self.head_dim(),
            value_dim: self.value_dim(),
            scale_bits: LaunchScalar(0),
            query: self.query.read(query).matrices(),
            key: self.key.read(key).matrices(),
            value: self.value.read(value).matrices(),
            mask: self.mask.map(|mask| mask.read(1).matrices()),
            lengths: self.lengths.map(|lengths| lengths.read(1)),
            length_stride: self.lengths.map_or(0, |lengths| lengths.stride(0)),
            masking: self.masking,
        }
    }
}

arguments! {
    pub(super) struct Attention from AttentionArgs {
        heads: Shape,
        /// The heads that share a key head.
        gqa_group: Divisor,
        pub queries: usize,
        keys: usize,
        pub head_dim: usize,
        pub value_dim: usize,
        scale_bits: Bits,
        query: Matrices,
        key: Matrices,
        value: Matrices,
        mask: ComptimeOption<Matrices>,
        lengths: ComptimeOption<Memory>,
        length_stride: usize,
    } comptime {
        pub masking: Masking,
    }
}

/// One head of one batch entry.
#[derive(CubeType)]
pub(super) struct Head {
    pub at: Sequence<usize>,
    pub query: Matrix,
    pub key: Matrix,
    pub value: Matrix,
    /// No query sees a key from here on, so keys, values and the mask may hold anything.
    pub length: usize,
}

#[cube]
impl Attention {
    pub fn scale(&self) -> f32 {
        f32::reinterpret(self.scale_bits.low)
    }

    pub fn head(&self, number: usize) -> Head {
        let at = self.heads.coordinates(number);
        let mut shared = Sequence::<usize>::new();
        shared.push(at[0usize]);
        shared.push(self.gqa_group.quotient(at[1usize]));
        let masking = comptime![self.masking];
        let mut length = self.keys;
        if masking.causal && !masking.lengths {
            length = min(length, self.queries);
        }
        #[comptime]
        if let ComptimeOption::Some(lengths) = &self.lengths {
            let stated = max(lengths.load::<i32>(at[0usize] * self.length_stride), 0i32);
            length = min(length, usize::cast_from(stated));
        }
        let query = self.query.at(&at);
        Head {
            query,
            key: self.key.at(&shared),
            value: self.value.at(&shared),
            length,
            at,
        }
    }

    /// How many of the first keys a query may see.
    pub fn visible(&self, head: &Head, query: usize) -> usize {
        let masking = comptime![self.masking];
        if masking.causal && masking.lengths {
            min(
                head.length,
                max(query + 1usize + head.length, self.queries) - self.queries,
            )
        } else if masking.causal {
            min(head.length, query + 1usize)
        } else {
            head.length
        }
    }

    /// Applies any mask to a scaled score. The query and the key may be beyond the last.
    pub fn masked(&self, head: &Head, query: usize, key: usize, score: f32) -> f32 {
        #[comptime]
        match &self.mask {
            ComptimeOption::Some(masks) => {
                let mask = masks.at(&head.at);
                let row = if comptime![self.masking.has_key_padding()] {
                    0usize.runtime()
                } else {
                    min(query, self.queries - 1usize)
                };
                let position = mask.position(row, min(key, self.keys - 1usize));
                if comptime![mask.memory.format.dtype == DType::Bool] {
                    select(
                        mask.memory.get(position).low != 0u32,
                        score,
                        minus_infinity(),
                    )
                } else {
                    let bias = mask.memory.load::<f32>(position);
                    select(is_hidden(bias), bias, score + bias)
                }
            }
            ComptimeOption::None => score,
        }
    }

    /// Whether a [`Mask::KeyPadding`] hides this key.
    pub fn is_padding(&self, head: &Head, key: usize) -> bool {
        is_hidden(self.masked(head, 0usize, key, 0f32))
    }

    /// The score for a query's dot product with a key, which may be beyond the last.
    pub fn score(&self, head: &Head, query: usize, key: usize, dot: f32) -> f32 {
        let score = self.masked(head, query, key, dot * self.scale());
        select(key < self.visible(head, query), score, minus_infinity())
    }

    /// The head and the first query of the thread group with this number.
    ///
    /// Later queries see more keys under a causal mask, so theirs are the first groups to start.
    /// Otherwise the groups of one head run together, and find its keys in the cache.
    pub fn query_tile(&self, group: usize, #[comptime] tile_queries: usize) -> (usize, usize) {
        let tiles = self.queries.div_ceil(tile_queries);
        if comptime![self.masking.causal] {
            (
                group % self.heads.count,
                (tiles - 1usize - group / self.heads.count) * tile_queries,
            )
        } else {
            (group / tiles, group % tiles * tile_queries)
        }
    }
}

/// Whether a score is -∞. Fast maths may fold a comparison of floats with it, but not of bits.
#[cube]
pub(super) fn is_hidden(score: f32) -> bool {
    u32::reinterpret(score) == 0xff80_0000u32
}

/// The reciprocal of a softmax's sum. A query that saw no key has an output of 0, which stays.
#[cube]
pub(super) fn normalizer(sum: f32) -> f32 {
    1f32 / select(u32::reinterpret(sum) == 0u32, 1f32, sum)
}
