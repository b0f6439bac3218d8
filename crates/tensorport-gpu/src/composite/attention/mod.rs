//! Flash attention with online softmax. Each kernel walks the keys in tiles, and keeps for each
//! query the largest score so far, the sum of the weights `exp(score - max)`, and the weighted sum
//! of the values. With GQA, the heads of a group read the same keys, each by itself.
//!
//! A hidden key's score is replaced by -∞, whatever it was. Its weight of 0 would not hide a NaN in
//! its value, so each kernel skips the values that are padding, or takes zeros for them.

mod flash_decoding;
mod flash_register_tiles;
mod flash_tensor_cores;

use super::operand::{Matrices, MatricesExpand, Matrix, minus_infinity, optional};
use crate::compile::Arguments;
use crate::plan::{Pass, Plan, Planned, View};
use crate::shader::{Divisor, Memory, Shape};
use cubecl::prelude::*;
use tensorport_core::DType;

/// What decides which keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Masking {
    mask: Option<Mask>,
    causal: bool,
    lengths: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Mask {
    /// One row serves every query.
    KeyPadding,
    PerQuery,
}

impl Mask {
    fn of(view: &View) -> Self {
        if view.shape()[2] == 1 || view.strides()[2] == 0 {
            Self::KeyPadding
        } else {
            Self::PerQuery
        }
    }
}

impl Masking {
    fn has_key_padding(self) -> bool {
        self.mask == Some(Mask::KeyPadding)
    }
}

pub(super) fn attention(plan: &mut Plan<'_>, mask: bool, causal: bool, lengths: bool) -> Planned {
    let mut views = plan.inputs();
    let masking = Masking { mask: mask.then(|| Mask::of(&views[3])), causal, lengths };
    views.push(plan.output(0).permute(&[0, 2, 1, 3])?);
    for views in plan.split(views, 0..1)? {
        let operands = Operands {
            query: &views[0],
            key: &views[1],
            value: &views[2],
            mask: mask.then(|| &views[3]),
            lengths: lengths.then(|| &views[views.len() - 2]),
            output: &views[views.len() - 1],
            masking,
        };
        if flash_decoding::suits(&operands) {
            flash_decoding::run(plan, &operands)?;
        } else if flash_tensor_cores::suits(plan.target, &operands) {
            flash_tensor_cores::run(plan, &operands)?;
        } else {
            flash_register_tiles::run(plan, &operands)?;
        }
    }
    Ok(())
}

/// The host's side of [`Attention`]. The output's axes are ordered as the query's.
struct Operands<'a> {
    query: &'a View,
    key: &'a View,
    value: &'a View,
    mask: Option<&'a View>,
    lengths: Option<&'a View>,
    output: &'a View,
    masking: Masking,
}

impl Operands<'_> {
    /// The heads of all batch entries.
    fn heads(&self) -> usize {
        self.query.shape()[..2].iter().product()
    }

    fn queries(&self) -> usize {
        self.query.shape()[2]
    }

    fn keys(&self) -> usize {
        self.key.shape()[2]
    }

    fn head_dim(&self) -> usize {
        self.query.shape()[3]
    }

    fn value_dim(&self) -> usize {
        self.value.shape()[3]
    }

    /// Gives what [`AttentionExpand::take`] takes, with these lanes for the query, key and value.
    fn bind(&self, pass: &mut Pass, lanes: [usize; 3]) {
        let per_score = self.head_dim() + self.value_dim();
        pass.multiply_adds([self.heads(), self.queries(), self.keys(), per_score]);
        pass.shape(&self.query.shape()[..2]).divisor(self.query.shape()[1] / self.key.shape()[1]);
        pass.size(self.queries())
            .size(self.keys())
            .size(self.head_dim())
            .size(self.value_dim())
            .scalar(0);
        for (view, lanes) in [self.query, self.key, self.value].into_iter().zip(lanes) {
            pass.read_matrices(view, lanes);
        }
        if let Some(mask) = self.mask {
            pass.read_matrices(mask, 1);
        }
        if let Some(lengths) = self.lengths {
            pass.read(lengths, 1);
        }
        pass.stride(self.lengths.map_or(0, |lengths| lengths.strides()[0]));
    }
}

#[derive(CubeType)]
struct Attention {
    heads: Shape,
    /// The heads that share a key head.
    gqa_group: Divisor,
    queries: usize,
    keys: usize,
    head_dim: usize,
    value_dim: usize,
    scale_bits: u32,
    query: Matrices,
    key: Matrices,
    value: Matrices,
    mask: ComptimeOption<Matrices>,
    lengths: ComptimeOption<Memory>,
    length_step: usize,
    #[cube(comptime)]
    masking: Masking,
}

impl AttentionExpand {
    fn take(arguments: &mut Arguments<'_>, masking: Masking) -> Self {
        Self {
            heads: arguments.shape(),
            gqa_group: arguments.divisor(),
            queries: arguments.size(),
            keys: arguments.size(),
            head_dim: arguments.size(),
            value_dim: arguments.size(),
            scale_bits: arguments.scalar().low,
            query: MatricesExpand::take(arguments),
            key: MatricesExpand::take(arguments),
            value: MatricesExpand::take(arguments),
            mask: optional(masking.mask.is_some(), || MatricesExpand::take(arguments)),
            lengths: optional(masking.lengths, || arguments.memory()),
            length_step: arguments.size(),
            masking,
        }
    }
}

/// One head of one batch entry.
#[derive(CubeType)]
struct Head {
    at: Sequence<usize>,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    /// No query sees a key from here on, so keys, values and the mask may hold anything.
    length: usize,
}

#[cube]
impl Attention {
    fn scale(&self) -> f32 {
        f32::reinterpret(self.scale_bits)
    }

    fn head(&self, number: usize) -> Head {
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
            let stated = max(lengths.load::<i32>(at[0usize] * self.length_step), 0i32);
            length = min(length, usize::cast_from(stated));
        }
        let query = self.query.at(&at);
        Head { query, key: self.key.at(&shared), value: self.value.at(&shared), length, at }
    }

    /// How many of the first keys a query may see.
    fn visible(&self, head: &Head, query: usize) -> usize {
        let masking = comptime![self.masking];
        if masking.causal && masking.lengths {
            min(head.length, max(query + 1usize + head.length, self.queries) - self.queries)
        } else if masking.causal {
            min(head.length, query + 1usize)
        } else {
            head.length
        }
    }

    /// Applies any mask to a scaled score. The query and the key may be beyond the last.
    fn masked(&self, head: &Head, query: usize, key: usize, score: f32) -> f32 {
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
                    select(mask.memory.get(position).low != 0u32, score, minus_infinity())
                } else {
                    let bias = mask.memory.load::<f32>(position);
                    select(is_hidden(bias), bias, score + bias)
                }
            }
            ComptimeOption::None => score,
        }
    }

    /// Whether a [`Mask::KeyPadding`] hides this key.
    fn is_padding(&self, head: &Head, key: usize) -> bool {
        is_hidden(self.masked(head, 0usize, key, 0f32))
    }

    /// The score for a query's dot product with a key, which may be beyond the last.
    fn score(&self, head: &Head, query: usize, key: usize, dot: f32) -> f32 {
        let score = self.masked(head, query, key, dot * self.scale());
        select(key < self.visible(head, query), score, minus_infinity())
    }

    /// The head and the first query of the thread group with this number.
    ///
    /// Later queries see more keys under a causal mask, so theirs are the first groups to start.
    /// Otherwise the groups of one head run together, and find its keys in the cache.
    fn query_tile(&self, group: usize, #[comptime] tile_queries: usize) -> (usize, usize) {
        let tiles = self.queries.div_ceil(tile_queries);
        if comptime![self.masking.causal] {
            (group % self.heads.count, (tiles - 1usize - group / self.heads.count) * tile_queries)
        } else {
            (group / tiles, group % tiles * tile_queries)
        }
    }
}

/// Whether a score is -∞. Fast maths may fold a comparison of floats with it, but not of bits.
#[cube]
fn is_hidden(score: f32) -> bool {
    u32::reinterpret(score) == 0xff80_0000u32
}

/// The reciprocal of a softmax's sum. A query that saw no key has an output of 0, which stays.
#[cube]
fn normalizer(sum: f32) -> f32 {
    1f32 / select(u32::reinterpret(sum) == 0u32, 1f32, sum)
}
