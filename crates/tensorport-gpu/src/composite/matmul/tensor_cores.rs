//! A product of halves on NVIDIA's tensor cores, made to start and end quickly.
//!
//! The warps of a group share the depth of one small block. A sum does not depend on the order of
//! its terms, so a thread feeds the cores any run of its rows, straight from memory.

use super::epilogue::{Epilogue, EpilogueExpand};
use super::{Factors, FactorsExpand, Product};
use crate::Capabilities;
use crate::compile::{Arguments, Shader};
use crate::composite::activation::Extras;
use crate::composite::operand::{Matrix, lanes_or_one};
use crate::composite::warp::{self, Fragment, RUN, WARP};
use crate::plan::{Pass, Plan, Planned};
use crate::shader::Divisor;
use cubecl::prelude::*;
use tensorport_core::DType;

/// The columns of a group's block, and the most rows.
const SIDE: usize = 32;
/// The depth that a warp takes at once: a run for each of the four threads of a row.
const STEP: usize = 4 * RUN;
/// The steps whose loads a warp has in flight.
const IN_FLIGHT: usize = 3;
/// The floats from row to row in shared memory, padded to spread rows over the banks.
const PITCH: usize = SIDE + 8;
/// The rows of sums that fit in the shared memory of any card.
const MOST_SUMS: usize = 256;

pub(super) fn suits(device: &Capabilities, product: &Product) -> bool {
    warp::multiplies(device, product.left.dtype)
        && lanes_or_one([&product.left, &product.right], RUN) == RUN
}

pub(super) fn run(plan: &mut Plan<'_>, product: &Product) -> Planned {
    let [batches, rows, columns, depth] = product.sizes();
    let across = columns.div_ceil(SIDE);
    let groups = |tall: usize| batches * rows.div_ceil(tall) * across;
    let is_sparse = rows <= SIDE / 2 || groups(SIDE / 2) <= plan.target.compute_units as usize;
    let tall = if is_sparse { SIDE / 2 } else { SIDE };
    let warps = depth.div_ceil(STEP * IN_FLIGHT).next_power_of_two().clamp(4, MOST_SUMS / tall);
    let shader = CoreShader { tall, warps, extras: product.extras(), dtype: product.left.dtype };
    let mut pass = Pass::new(shader, warps * WARP);
    product.bind(&mut pass, [RUN, RUN, 1]);
    pass.divisor(rows.div_ceil(tall)).divisor(across);
    plan.run(pass, groups(tall))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct CoreShader {
    /// The rows of a group's block.
    tall: usize,
    warps: usize,
    extras: Extras,
    dtype: DType,
}

impl Shader for CoreShader {
    fn name(&self) -> &'static str {
        "matmul_on_tensor_cores"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let factors = FactorsExpand::take(arguments);
        let epilogue = EpilogueExpand::take(arguments, self.extras);
        let (down, across) = (arguments.divisor(), arguments.divisor());
        matmul_on_tensor_cores::expand(scope, &factors, &epilogue, &down, &across, *self);
    }
}

/// The run at `level` of every eighth of `count` lines from `first` on, or zeros beyond the depth.
#[cube]
fn load_runs(
    matrix: &Matrix,
    first: usize,
    #[comptime] count: usize,
    lines: usize,
    level: usize,
    depth: usize,
) -> Sequence<Fragment> {
    let mut runs = Sequence::<Fragment>::new();
    #[unroll]
    for eighth in 0..count / 8 {
        let line = min(first + 8 * eighth, lines - 1usize);
        let words = matrix.memory.load_words(matrix.position(line, min(level, depth - RUN)));
        let mut run = Fragment::new(0u32);
        #[unroll]
        for word in 0..4usize {
            run.insert(word, select(level < depth, words[word], 0u32));
        }
        runs.push(run);
    }
    runs
}

#[cube]
fn multiply(
    sums: &mut Array<f32>,
    lefts: &Sequence<Fragment>,
    rights: &Sequence<Fragment>,
    #[comptime] dtype: DType,
) {
    #[unroll]
    for half in 0..2usize {
        #[unroll]
        for band in 0..lefts.len().comptime() / 2 {
            let mut left = Fragment::new(0u32);
            #[unroll]
            for word in 0..4usize {
                let run = lefts[2 * band + word % 2];
                left.insert(word, run.extract(2 * half + word / 2));
            }
            #[unroll]
            for eighth in 0..SIDE / 8 {
                let at = 4 * (band * SIDE / 8 + eighth);
                warp::multiply_add(sums, at, left, rights[eighth], half, dtype);
            }
        }
    }
}

#[cube]
fn matmul_on_tensor_cores(
    factors: &Factors,
    epilogue: &Epilogue,
    down: &Divisor,
    across: &Divisor,
    #[comptime] shader: CoreShader,
) {
    let strip = down.quotient(CUBE_POS);
    let top = (CUBE_POS - strip * down.size) * shader.tall;
    let matrix = across.quotient(strip);
    let first = (strip - matrix * across.size) * SIDE;
    let batch = factors.batches.coordinates(matrix);
    let left = factors.left.at(&batch);
    let right = factors.right.at(&batch);
    let own_warp = UNIT_POS as usize / WARP;
    let line = UNIT_POS as usize % WARP / 4usize;
    let quarter = UNIT_POS as usize % 4usize;

    let mut sums = Array::<f32>::new(shader.tall * SIDE / WARP);
    for start in range_stepped(own_warp * STEP, factors.depth, shader.warps * STEP * IN_FLIGHT) {
        let mut lefts = Sequence::<Sequence<Fragment>>::new();
        let mut rights = Sequence::<Sequence<Fragment>>::new();
        #[unroll]
        for step in 0..IN_FLIGHT {
            let level = start + quarter * RUN + step * shader.warps * STEP;
            lefts.push(load_runs(
                &left,
                top + line,
                shader.tall,
                factors.rows,
                level,
                factors.depth,
            ));
            rights.push(load_runs(
                &right,
                first + line,
                SIDE,
                factors.columns,
                level,
                factors.depth,
            ));
        }
        #[unroll]
        for step in 0..IN_FLIGHT {
            multiply(&mut sums, lefts.index(step), rights.index(step), shader.dtype);
        }
    }

    let mut parts = Shared::<[f32]>::new_slice(shader.warps * shader.tall * PITCH);
    let origin = (own_warp * shader.tall + line) * PITCH + quarter * 2usize;
    #[unroll]
    for at in 0..shader.tall * SIDE / WARP {
        let place = comptime![warp::place_of_sum(at, SIDE)];
        parts[origin + comptime![place.0 * PITCH + place.1]] = sums[at];
    }
    sync_cube();

    // Every term is asked for before the first store, so that their waits overlap.
    let beside = UNIT_POS as usize % WARP;
    let column = min(first + beside, factors.columns - 1usize);
    let mut results = Array::<f32>::new(shader.tall / shader.warps);
    #[unroll]
    for round in 0..shader.tall / shader.warps {
        let below = own_warp + round * shader.warps;
        let mut sum = 0f32;
        #[unroll]
        for part in 0..shader.warps {
            sum += parts[(below + part * shader.tall) * PITCH + beside];
        }
        results[round] =
            epilogue.apply(&batch, min(top + below, factors.rows - 1usize), column, sum);
    }
    let output = epilogue.output.at(&batch);
    #[unroll]
    for round in 0..shader.tall / shader.warps {
        let row = top + own_warp + round * shader.warps;
        if row < factors.rows && first + beside < factors.columns {
            output.memory.store::<f32>(output.position(row, column), results[round]);
        }
    }
}
