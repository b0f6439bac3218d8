//! A tile of a GEMV's results: the loads of its weights, its products, and their reduction.

use crate::composite::ptx;
use crate::operand::Matrix;
use crate::plan::GROUP_SIZE;
use crate::shader::{prefetch, target};
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// Whether one vector of the rhs holds all of the columns.
    pub along_n: bool,
    /// The vectors along k that a thread loads at once.
    pub steps: usize,
    /// Whether the rhs is the first to leave the caches, so that what is read again stays there.
    pub streams: bool,
}

impl Tile {
    pub fn results(self) -> usize {
        self.rows * self.columns
    }

    /// The loads of an rhs at one place along k.
    fn loads(self) -> usize {
        if self.along_n { 1 } else { self.columns }
    }
}

/// The columns of an rhs that a tile has.
#[derive(CubeType)]
pub(super) struct Columns {
    pub rhs: Matrix,
    pub first: usize,
    pub last: usize,
    /// Where their sums start.
    #[cube(comptime)]
    pub base: usize,
    #[cube(comptime)]
    pub tile: Tile,
}

#[cube]
impl Columns {
    fn position(&self, load: usize, at: usize) -> usize {
        self.rhs.position(min(self.first + load, self.last), at)
    }

    pub fn prefetch(&self, at: usize) {
        #[unroll]
        for load in 0..comptime![self.tile.loads()] {
            prefetch(&self.rhs.memory, self.position(load, at));
        }
    }

    /// Starts the loads at one place along k.
    pub fn fetch(&self, at: usize) -> Sequence<Sequence<u32>> {
        let mut vectors = Sequence::<Sequence<u32>>::new();
        #[unroll]
        for load in 0..comptime![self.tile.loads()] {
            let position = self.position(load, at);
            if comptime![self.tile.streams && self.rhs.memory.format.bytes() == 16] {
                vectors.push(ptx::load_once(&self.rhs.memory, position));
            } else {
                vectors.push(self.rhs.memory.load_words(position));
            }
        }
        vectors
    }

    /// Adds the products of what was fetched with `values`, a vector of each row, if it `counts`.
    pub fn multiply(
        &self,
        fetched: &Sequence<Sequence<u32>>,
        values: &Array<f32>,
        counts: bool,
        sums: &mut Array<f32>,
    ) {
        let tile = comptime![self.tile];
        let vec_size = comptime![if tile.along_n {
            1
        } else {
            self.rhs.memory.format.vec_size
        }];
        #[unroll]
        for load in 0..tile.loads() {
            let weights = self.rhs.memory.numbers::<f32>(&fetched[load]);
            #[unroll]
            for row in 0..tile.rows {
                #[unroll]
                for j in 0..comptime![tile.columns / tile.loads()] {
                    let result = comptime![self.base + row * tile.columns + load + j];
                    let mut sum = sums[result];
                    // The rhs vector lies along k (`j` is 0) or along n (`i` is 0).
                    #[unroll]
                    for i in 0..vec_size {
                        sum = fma(values[row * vec_size + i], weights[i + j], sum);
                    }
                    sums[result] = select(counts, sum, sums[result]);
                }
            }
        }
    }
}

/// The sums of a group's tiles, with one term for each subgroup that shares a tile.
#[derive(CubeType)]
pub(super) struct Totals {
    terms: Shared<[f32]>,
    /// Where the terms of this thread's tile start, and how many it has.
    first: usize,
    count: usize,
}

#[cube]
impl Totals {
    /// Every thread of the group must call it.
    pub fn new(sums: &mut Array<f32>, lane_bits: u32) -> Totals {
        let sum_count = sums.len().comptime();
        let device = target().comptime();
        let shuffle_bits = comptime![device.shuffle_width().ilog2()];
        #[unroll]
        for bit in 0..shuffle_bits {
            #[unroll]
            for at in 0..sum_count {
                let other = plane_shuffle_xor(sums[at], 1u32 << bit);
                sums[at] += select(bit < lane_bits, other, 0f32);
            }
        }
        let reduced_bits = min(lane_bits, shuffle_bits);
        let term = (UNIT_POS >> reduced_bits) as usize;
        let mut terms = Shared::<[f32]>::new_slice(sum_count * GROUP_SIZE);
        if UNIT_POS & ((1u32 << reduced_bits) - 1u32) == 0u32 {
            #[unroll]
            for at in 0..sum_count {
                terms[at * GROUP_SIZE + term] = sums[at];
            }
        }
        sync_cube();
        let count = (1u32 << (lane_bits - reduced_bits)) as usize;
        Totals {
            terms,
            first: term & !(count - 1usize),
            count,
        }
    }

    pub fn get(&self, at: usize) -> f32 {
        let device = target().comptime();
        // A fixed count spares the code of a loop, where it is small.
        let most = comptime![GROUP_SIZE / device.shuffle_width() as usize];
        let count = if comptime![most <= 8] {
            most.runtime()
        } else {
            self.count
        };
        let mut total = 0f32;
        for term in 0..count {
            let position = at * GROUP_SIZE + self.first + (term & (self.count - 1usize));
            total += select(term < self.count, self.terms[position], 0f32);
        }
        total
    }
}
