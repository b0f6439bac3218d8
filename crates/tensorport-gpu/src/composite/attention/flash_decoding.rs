//! Flash decoding, for a few queries. It is bound by memory, so a long cache is split along the
//! keys (split-K) until the GPU is full, and a second pass combines the splits by their softmax's
//! state.
//!
//! A thread group has one query and one split. For each tile of keys, every thread scores one key
//! from global memory, and puts its weight in shared memory. The threads then form a grid of value
//! columns by keys, whose sums stay in registers and are reduced along the keys at the end.

use super::{Attention, AttentionExpand, Head, Masking, Operands, is_hidden, normalizer};
use crate::compile::{Arguments, Shader};
use crate::composite::operand::{Lines, LinesExpand, Matrices, MatricesExpand};
use crate::composite::operand::{lanes_or_one, widest_lanes};
use crate::composite::rows::{fold_floats, sum_each};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned};
use crate::shader::{Memory, Shape, prefetch};
use cubecl::prelude::*;
use tensorport_core::{DType, op::ReduceOp};

const MOST_QUERIES: usize = 4;
/// The loads that a thread has in flight.
const IN_FLIGHT: usize = 4;
/// Up to this many keys, a second pass costs more than splitting them saves.
const UNSPLIT_KEYS: usize = 2 * GROUP_SIZE;
/// Stands for the weight of a hidden key, whose value is skipped.
const SKIPPED: f32 = -1.0;

pub(super) fn suits(operands: &Operands<'_>) -> bool {
    let vectors = operands.value_dim() / widest_lanes([operands.value]);
    operands.queries() <= MOST_QUERIES && vectors <= GROUP_SIZE
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands<'_>) -> Planned {
    let (rows, value_dim) = (operands.heads() * operands.queries(), operands.value_dim());
    let splits = match operands.keys() {
        ..=UNSPLIT_KEYS => 1,
        keys => {
            keys.div_ceil(GROUP_SIZE).min((4 * plan.target.compute_units as usize).div_ceil(rows))
        }
    };
    let key_lanes = widest_lanes([operands.query, operands.key]);
    let lanes = widest_lanes([operands.value]);
    let column_threads = (value_dim / lanes).next_power_of_two().max(IN_FLIGHT);
    let mut pass =
        Pass::new(DecodingShader { masking: operands.masking, is_split: splits > 1 }, GROUP_SIZE);
    operands.bind(&mut pass, [key_lanes, key_lanes, lanes]);
    pass.size(splits).size(column_threads);
    if splits == 1 {
        pass.write_matrices(operands.output, lanes_or_one([operands.output], lanes));
        return plan.run(pass, rows);
    }

    let partials = plan.scratch(DType::F32, &[rows, splits, value_dim + 2])?;
    pass.write(&partials, 1);
    plan.run(pass, rows * splits)?;
    let mut combine = Pass::new(CombineShader, GROUP_SIZE);
    combine.shape(&operands.output.shape()[..3]).size(value_dim).size(splits);
    combine.read(&partials, 1).write_lines(operands.output, 1);
    plan.run(combine, (rows * value_dim).div_ceil(GROUP_SIZE))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DecodingShader {
    masking: Masking,
    /// Whether a group has only some of the keys, and so writes a [`Partial`].
    is_split: bool,
}

impl Shader for DecodingShader {
    fn name(&self) -> &'static str {
        "flash_decoding"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let attention = AttentionExpand::take(arguments, self.masking);
        let partial = attend_split::expand(scope, &attention, arguments.size(), arguments.size());
        match self.is_split {
            true => write_partial::expand(scope, &attention, &partial, &arguments.memory()),
            false => write_output::expand(scope, &partial, &MatricesExpand::take(arguments)),
        }
    }
}

/// The online softmax of a group's keys.
#[derive(CubeType)]
struct Partial {
    head: Head,
    query: usize,
    row_max: f32,
    row_sum: f32,
    /// The weighted sums from `column` on.
    output: Array<f32>,
    column: usize,
    /// Whether this is the one thread that writes those.
    writes: bool,
}

#[cube]
fn dot(attention: &Attention, head: &Head, query: usize, key: usize) -> f32 {
    let lanes = head.key.memory.lanes().comptime();
    let mut sum = 0f32;
    for start in range_stepped(0usize, attention.head_dim, IN_FLIGHT * lanes) {
        #[unroll]
        for run in 0..IN_FLIGHT {
            let at = min(start + run * lanes, attention.head_dim - lanes);
            let left = head.query.load(query, at);
            let right = head.key.load(key, at);
            let mut part = 0f32;
            #[unroll]
            for lane in 0..lanes {
                part = fma(left[lane], right[lane], part);
            }
            sum += select(start + run * lanes < attention.head_dim, part, 0f32);
        }
    }
    sum
}

/// The splits of a query take tiles of keys in turn, so a short length spreads as well.
#[cube]
fn attend_split(attention: &Attention, splits: usize, column_threads: usize) -> Partial {
    let head = attention.head(CUBE_POS / splits / attention.queries);
    let query = CUBE_POS / splits % attention.queries;
    let end = attention.visible(&head, query);
    let lanes = head.value.memory.lanes().comptime();
    let thread = UNIT_POS as usize;
    let column = thread % column_threads * lanes;
    let key_threads = GROUP_SIZE / column_threads;
    let has_mask = comptime![attention.masking.mask.is_some()];

    let mut weights = Shared::<[f32]>::new_slice(GROUP_SIZE);
    let mut row_max = f32::MIN.runtime();
    let mut row_sum = 0f32;
    let mut output = Array::<f32>::new(lanes);
    for start in range_stepped(CUBE_POS % splits * GROUP_SIZE, end, splits * GROUP_SIZE) {
        let count = min(end - start, GROUP_SIZE);
        let own = min(start + thread, end - 1usize);
        prefetch(&head.value.memory, head.value.position(own, 0usize));
        let unscaled = dot(attention, &head, query, own);
        let score = attention.score(&head, query, start + thread, unscaled);
        let new_max = fold_floats(max(row_max, score), GROUP_SIZE, ReduceOp::Max);
        let rescale = (row_max - new_max).exp();
        let weight = (score - new_max).exp();
        row_max = new_max;
        row_sum = row_sum * rescale + weight;
        weights[thread] = if has_mask { select(is_hidden(score), SKIPPED, weight) } else { weight };
        sync_cube();

        #[unroll]
        for lane in 0..lanes {
            output[lane] *= rescale;
        }
        for first in range_stepped(thread / column_threads, count, key_threads * IN_FLIGHT) {
            #[unroll]
            for run in 0..IN_FLIGHT {
                let key = first + key_threads * run;
                let row = start + min(key, count - 1usize);
                let values = head.value.load(row, min(column, attention.value_dim - lanes));
                let key_weight = weights[key];
                let is_seen = if has_mask { key_weight != SKIPPED } else { key < count };
                #[unroll]
                for lane in 0..lanes {
                    output[lane] =
                        select(is_seen, fma(key_weight, values[lane], output[lane]), output[lane]);
                }
            }
        }
        sync_cube();
    }
    sum_each(&mut output, key_threads, column_threads, lanes);
    row_sum = fold_floats(row_sum, GROUP_SIZE, ReduceOp::Sum);
    let writes = thread < column_threads && column < attention.value_dim;
    Partial { head, query, row_max, row_sum, output, column, writes }
}

#[cube]
fn write_output(partial: &Partial, output: &Matrices) {
    let matrix = output.at(&partial.head.at);
    let lanes = matrix.memory.lanes().comptime();
    let count = partial.output.len().comptime();
    if partial.writes {
        let factor = normalizer(partial.row_sum);
        #[unroll]
        for run in 0..count / lanes {
            let mut outputs = Array::<f32>::new(lanes);
            #[unroll]
            for lane in 0..lanes {
                outputs[lane] = partial.output[run * lanes + lane] * factor;
            }
            let position = matrix.position(partial.query, partial.column + run * lanes);
            matrix.memory.store_lanes::<f32>(position, &outputs);
        }
    }
}

/// Writes the maximum, the sum and then the output.
#[cube]
fn write_partial(attention: &Attention, partial: &Partial, partials: &Memory) {
    let first = CUBE_POS * (attention.value_dim + 2usize);
    let count = partial.output.len().comptime();
    if UNIT_POS == 0u32 {
        partials.store::<f32>(first, partial.row_max);
        partials.store::<f32>(first + 1usize, partial.row_sum);
    }
    if partial.writes {
        #[unroll]
        for lane in 0..count {
            partials.store::<f32>(first + partial.column + (2 + lane), partial.output[lane]);
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CombineShader;

impl Shader for CombineShader {
    fn name(&self) -> &'static str {
        "combine_splits"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (rows, value_dim, splits) = (arguments.shape(), arguments.size(), arguments.size());
        let (partials, output) = (arguments.memory(), LinesExpand::take(arguments));
        combine_splits::expand(scope, &rows, value_dim, splits, &partials, &output);
    }
}

/// A thread has one element of the output.
#[cube]
fn combine_splits(
    rows: &Shape,
    value_dim: usize,
    splits: usize,
    partials: &Memory,
    output: &Lines,
) {
    let row = ABSOLUTE_POS / value_dim;
    let column = ABSOLUTE_POS % value_dim;
    if row < rows.count {
        let mut row_max = f32::MIN.runtime();
        let mut row_sum = 0f32;
        let mut sum = 0f32;
        for split in 0..splits {
            let first = (row * splits + split) * (value_dim + 2usize);
            let split_max = partials.load::<f32>(first);
            let new_max = max(row_max, split_max);
            let rescale = (row_max - new_max).exp();
            let weight = (split_max - new_max).exp();
            row_sum = row_sum * rescale + partials.load::<f32>(first + 1usize) * weight;
            sum = sum * rescale + partials.load::<f32>(first + 2usize + column) * weight;
            row_max = new_max;
        }
        let position = output.position(&rows.coordinates(row), column);
        output.memory.store::<f32>(position, sum * normalizer(row_sum));
    }
}
