//! Split-K for decoding. A few queries cannot fill a GPU, so several thread groups share the keys
//! of a long cache, and a second pass combines their results by their softmax's state.
//!
//! The splits of a query take tiles of keys in turn, so a short length spreads as well, and costs
//! the same in a cache of any capacity.

use super::head::{Attention, Head, normalizer};
use super::operands::Operands;
use crate::operand::{Lines, Matrices};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::rows::{lanes_for, reduce_f32, reduce_sums};
use crate::shader::{Memory, Shape};
use cubecl::prelude::*;
use tensorport_core::{DType, op::ReduceOp};

/// Up to this many elements in a head's keys, a second pass costs more than splitting them saves.
const UNSPLIT_ELEMENTS: usize = 512 * 64;
/// The floats in a vector of a partial result. The first vector holds the maximum and the sum.
const QUAD: usize = 4;
/// The splits that a thread combines.
const PER_LANE: usize = 4;

pub(super) fn is_long(operands: &Operands) -> bool {
    operands.keys_seen() > UNSPLIT_ELEMENTS / operands.widest_dim()
}

/// Runs `groups` groups of `pass` for each of up to `wanted` splits, and combines their results.
/// If one split is enough, it writes the output itself, `vec_size` elements at a time.
pub(super) fn run(
    plan: &mut Plan<'_>,
    operands: &Operands,
    [groups, wanted]: [usize; 2],
    vec_size: usize,
    pass: impl FnOnce(DestinationArgs) -> Pass,
) -> Planned {
    let splits = wanted.min(PER_LANE * GROUP_SIZE);
    if splits <= 1 {
        let destination = DestinationArgs {
            output: Some(operands.output.write(vec_size).matrices()),
            partials: None,
        };
        return plan.run(pass(destination).multiply_adds(operands.work()), groups);
    }

    let rows = operands.heads() * operands.queries();
    let quads = operands.value_dim().div_ceil(QUAD);
    let pitch = QUAD * (1 + quads);
    let scratch = plan.scratch(DType::F32, &[rows, splits, pitch])?;
    let partials = |memory| PartialsArgs {
        memory,
        splits,
        pitch,
    };
    let destination = DestinationArgs {
        output: None,
        partials: Some(partials(scratch.write(1))),
    };
    let pass = pass(destination).multiply_adds(operands.work());
    plan.run(pass, groups * splits)?;

    let lanes = lanes_for(splits, PER_LANE);
    let args = CombineArgs {
        rows: operands.output.shape()[..3].into(),
        quads: vec![rows, quads],
        value_dim: operands.value_dim(),
        lane_bits: lanes.ilog2(),
        partials: partials(scratch.read(QUAD)),
        output: operands.output.write(1).lines(),
    };
    let combine = Pass::new("combine_splits", combine_splits::expand, GROUP_SIZE, args);
    plan.run(combine, (rows * quads * lanes).div_ceil(GROUP_SIZE))
}

arguments! {
    /// Where a thread group's results go.
    pub(super) struct Destination from DestinationArgs {
        /// Present if a group has all of the keys.
        pub output: ComptimeOption<Matrices>,
        /// Present if it has only some.
        partials: ComptimeOption<Partials>,
    }
}

arguments! {
    /// The state and the unnormalised output of each split of each query.
    struct Partials from PartialsArgs {
        memory: Memory,
        splits: usize,
        pitch: usize,
    }
}

#[cube]
impl Destination {
    /// Neighbouring groups have the splits of one tile of queries.
    pub fn splits(&self) -> usize {
        #[comptime]
        match &self.partials {
            ComptimeOption::Some(partials) => partials.splits,
            ComptimeOption::None => 1usize.runtime(),
        }
    }

    /// Writes the weighted `sum` at a query and a column, given the softmax's maximum and its sum.
    pub fn store(
        &self,
        attention: &Attention,
        head: &Head,
        at: (usize, usize),
        state: (f32, f32),
        sum: f32,
    ) {
        #[comptime]
        if let ComptimeOption::Some(output) = &self.output {
            let matrix = output.at(&head.at);
            let position = matrix.position(at.0, at.1);
            matrix
                .memory
                .store::<f32>(position, sum * normalizer(state.1));
        }
        #[comptime]
        if let ComptimeOption::Some(partials) = &self.partials {
            let row = head.number * attention.queries + at.0;
            let position = (row * partials.splits + CUBE_POS % partials.splits) * partials.pitch;
            partials.memory.store::<f32>(position + at.1 + QUAD, sum);
            if at.1 == 0usize {
                partials.memory.store::<f32>(position, state.0);
                partials.memory.store::<f32>(position + 1usize, state.1);
            }
        }
    }
}

arguments! {
    struct Combine from CombineArgs {
        rows: Shape,
        /// `[rows, vectors in each]`.
        quads: Shape,
        value_dim: usize,
        /// The base-2 logarithm of the threads that share the splits of one vector.
        lane_bits: u32,
        partials: Partials,
        output: Lines,
    }
}

#[cube]
fn combine_splits(args: &Combine) {
    let partials = &args.partials;
    let lanes = (1u32 << args.lane_bits) as usize;
    let lane = UNIT_POS as usize & (lanes - 1usize);
    let wanted = ABSOLUTE_POS >> args.lane_bits as usize;
    let at = args
        .quads
        .coordinates(min(wanted, args.quads.count - 1usize));
    let column = at[1usize] * QUAD;

    let mut maxima = Array::<f32>::new(PER_LANE);
    // Each split's outputs, and then its sum of weights.
    let mut terms = Array::<f32>::new(PER_LANE * (QUAD + 1));
    let mut row_max = f32::MIN.runtime();
    #[unroll]
    for own in 0..PER_LANE {
        let split = min(lane + lanes * own, partials.splits - 1usize);
        let position = (at[0usize] * partials.splits + split) * partials.pitch;
        let state = partials.memory.load_vector::<f32>(position);
        let outputs = partials.memory.load_vector::<f32>(position + column + QUAD);
        #[unroll]
        for i in 0..QUAD {
            terms[own * (QUAD + 1) + i] = outputs[i];
        }
        terms[own * (QUAD + 1) + QUAD] = state[1usize];
        maxima[own] = state[0usize];
        row_max = max(row_max, state[0usize]);
    }
    row_max = reduce_f32(row_max, lanes, ReduceOp::Max);
    let mut sums = Array::<f32>::new(QUAD + 1);
    #[unroll]
    for own in 0..PER_LANE {
        let weight = (maxima[own] - row_max).exp();
        #[unroll]
        for i in 0..QUAD + 1 {
            let term = weight * terms[own * (QUAD + 1) + i];
            sums[i] += select(lane + lanes * own < partials.splits, term, 0f32);
        }
    }
    reduce_sums(&mut sums, lanes, 1usize, QUAD + 1);

    let row = args.rows.coordinates(at[0usize]);
    let factor = normalizer(sums[QUAD]);
    #[unroll]
    for i in 0..QUAD {
        if wanted < args.quads.count && lane == 0usize && column + i < args.value_dim {
            let position = args.output.position(&row, column + i);
            args.output.memory.store::<f32>(position, sums[i] * factor);
        }
    }
}
