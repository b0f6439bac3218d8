//! Attention for a few queries, as in decoding. A group has one query: first each thread scores a
//! key, and then the threads share out the values. Several groups share a long cache.

use super::{Attention, AttentionExpand, Head, Operands, Sight, share_of};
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
/// Up to this many keys, a second pass costs more than sharing them saves.
const KEYS_ALONE: usize = 2 * GROUP_SIZE;

pub(super) fn suits(operands: &Operands<'_>) -> bool {
    let runs = operands.width() / widest_lanes([operands.value]);
    operands.queries() <= MOST_QUERIES && runs <= GROUP_SIZE
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands<'_>) -> Planned {
    let (rows, width) = (operands.heads() * operands.queries(), operands.width());
    let parts = match operands.keys() {
        ..=KEYS_ALONE => 1,
        keys => {
            keys.div_ceil(GROUP_SIZE).min((4 * plan.target.compute_units as usize).div_ceil(rows))
        }
    };
    let key_lanes = widest_lanes([operands.query, operands.key]);
    let lanes = widest_lanes([operands.value]);
    let abreast = (width / lanes).next_power_of_two().max(IN_FLIGHT);
    let mut pass = Pass::new(DecodeShader { sight: operands.sight, shared: parts > 1 }, GROUP_SIZE);
    operands.bind(&mut pass, [key_lanes, key_lanes, lanes]);
    pass.size(parts).size(abreast);
    if parts == 1 {
        pass.write_matrices(operands.output, lanes_or_one([operands.output], lanes));
        return plan.run(pass, rows);
    }

    let partials = plan.scratch(DType::F32, &[rows, parts, width + 2])?;
    pass.write(&partials, 1);
    plan.run(pass, rows * parts)?;
    let mut merge = Pass::new(MergeShader, GROUP_SIZE);
    merge.shape(&operands.output.shape()[..3]).size(width).size(parts);
    merge.read(&partials, 1).write_lines(operands.output, 1);
    plan.run(merge, (rows * width).div_ceil(GROUP_SIZE))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DecodeShader {
    sight: Sight,
    /// Whether a group has only some of the keys, and so writes its running state.
    shared: bool,
}

impl Shader for DecodeShader {
    fn name(&self) -> &'static str {
        "attend_one"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let attention = AttentionExpand::take(arguments, self.sight);
        let state = attend::expand(scope, &attention, arguments.size(), arguments.size());
        match self.shared {
            true => write_state::expand(scope, &attention, &state, &arguments.memory()),
            false => write_mean::expand(scope, &state, &MatricesExpand::take(arguments)),
        }
    }
}

/// What a group has gathered from its keys.
#[derive(CubeType)]
struct State {
    head: Head,
    query: usize,
    peak: f32,
    total: f32,
    /// The weighted sums from `column` on.
    sums: Array<f32>,
    column: usize,
    /// Whether this is the one thread that writes those.
    writes: bool,
}

#[cube]
fn dot(attention: &Attention, head: &Head, query: usize, key: usize) -> f32 {
    let lanes = head.key.memory.lanes().comptime();
    let mut sum = 0f32;
    for start in range_stepped(0usize, attention.depth, IN_FLIGHT * lanes) {
        #[unroll]
        for run in 0..IN_FLIGHT {
            let at = min(start + run * lanes, attention.depth - lanes);
            let left = head.query.load(query, at);
            let right = head.key.load(key, at);
            let mut part = 0f32;
            #[unroll]
            for lane in 0..lanes {
                part = fma(left[lane], right[lane], part);
            }
            sum += select(start + run * lanes < attention.depth, part, 0f32);
        }
    }
    sum
}

/// The `parts` groups of a query take blocks of keys in turn, so a short length spreads as well.
#[cube]
fn attend(attention: &Attention, parts: usize, abreast: usize) -> State {
    let head = attention.head(CUBE_POS / parts / attention.queries);
    let query = CUBE_POS / parts % attention.queries;
    let end = attention.limit(&head, query);
    let lanes = head.value.memory.lanes().comptime();
    let unit = UNIT_POS as usize;
    let column = unit % abreast * lanes;
    let ranks = GROUP_SIZE / abreast;

    let mut weights = Shared::<[f32]>::new_slice(GROUP_SIZE);
    let mut peak = f32::MIN.runtime();
    let mut total = 0f32;
    let mut sums = Array::<f32>::new(lanes);
    for start in range_stepped(CUBE_POS % parts * GROUP_SIZE, end, parts * GROUP_SIZE) {
        let count = min(end - start, GROUP_SIZE);
        let own = min(start + unit, end - 1usize);
        prefetch(&head.value.memory, head.value.position(own, 0usize));
        let product = dot(attention, &head, query, own);
        let score = attention.score(&head, query, start + unit, product);
        let highest = fold_floats(max(peak, score), GROUP_SIZE, ReduceOp::Max);
        let fade = (peak - highest).exp();
        let weight = (score - highest).exp();
        peak = highest;
        total = total * fade + weight;
        weights[unit] = weight;
        sync_cube();

        #[unroll]
        for lane in 0..lanes {
            sums[lane] *= fade;
        }
        for first in range_stepped(unit / abreast, count, ranks * IN_FLIGHT) {
            #[unroll]
            for run in 0..IN_FLIGHT {
                let key = first + ranks * run;
                let row = start + min(key, count - 1usize);
                let values = head.value.load(row, min(column, attention.width - lanes));
                let share = weights[key];
                #[unroll]
                for lane in 0..lanes {
                    sums[lane] =
                        select(key < count, fma(share, values[lane], sums[lane]), sums[lane]);
                }
            }
        }
        sync_cube();
    }
    sum_each(&mut sums, ranks, abreast, lanes);
    total = fold_floats(total, GROUP_SIZE, ReduceOp::Sum);
    let writes = unit < abreast && column < attention.width;
    State { head, query, peak, total, sums, column, writes }
}

#[cube]
fn write_mean(state: &State, output: &Matrices) {
    let matrix = output.at(&state.head.at);
    let lanes = matrix.memory.lanes().comptime();
    let count = state.sums.len().comptime();
    if state.writes {
        let share = share_of(state.total);
        #[unroll]
        for run in 0..count / lanes {
            let mut means = Array::<f32>::new(lanes);
            #[unroll]
            for lane in 0..lanes {
                means[lane] = state.sums[run * lanes + lane] * share;
            }
            let position = matrix.position(state.query, state.column + run * lanes);
            matrix.memory.store_lanes::<f32>(position, &means);
        }
    }
}

/// Writes the peak, the total and then the sums.
#[cube]
fn write_state(attention: &Attention, state: &State, partials: &Memory) {
    let first = CUBE_POS * (attention.width + 2usize);
    let count = state.sums.len().comptime();
    if UNIT_POS == 0u32 {
        partials.store::<f32>(first, state.peak);
        partials.store::<f32>(first + 1usize, state.total);
    }
    if state.writes {
        #[unroll]
        for lane in 0..count {
            partials.store::<f32>(first + state.column + (2 + lane), state.sums[lane]);
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MergeShader;

impl Shader for MergeShader {
    fn name(&self) -> &'static str {
        "merge_attention"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let (rows, width, parts) = (arguments.shape(), arguments.size(), arguments.size());
        let (partials, output) = (arguments.memory(), LinesExpand::take(arguments));
        merge_attention::expand(scope, &rows, width, parts, &partials, &output);
    }
}

#[cube]
fn merge_attention(rows: &Shape, width: usize, parts: usize, partials: &Memory, output: &Lines) {
    let row = ABSOLUTE_POS / width;
    let column = ABSOLUTE_POS % width;
    if row < rows.count {
        let mut peak = f32::MIN.runtime();
        let mut total = 0f32;
        let mut sum = 0f32;
        for part in 0..parts {
            let first = (row * parts + part) * (width + 2usize);
            let own_peak = partials.load::<f32>(first);
            let highest = max(peak, own_peak);
            let fade = (peak - highest).exp();
            let weight = (own_peak - highest).exp();
            total = total * fade + partials.load::<f32>(first + 1usize) * weight;
            sum = sum * fade + partials.load::<f32>(first + 2usize + column) * weight;
            peak = highest;
        }
        let position = output.position(&rows.coordinates(row), column);
        output.memory.store::<f32>(position, sum * share_of(total));
    }
}
