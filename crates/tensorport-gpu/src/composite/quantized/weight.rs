//! The packed form of a quantised weight, which every kernel here reads.
//!
//! A block is a body of whole 16-byte vectors, and a rest of up to 14 bytes at one end. The two go
//! to separate planes, in tiles of 8 rows: `[tile, block, vector, row, 16]` and
//! `[tile, block, row, rest]`. So each load is aligned, and the threads of a tile's rows read one
//! cache line together. Only whole bytes move, so the runtime can free the original.

use crate::plan::arguments;
use crate::shader::{Memory, prefetch_bytes};
use cubecl::prelude::*;
use std::ops::Range;
use tensorport_core::quant::{BlockLayout, Packing};

pub(super) const TILE_ROWS: usize = 8;
pub(super) const VECTOR: usize = 16;

/// The bytes of a block's body, which starts where the codes do or whole vectors before.
pub(super) fn body(layout: &BlockLayout) -> Range<usize> {
    let start = match layout.codes.packing {
        Packing::Fields(low, _) => low.offset % VECTOR,
        _ => 0,
    };
    start..start + (layout.bytes - start) / VECTOR * VECTOR
}

pub(super) fn rest(layout: &BlockLayout) -> Range<usize> {
    match body(layout) {
        Range { start: 0, end } => end..layout.bytes,
        Range { start, .. } => 0..start,
    }
}

/// The bytes of the rest that one load takes.
pub(super) fn rest_vector(layout: &BlockLayout) -> usize {
    1 << (rest(layout).len() | 8).trailing_zeros()
}

/// Which of the words that [`Weight::load`] gives has this byte of the block, and at which bit.
pub(super) fn locate(layout: &BlockLayout, byte: usize) -> (usize, usize) {
    let body = body(layout);
    let (first, at, per_word) = match body.contains(&byte) {
        true => (0, byte - body.start, 4),
        false => (
            body.len() / 4,
            byte - rest(layout).start,
            rest_vector(layout).min(4),
        ),
    };
    (first + at / per_word, 8 * (at % per_word))
}

arguments! {
    /// [`Tiles`](super::tiles::Tiles), as a kernel reads them.
    pub(super) struct Weight from WeightArgs {
        pub bodies: Memory,
        pub rests: ComptimeOption<Memory>,
        /// Present if the weight is not packed.
        pub row_stride: ComptimeOption<usize>,
        /// The rows at hand.
        pub first: usize,
        pub end: usize,
        pub blocks: usize,
    } comptime {
        pub layout: BlockLayout,
    }
}

#[cube]
impl Weight {
    /// The words of a block: see [`locate`]. A row or a block that is not at hand gives another.
    pub fn load(&self, row: usize, block: usize) -> Sequence<u32> {
        let layout = comptime![self.layout];
        let body = comptime![body(&layout).len()];
        let rest = comptime![rest(&layout).len()];
        let row = min(row - self.first, self.end - self.first - 1usize);
        let block = min(block, self.blocks - 1usize);
        let mut words = Sequence::<u32>::new();
        #[comptime]
        if let ComptimeOption::Some(row_stride) = &self.row_stride {
            let origin = row * *row_stride + block * comptime![layout.bytes];
            #[unroll]
            for at in 0..comptime![body / 4 + rest / rest_vector(&layout).min(4)] {
                let mut word = 0u32;
                #[unroll]
                for byte in 0..comptime![layout.bytes] {
                    let place = comptime![locate(&layout, byte)];
                    if comptime![place.0 == at] {
                        word |= self.bodies.load::<u32>(origin + byte) << comptime![place.1 as u32];
                    }
                }
                words.push(word);
            }
        } else {
            let (at, lane) = (row / TILE_ROWS * self.blocks + block, row % TILE_ROWS);
            let parts = comptime![VECTOR / self.bodies.format.vec_size];
            let part = UNIT_POS as usize % parts;
            let origin = at * comptime![TILE_ROWS * body] + lane * VECTOR + part * 4usize;
            #[unroll]
            for vector in 0..comptime![body / VECTOR] {
                let ahead = comptime![vector * TILE_ROWS * parts];
                let loaded = self.bodies.load_words_ahead(origin, ahead);
                #[unroll]
                for word in 0..4usize {
                    let word = comptime![word / parts];
                    words.push(loaded[word]);
                }
            }
            #[comptime]
            if let ComptimeOption::Some(rests) = &self.rests {
                let step = comptime![rest_vector(&layout)];
                #[unroll]
                for vector in 0..comptime![rest / step] {
                    for word in rests.load_words_ahead((at * TILE_ROWS + lane) * rest, vector) {
                        // All that codes keep in the rest is one bit each.
                        words.push(word >> (part * 4usize) as u32);
                    }
                }
            }
        }
        words
    }

    /// Brings the tiles that hold these rows, which are at hand, into the L2 cache.
    pub fn prefetch(&self, start: usize, end: usize) {
        let layout = comptime![self.layout];
        let first = (start - self.first) / TILE_ROWS * self.blocks;
        let last = (end - self.first).div_ceil(TILE_ROWS) * self.blocks;
        let body = comptime![TILE_ROWS * body(&layout).len()];
        prefetch_bytes(&self.bodies, first * body, (last - first) * body);
        #[comptime]
        if let ComptimeOption::Some(rests) = &self.rests {
            let rest = comptime![TILE_ROWS * rest(&layout).len()];
            let skew = (rests.offset + first * rest) % VECTOR;
            let bytes = ((last - first) * rest + skew).div_ceil(VECTOR) * VECTOR;
            prefetch_bytes(rests, first * rest - skew, bytes);
        }
    }
}
