//! Attention as every kernel sees it: a head's matrices, which keys a query sees, and their scores.

use super::operands::{Masking, Operands};
use crate::operand::{Matrices, Matrix, minus_infinity};
use crate::plan::{LaunchScalar, arguments};
use crate::shader::{Bits, Divisor, Memory, Shape, apply, prefetch};
use cubecl::prelude::*;
use tensorport_core::{DType, op::UnaryOp};

impl Operands {
    /// The kernel's argument, with these vector sizes.
    pub fn attention(&self, [query, key, value]: [usize; 3]) -> AttentionArgs {
        let scales = |at: usize, dim: usize| {
            self.scales.as_ref().map(|scales| ScalesArgs {
                factors: scales[at].read(1).matrices(),
                run: dim / scales[at].shape()[3],
            })
        };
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
            key_scales: scales(0, self.head_dim()),
            value_scales: scales(1, self.value_dim()),
            mask: self.mask.as_ref().map(|mask| mask.read(1).matrices()),
            lengths: self.lengths.as_ref().map(|lengths| lengths.read(1)),
            length_stride: self.lengths.as_ref().map_or(0, |lengths| lengths.stride(0)),
            window: self.window.map(|window| window.min(self.keys())),
            cap_bits: self.softcap.then_some(LaunchScalar(1)),
            masking: self.masking(),
        }
    }
}

arguments! {
    struct Scales from ScalesArgs {
        factors: Matrices,
        /// The elements that share a factor.
        run: Divisor,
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
        key_scales: ComptimeOption<Scales>,
        value_scales: ComptimeOption<Scales>,
        mask: ComptimeOption<Matrices>,
        lengths: ComptimeOption<Memory>,
        length_stride: usize,
        window: ComptimeOption<usize>,
        cap_bits: ComptimeOption<Bits>,
    } comptime {
        pub masking: Masking,
    }
}

/// One head of one batch entry. Its keys are counted from the first that any query sees.
#[derive(CubeType)]
pub(super) struct Head {
    pub number: usize,
    pub at: Sequence<usize>,
    /// The coordinates of its key head.
    pub shared: Sequence<usize>,
    /// The keys before every query's window.
    pub skipped: usize,
    pub query: Matrix,
    pub key: Matrix,
    pub value: Matrix,
    /// No query sees a key from here on, so keys, values and the mask may hold anything.
    pub length: usize,
}

#[cube]
impl Attention {
    pub fn head(&self, number: usize) -> Head {
        let at = self.heads.coordinates(number);
        let shared = seq![at[0usize], self.gqa_group.quotient(at[1usize])];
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
        let skipped = self.window_start(self.keys_before(length, 0usize));
        Head {
            number,
            query: self.query.at(&at),
            key: self.key.at(&shared).below(skipped),
            value: self.value.at(&shared).below(skipped),
            length: length - skipped,
            skipped,
            shared,
            at,
        }
    }

    /// Brings a vector of a key and of its value into the L2 cache, before the length is known.
    pub fn prefetch(&self, number: usize, key: usize, column: usize) {
        let at = self.heads.coordinates(number);
        let shared = seq![at[0usize], self.gqa_group.quotient(at[1usize])];
        let keys = self.key.at(&shared);
        let values = self.value.at(&shared);
        if column < min(self.head_dim, self.value_dim) {
            prefetch(&keys.memory, keys.position(key, column));
            prefetch(&values.memory, values.position(key, column));
        }
    }

    /// A vector of a key, dequantised.
    pub fn load_key(&self, head: &Head, key: usize, column: usize) -> Array<f32> {
        dequantized(&head.key, &self.key_scales, head, key, column)
    }

    pub fn load_value(&self, head: &Head, key: usize, column: usize) -> Array<f32> {
        dequantized(&head.value, &self.value_scales, head, key, column)
    }

    fn keys_before(&self, length: usize, query: usize) -> usize {
        let masking = comptime![self.masking];
        if masking.causal && masking.lengths {
            min(
                length,
                max(query + 1usize + length, self.queries) - self.queries,
            )
        } else if masking.causal {
            min(length, query + 1usize)
        } else {
            length
        }
    }

    /// Where the keys end that a query may see.
    pub fn visible(&self, head: &Head, query: usize) -> usize {
        self.keys_before(head.length, query)
    }

    /// Where they start, if they end at `visible`.
    pub fn window_start(&self, visible: usize) -> usize {
        #[comptime]
        match &self.window {
            ComptimeOption::Some(window) => max(visible, *window) - *window,
            ComptimeOption::None => 0usize.runtime(),
        }
    }

    /// The start of the first tile of keys in a query's window.
    pub fn first_tile(&self, head: &Head, query: usize, #[comptime] tile_keys: usize) -> usize {
        self.window_start(self.visible(head, query)) / tile_keys * tile_keys
    }

    /// `score`, or -∞ for a key that lies outside those that end at `visible`.
    pub fn within(&self, visible: usize, key: usize, score: f32) -> f32 {
        let mut is_seen = key < visible;
        if comptime![self.masking.window] {
            is_seen = is_seen && key >= self.window_start(visible);
        }
        select(is_seen, score, minus_infinity())
    }

    /// A dot product, scaled and capped, times `unit`.
    pub fn scaled(&self, dot: f32, #[comptime] unit: f32) -> f32 {
        let scale = f32::reinterpret(self.scale_bits.low);
        #[comptime]
        match &self.cap_bits {
            ComptimeOption::Some(bits) => {
                let cap = f32::reinterpret(bits.low);
                apply::<f32>(UnaryOp::Tanh, dot * (scale / cap)) * cap * unit
            }
            ComptimeOption::None => dot * (scale * unit),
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

    /// Whether a mask that all queries share hides this key.
    pub fn is_padding(&self, head: &Head, key: usize) -> bool {
        if comptime![self.masking.has_key_padding()] {
            is_hidden(self.masked(head, 0usize, key, 0f32))
        } else {
            false.runtime()
        }
    }

    /// The score for a query's dot product with a key, which may be beyond the last.
    pub fn score(&self, head: &Head, query: usize, key: usize, dot: f32) -> f32 {
        let score = self.masked(head, query, key, self.scaled(dot, 1f32));
        self.within(self.visible(head, query), key, score)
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

#[cube]
fn dequantized(
    matrix: &Matrix,
    scales: &ComptimeOption<Scales>,
    head: &Head,
    key: usize,
    column: usize,
) -> Array<f32> {
    let mut values = matrix.load(key, column);
    #[comptime]
    if let ComptimeOption::Some(scales) = scales {
        let factors = scales.factors.at(&head.shared);
        let factor = factors.load(head.skipped + key, scales.run.quotient(column));
        #[unroll]
        for i in 0..matrix.memory.vec_size().comptime() {
            values[i] *= factor[0usize];
        }
    }
    values
}

/// Whether a score is -∞. Fast maths may fold a comparison of floats with it, but not of bits.
#[cube]
fn is_hidden(score: f32) -> bool {
    u32::reinterpret(score) == 0xff80_0000u32
}

/// The reciprocal of a softmax's sum. A query that saw no key has an output of 0, which stays.
#[cube]
pub(super) fn normalizer(sum: f32) -> f32 {
    1f32 / select(u32::reinterpret(sum) == 0u32, 1f32, sum)
}
