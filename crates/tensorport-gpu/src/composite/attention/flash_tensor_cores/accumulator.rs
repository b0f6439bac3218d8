//! A thread's share of the online softmax and of the output, in the layout of `mma`'s accumulator.
//!
//! A thread has two rows of each m-tile, and four neighbouring lanes share a row. Scores leave the
//! first GEMM in the layout that the second takes, so they never touch memory.

use super::config::{Config, load_block};
use crate::composite::attention::head::{Attention, Head, normalizer};
use crate::composite::attention::splits::Destination;
use crate::composite::ptx::{self, Fragment};
use crate::operand::Matrix;
use cubecl::prelude::*;
use std::f32::consts::{LN_2, LOG2_E};

/// The position, among `per_tile` values for each m-tile, of the `at`th that belongs to `row`.
fn in_row(row: usize, at: usize, per_tile: usize) -> usize {
    row / 2 * per_tile + at / 2 * 4 + row % 2 * 2 + at % 2
}

#[derive(CubeType)]
pub(super) struct Accumulator {
    first_query: usize,
    row_max: Array<f32>,
    row_sum: Array<f32>,
    pub output: Array<f32>,
    #[cube(comptime)]
    config: Config,
}

#[cube]
impl Accumulator {
    pub fn new(first_query: usize, #[comptime] config: Config) -> Accumulator {
        let mut row_max = Array::<f32>::new(2 * config.m_tiles);
        #[unroll]
        for row in 0..2 * config.m_tiles {
            row_max[row] = f32::MIN;
        }
        let row_sum = Array::<f32>::new(2 * config.m_tiles);
        let output = Array::<f32>::new(config.m_tiles * config.outputs());
        Accumulator {
            first_query,
            row_max,
            row_sum,
            output,
            config,
        }
    }

    /// Scales and masks dot products. Only an edge tile crosses the length, the causal diagonal
    /// or the start of a window.
    pub fn score(
        &self,
        attention: &Attention,
        head: &Head,
        start: usize,
        is_edge: bool,
        scores: &mut Array<f32>,
    ) {
        let config = comptime![self.config];
        let unit = comptime![if config.additive { 1.0 } else { LOG2_E }];
        let first_key = start + UNIT_POS as usize % 4usize * 2usize;
        #[unroll]
        for row in 0..2 * config.m_tiles {
            let query = self.first_query + 8 * row;
            #[unroll]
            for at in 0..config.scores() / 2 {
                let own = comptime![in_row(row, at, config.scores())];
                let key = first_key + (at / 2 * 8 + at % 2);
                scores[own] =
                    attention.masked(head, query, key, attention.scaled(scores[own], unit));
            }
        }
        if is_edge {
            #[unroll]
            for row in 0..2 * config.m_tiles {
                let visible = attention.visible(head, self.first_query + 8 * row);
                #[unroll]
                for at in 0..config.scores() / 2 {
                    let own = comptime![in_row(row, at, config.scores())];
                    let key = first_key + (at / 2 * 8 + at % 2);
                    scores[own] = attention.within(visible, key, scores[own]);
                }
            }
        }
    }

    fn weight(&self, below_max: f32) -> f32 {
        if comptime![self.config.additive] {
            ptx::exp2(below_max * LOG2_E)
        } else {
            ptx::exp2(below_max)
        }
    }

    /// Turns scores into weights, and rescales the output to the new maximum.
    pub fn softmax(&mut self, scores: &mut Array<f32>) {
        let config = comptime![self.config];
        #[unroll]
        for row in 0..2 * config.m_tiles {
            let mut new_max = self.row_max[row];
            #[unroll]
            for at in 0..config.scores() / 2 {
                new_max = max(new_max, scores[comptime![in_row(row, at, config.scores())]]);
            }
            new_max = max(new_max, plane_shuffle_xor(new_max, 1u32));
            new_max = max(new_max, plane_shuffle_xor(new_max, 2u32));
            let rescale = self.weight(self.row_max[row] - new_max);
            let mut sum = self.row_sum[row] * rescale;
            #[unroll]
            for at in 0..config.scores() / 2 {
                let own = comptime![in_row(row, at, config.scores())];
                let weight = self.weight(scores[own] - new_max);
                scores[own] = weight;
                sum += weight;
            }
            #[unroll]
            for at in 0..config.outputs() / 2 {
                self.output[comptime![in_row(row, at, config.outputs())]] *= rescale;
            }
            self.row_max[row] = new_max;
            self.row_sum[row] = sum;
        }
    }

    /// `O += P·V`.
    pub fn accumulate(&mut self, weights: &Array<f32>, values: u32) {
        let config = comptime![self.config];
        #[unroll]
        for down in 0..config.tile_keys / 16 {
            let mut packed = Sequence::<Fragment>::new();
            #[unroll]
            for m_tile in 0..config.m_tiles {
                let mut fragment = Fragment::new(0u32);
                #[unroll]
                for word in 0..4usize {
                    let at = m_tile * config.scores() + 8 * down + 2 * word;
                    fragment.insert(word, ptx::pack(weights[at], weights[at + 1], config.dtype));
                }
                packed.push(fragment);
            }
            #[unroll]
            for across in 0..config.padded_dim / 16 {
                let rhs = load_block(values, down, across, true, config);
                #[unroll]
                for part in 0..2 * config.m_tiles {
                    let at = part / 2 * config.outputs() + 8 * across + part % 2 * 4;
                    let lhs = packed[part / 2];
                    ptx::multiply_add(&mut self.output, at, lhs, rhs, part % 2, config.dtype);
                }
            }
        }
    }

    /// The sum of all of a row's weights.
    fn total(&self, #[comptime] row: usize) -> f32 {
        let sum = self.row_sum[row] + plane_shuffle_xor(self.row_sum[row], 1u32);
        sum + plane_shuffle_xor(sum, 2u32)
    }

    pub fn finish(&self, attention: &Attention, head: &Head, destination: &Destination) {
        #[comptime]
        match &destination.output {
            ComptimeOption::Some(output) => self.write(attention, &output.at(&head.at)),
            ComptimeOption::None => self.write_split(attention, head, destination),
        }
    }

    fn write_split(&self, attention: &Attention, head: &Head, destination: &Destination) {
        let config = comptime![self.config];
        let unit = comptime![if config.additive { 1.0 } else { LN_2 }];
        #[unroll]
        for row in 0..2 * config.m_tiles {
            let state = (self.row_max[row] * unit, self.total(row));
            let query = self.first_query + 8 * row;
            if query < attention.queries {
                #[unroll]
                for at in 0..config.outputs() / 2 {
                    let column = UNIT_POS as usize % 4usize * 2usize + (at / 2 * 8 + at % 2);
                    let sum = self.output[comptime![in_row(row, at, config.outputs())]];
                    if column < attention.value_dim {
                        destination.store(attention, head, (query, column), state, sum);
                    }
                }
            }
        }
    }

    fn write(&self, attention: &Attention, output: &Matrix) {
        let config = comptime![self.config];
        #[unroll]
        for row in 0..2 * config.m_tiles {
            let factor = normalizer(self.total(row));
            let query = self.first_query + 8 * row;
            #[unroll]
            for pair in 0..config.padded_dim / 8 {
                let column = UNIT_POS as usize % 4usize * 2usize + 8 * pair;
                let at = comptime![in_row(row, 2 * pair, config.outputs())];
                let first = self.output[at] * factor;
                let second = self.output[at + 1] * factor;
                let mut words = Sequence::<u32>::new();
                if comptime![config.dtype.is_half()] {
                    words.push(ptx::pack(first, second, config.dtype));
                } else {
                    words.push(u32::reinterpret(first));
                    words.push(u32::reinterpret(second));
                }
                if query < attention.queries && column < attention.value_dim {
                    output
                        .memory
                        .store_words(output.position(query, column), &words);
                }
            }
        }
    }
}
