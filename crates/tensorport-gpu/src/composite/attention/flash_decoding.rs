//! Flash decoding, for a few queries. It is bound by memory, so a long cache is split along the
//! keys (split-K) until the GPU is full, and a second pass combines the splits by their softmax's
//! state.
//!
//! A thread group has one query and one split. For each tile of keys, every thread scores one key
//! from global memory, and puts its weight in shared memory. The threads then form a grid of value
//! columns by keys, whose sums stay in registers and are reduced along the keys at the end.

use super::operands::{Attention, Head, Operands, is_hidden, normalizer};
use crate::operand::{Lines, Matrices, vec_size_or_one, widest_vector};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::rows::{reduce_f32, reduce_sums};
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
    let vectors = operands.value_dim() / widest_vector([operands.value]);
    operands.queries() <= MOST_QUERIES && vectors <= GROUP_SIZE
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands<'_>) -> Planned {
    let (rows, value_dim) = (operands.heads() * operands.queries(), operands.value_dim());
    let splits = match operands.keys() {
        ..=UNSPLIT_KEYS => 1,
        keys => keys
            .div_ceil(GROUP_SIZE)
            .min((4 * plan.target.compute_units as usize).div_ceil(rows)),
    };
    let key_vec_size = widest_vector([operands.query, operands.key]);
    let vec_size = widest_vector([operands.value]);
    let column_threads = (value_dim / vec_size).next_power_of_two().max(IN_FLIGHT);
    let pass = |output, partials| {
        let attention = operands.attention([key_vec_size, key_vec_size, vec_size]);
        let args = DecodingArgs {
            attention,
            splits,
            column_threads,
            output,
            partials,
        };
        Pass::new("flash_decoding", flash_decoding::expand, GROUP_SIZE, args)
            .multiply_adds(operands.work())
    };
    if splits == 1 {
        let output = operands
            .output
            .write(vec_size_or_one([operands.output], vec_size));
        return plan.run(pass(Some(output.matrices()), None), rows);
    }

    let partials = plan.scratch(DType::F32, &[rows, splits, value_dim + 2])?;
    plan.run(pass(None, Some(partials.write(1))), rows * splits)?;
    let args = CombineArgs {
        rows: operands.output.shape()[..3].into(),
        value_dim,
        splits,
        partials: partials.read(1),
        output: operands.output.write(1).lines(),
    };
    let combine = Pass::new("combine_splits", combine_splits::expand, GROUP_SIZE, args);
    plan.run(combine, (rows * value_dim).div_ceil(GROUP_SIZE))
}

arguments! {
    struct Decoding from DecodingArgs {
        attention: Attention,
        splits: usize,
        column_threads: usize,
        /// Present if a group has all of the keys.
        output: ComptimeOption<Matrices>,
        /// Present if it has only some, and so writes its [`Partial`].
        partials: ComptimeOption<Memory>,
    }
}

#[cube]
fn flash_decoding(args: &Decoding) {
    let partial = attend_split(&args.attention, args.splits, args.column_threads);
    #[comptime]
    if let ComptimeOption::Some(output) = &args.output {
        write_output(&partial, output);
    }
    #[comptime]
    if let ComptimeOption::Some(partials) = &args.partials {
        write_partial(&args.attention, &partial, partials);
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
    let vec_size = head.key.memory.vec_size().comptime();
    let mut sum = 0f32;
    for start in range_stepped(0usize, attention.head_dim, IN_FLIGHT * vec_size) {
        #[unroll]
        for vector in 0..IN_FLIGHT {
            let at = min(start + vector * vec_size, attention.head_dim - vec_size);
            let left = head.query.load(query, at);
            let right = head.key.load(key, at);
            let mut part = 0f32;
            #[unroll]
            for i in 0..vec_size {
                part = fma(left[i], right[i], part);
            }
            sum += select(start + vector * vec_size < attention.head_dim, part, 0f32);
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
    let vec_size = head.value.memory.vec_size().comptime();
    let thread = UNIT_POS as usize;
    let column = thread % column_threads * vec_size;
    let key_threads = GROUP_SIZE / column_threads;
    let has_mask = comptime![attention.masking.mask.is_some()];

    let mut weights = Shared::<[f32]>::new_slice(GROUP_SIZE);
    let mut row_max = f32::MIN.runtime();
    let mut row_sum = 0f32;
    let mut output = Array::<f32>::new(vec_size);
    for start in range_stepped(CUBE_POS % splits * GROUP_SIZE, end, splits * GROUP_SIZE) {
        let count = min(end - start, GROUP_SIZE);
        let own = min(start + thread, end - 1usize);
        prefetch(&head.value.memory, head.value.position(own, 0usize));
        let unscaled = dot(attention, &head, query, own);
        let score = attention.score(&head, query, start + thread, unscaled);
        let new_max = reduce_f32(max(row_max, score), GROUP_SIZE, ReduceOp::Max);
        let rescale = (row_max - new_max).exp();
        let weight = (score - new_max).exp();
        row_max = new_max;
        row_sum = row_sum * rescale + weight;
        weights[thread] = if has_mask {
            select(is_hidden(score), SKIPPED, weight)
        } else {
            weight
        };
        sync_cube();

        #[unroll]
        for i in 0..vec_size {
            output[i] *= rescale;
        }
        for first in range_stepped(thread / column_threads, count, key_threads * IN_FLIGHT) {
            #[unroll]
            for vector in 0..IN_FLIGHT {
                let key = first + key_threads * vector;
                let row = start + min(key, count - 1usize);
                let values = head
                    .value
                    .load(row, min(column, attention.value_dim - vec_size));
                let key_weight = weights[key];
                let is_seen = if has_mask {
                    key_weight != SKIPPED
                } else {
                    key < count
                };
                #[unroll]
                for i in 0..vec_size {
                    output[i] = select(is_seen, fma(key_weight, values[i], output[i]), output[i]);
                }
            }
        }
        sync_cube();
    }
    reduce_sums(&mut output, key_threads, column_threads, vec_size);
    row_sum = reduce_f32(row_sum, GROUP_SIZE, ReduceOp::Sum);
    let writes = thread < column_threads && column < attention.value_dim;
    Partial {
        head,
        query,
        row_max,
        row_sum,
        output,
        column,
        writes,
    }
}

#[cube]
fn write_output(partial: &Partial, output: &Matrices) {
    let matrix = output.at(&partial.head.at);
    let vec_size = matrix.memory.vec_size().comptime();
    let count = partial.output.len().comptime();
    if partial.writes {
        let factor = normalizer(partial.row_sum);
        #[unroll]
        for vector in 0..count / vec_size {
            let mut outputs = Array::<f32>::new(vec_size);
            #[unroll]
            for i in 0..vec_size {
                outputs[i] = partial.output[vector * vec_size + i] * factor;
            }
            let position = matrix.position(partial.query, partial.column + vector * vec_size);
            matrix.memory.store_vector::<f32>(position, &outputs);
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
        for i in 0..count {
            partials.store::<f32>(first + partial.column + (2 + i), partial.output[i]);
        }
    }
}

arguments! {
    struct Combine from CombineArgs {
        rows: Shape,
        value_dim: usize,
        splits: usize,
        partials: Memory,
        output: Lines,
    }
}

/// A thread has one element of the output.
#[cube]
fn combine_splits(args: &Combine) {
    let partials = &args.partials;
    let row = ABSOLUTE_POS / args.value_dim;
    let column = ABSOLUTE_POS % args.value_dim;
    if row < args.rows.count {
        let mut row_max = f32::MIN.runtime();
        let mut row_sum = 0f32;
        let mut sum = 0f32;
        for split in 0..args.splits {
            let first = (row * args.splits + split) * (args.value_dim + 2usize);
            let split_max = partials.load::<f32>(first);
            let new_max = max(row_max, split_max);
            let rescale = (row_max - new_max).exp();
            let weight = (split_max - new_max).exp();
            row_sum = row_sum * rescale + partials.load::<f32>(first + 1usize) * weight;
            sum = sum * rescale + partials.load::<f32>(first + 2usize + column) * weight;
            row_max = new_max;
        }
        let position = args.output.position(&args.rows.coordinates(row), column);
        args.output
            .memory
            .store::<f32>(position, sum * normalizer(row_sum));
    }
}
