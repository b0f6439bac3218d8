//! A register-tiled GEMM with integer dot products, for prompts where tensor cores do not serve.
//!
//! One pass quantises the activations, and one unpacks a slab of the weight to signed bytes, so
//! the GEMM itself knows no format. A thread group has 32 or 64 rows of 128 columns. Each 32
//! threads share some rows, and a thread has four columns. At each step of 32 along k, the next is
//! loaded into registers while this one is multiplied from shared memory.

use super::activations::{RUNS_PER_SCALE, quantize_pass, runs_per_group};
use super::block::Block;
use super::runs::{PlanarRuns, RUN, Run, RunScratch, Runs, SharedRuns};
use super::tiles::Tiles;
use super::weight::Weight;
use crate::composite::experts::Routing;
use crate::composite::layer::{Layer, Results};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::{Divisor, dot_bytes};
use cubecl::prelude::*;

/// The threads side by side, and one above the other.
const ACROSS: usize = 32;
const DOWN: usize = GROUP_SIZE / ACROSS;
/// A thread's columns.
const COLUMNS: usize = 4;
const TILE_N: usize = ACROSS * COLUMNS;
/// The runs in one step along k.
const STEP: usize = RUNS_PER_SCALE;
/// With fewer tiles for each multiprocessor, those of half the height are faster.
const BUSY_GROUPS: usize = 4;
/// The most weights that are unpacked at a time.
const SLAB: usize = 64 << 20;

pub(super) fn run(plan: &mut Plan<'_>, layers: &[Layer], weight: &Tiles) -> Planned {
    let (k, layout) = (weight.k(), weight.format.layout());
    let slabs = weight.parts(plan, RunScratch::most_rows(plan, k).min(SLAB / k))?;
    let largest = slabs.iter().map(|slab| slab.rows.len()).max();
    let unpacked = RunScratch::new(plan, largest.unwrap_or(1), k)?;
    let quantized = layers.iter().map(|layer| {
        let routing = Routing::new(plan, layer, 1, 1)?;
        quantize_pass(plan, layer, &routing, runs_per_group(&layout))
    });
    let quantized = quantized.collect::<Planned<Vec<_>>>()?;
    for slab in &slabs {
        let columns = slab.rows.len();
        let args = UnpackArgs {
            weight: slab.weight(),
            rows: columns,
            runs: unpacked.runs(View::write),
        };
        let pass = Pass::new("unpack_blocks", unpack_blocks::expand, GROUP_SIZE, args);
        plan.run(pass, (columns * slab.blocks).div_ceil(GROUP_SIZE))?;
        for (layer, quantized) in layers.iter().zip(&quantized) {
            let (m, tiles_n) = (layer.rows(), columns.div_ceil(TILE_N));
            let tall_tiles = m.div_ceil(8 * DOWN) * tiles_n;
            let fills = tall_tiles >= BUSY_GROUPS * plan.target.compute_units as usize;
            let rows = if fills { 8 } else { 4 };
            let tiles_m = m.div_ceil(rows * DOWN);
            let args = GemmArgs {
                x: quantized.runs(View::read),
                weight: unpacked.runs(View::read),
                results: layer.results(),
                first_column: slab.rows.start,
                columns,
                runs: k / RUN,
                tiles_m,
                rows,
                runs_per_group: runs_per_group(&layout),
                has_minimum: layout.min.is_some(),
            };
            let pass = Pass::new("gemm_quantized", gemm_quantized::expand, GROUP_SIZE, args);
            plan.run(pass.multiply_adds([m, columns, k]), tiles_m * tiles_n)?;
        }
    }
    Ok(())
}

arguments! {
    struct Unpack from UnpackArgs {
        weight: Weight,
        rows: Divisor,
        runs: Runs,
    }
}

/// A thread has one block.
#[cube]
fn unpack_blocks(args: &Unpack) {
    let runs = comptime![args.weight.layout.len / RUN];
    let at = args.rows.quotient(ABSOLUTE_POS);
    let row = ABSOLUTE_POS - at * args.rows.size;
    if at < args.weight.blocks {
        let block = Block::load(&args.weight, args.weight.first + row, at);
        #[unroll]
        for run in 0..runs {
            args.runs.put(row, at * runs + run, block.run(run));
        }
    }
}

arguments! {
    struct Gemm from GemmArgs {
        x: Runs,
        weight: Runs,
        results: Results,
        /// The columns that this slab of the weight gives.
        first_column: usize,
        columns: usize,
        /// The runs along k.
        runs: usize,
        tiles_m: Divisor,
    } comptime {
        /// A thread's rows.
        rows: usize,
        /// The runs of a step that share the weight's scale.
        runs_per_group: usize,
        has_minimum: bool,
    }
}

#[cube]
fn gemm_quantized(args: &Gemm) {
    let rows = comptime![args.rows];
    let tile_m = comptime![rows * DOWN];
    let tile_column = args.tiles_m.quotient(CUBE_POS);
    let first_row = (CUBE_POS - tile_column * args.tiles_m.size) * tile_m;
    let first_column = tile_column * TILE_N;
    let thread = UNIT_POS as usize;
    // A thread fetches one run of each operand. Spare threads repeat those of the activations.
    let x_slot = thread % comptime![STEP * tile_m];
    let x_row = min(first_row + x_slot % tile_m, args.results.rows - 1usize);
    let weight_row = min(first_column + thread % TILE_N, args.columns - 1usize);

    let mut x_stage = SharedRuns::new(comptime![STEP * tile_m]);
    let mut weight_stage = PlanarRuns::new(comptime![STEP * TILE_N]);
    let mut sums = Array::<f32>::new(comptime![rows * COLUMNS]);
    for run in range_stepped(0usize, args.runs + STEP, STEP) {
        let next = min(run, args.runs - STEP);
        let x = args.x.get(x_row, next + x_slot / tile_m, 0usize);
        let weight = args.weight.get(weight_row, next + thread / TILE_N, 0usize);
        if run > 0usize {
            multiply(args, &x_stage, &weight_stage, &mut sums);
        }
        sync_cube();
        if thread == x_slot {
            x_stage.put(thread, x);
        }
        weight_stage.put(thread, weight);
        sync_cube();
    }

    // Indexing a copy at run time leaves the running sums in registers.
    let mut results = Array::<f32>::new(comptime![rows * COLUMNS]);
    #[unroll]
    for at in 0..comptime![rows * COLUMNS] {
        results[at] = sums[at];
    }
    for i in 0..rows {
        let row = first_row + thread / ACROSS + i * DOWN;
        #[unroll]
        for j in 0..COLUMNS {
            let within = first_column + thread % ACROSS + j * ACROSS;
            if row < args.results.rows && within < args.columns {
                let column = args.first_column + within;
                args.results
                    .finish_one(row, column, results[i * COLUMNS + j]);
            }
        }
    }
}

/// Adds the product of one step to `sums`.
#[cube]
fn multiply(args: &Gemm, x_stage: &SharedRuns, weight_stage: &PlanarRuns, sums: &mut Array<f32>) {
    let rows = comptime![args.rows];
    let runs = comptime![args.runs_per_group];
    let thread = UNIT_POS as usize;
    #[unroll]
    for group in 0..comptime![STEP / runs] {
        let mut columns = Sequence::<Sequence<Run>>::new();
        #[unroll]
        for j in 0..COLUMNS {
            let line = thread % ACROSS + j * ACROSS;
            let mut weight = Sequence::<Run>::new();
            #[unroll]
            for run in 0..runs {
                weight.push(weight_stage.get(line + comptime![(group * runs + run) * TILE_N]));
            }
            columns.push(weight);
        }
        #[unroll]
        for i in 0..rows {
            let line = thread / ACROSS + i * DOWN;
            let mut x = Sequence::<Run>::new();
            #[unroll]
            for run in 0..runs {
                x.push(x_stage.get(line + comptime![(group * runs + run) * rows * DOWN]));
            }
            #[unroll]
            for j in 0..COLUMNS {
                let weight = columns.index(j);
                let mut dot = 0i32;
                #[unroll]
                for run in 0..runs {
                    dot = dot_bytes(weight.index(run).codes, x.index(run).codes, dot);
                }
                let mut product = f32::cast_from(dot) * weight.index(0usize).scale;
                if comptime![args.has_minimum] {
                    product = fma(x.index(0usize).offset, weight.index(0usize).offset, product);
                }
                let at = i * COLUMNS + j;
                sums[at] = fma(product, x.index(0usize).scale, sums[at]);
            }
        }
    }
}
