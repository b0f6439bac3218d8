//! A dequantising GEMV with integer dot products, for the few rows of a decoding step or an expert.
//!
//! A thread holds one strip of a weight's row in registers, which is a block of 256 or a few of 32,
//! and multiplies it by 1 or 4 rows of quantised activations. Neighbouring threads have neighbouring
//! rows of the weight, so they read the same activations. A group's threads also split k, 4 to 32
//! ways, and their sums meet in shared memory. A group takes several batches of rows in turn.
//!
//! For one row, the group quantises the activations itself, after an RMS norm if there is one, and
//! the whole layer is one kernel. A gated layer has two weights, and two sums for each result.

use super::activations::quantize_pass;
use super::block::Block;
use super::prologue::{self, Prologue, PrologueArgs, Staged};
use super::runs::{RUN, Runs};
use super::tiles::Tiles;
use super::weight::{TILE_ROWS, Weight};
use crate::compile::DependentLaunch;
use crate::composite::experts::{Routes, Routing};
use crate::composite::layer::{Layer, Results};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments, decline};
use crate::shader::{Divisor, wait_for_inputs};
use cubecl::prelude::*;

/// A strip has about this many bytes, which a thread has in flight.
const STRIP_BYTES: usize = 144;
/// A thread has registers for two strips of this size.
const MOST_PAIRED_BYTES: usize = 160;
const LEAST_LANES: usize = 4;
/// The groups that repeat a prologue. They fill the largest GPUs, and others run them in turns.
const MOST_GROUPS: usize = 528;
/// Beyond this k a prologue costs so much that half as many are faster.
const LONG_K: usize = 4096;
/// To prefetch more would only delay the kernel before.
const PREFETCH_BYTES: usize = 10 << 20;

/// `weights` are one, or a gate and what it multiplies.
pub(super) fn run(plan: &mut Plan<'_>, layer: &Layer, weights: &[Tiles]) -> Planned {
    let (n, k, count) = (layer.n(), layer.k(), weights.len());
    let routing = Routing::for_gemv(plan, layer, weights[0].rows.len() / n)?;
    let stage = prologue::room_for(plan.target, k).filter(|_| routing.tile_m == 1);
    let quantized = match stage {
        Some(_) => None,
        None if layer.norm.is_some() => return decline("its row does not fit in shared memory"),
        None => Some(quantize_pass(plan, layer, &routing, 1)?),
    };
    let shape = GroupShape::new(weights, stage);
    let batch = GROUP_SIZE / shape.lanes;
    let most_groups = match stage {
        Some(_) if k > LONG_K => MOST_GROUPS / 2,
        Some(_) => MOST_GROUPS,
        None => usize::MAX,
    };
    // Experts are known only after the wait.
    let (launch, prefetch_bytes) = match layer.experts {
        Some(_) => (DependentLaunch::WaitAtEntry, 0),
        None => (DependentLaunch::WaitInBody, PREFETCH_BYTES),
    };
    let parts = weights.iter().map(|weight| weight.parts(plan, usize::MAX));
    let parts = parts.collect::<Planned<Vec<_>>>()?;
    for (at, part) in parts[0].iter().enumerate() {
        let columns = n.min(part.rows.len());
        let groups = columns
            .div_ceil(batch)
            .min(most_groups.div_ceil(routing.tiles));
        let tiles_ahead = prefetch_bytes / (groups * count * TILE_ROWS * part.row_bytes());
        let args = GemvArgs {
            weights: parts.iter().map(|parts| parts[at].weight()).collect(),
            prologue: stage.map(|_| PrologueArgs::new(layer)),
            quantized: quantized.as_ref().map(|it| it.runs(View::read)),
            routes: routing.routes(plan, layer)?,
            results: layer.results(),
            tiles: routing.tiles,
            stride: groups * batch,
            ahead: batch.min(tiles_ahead * TILE_ROWS),
            shape,
        };
        let pass = Pass::new("gemv_quantized", gemv_quantized::expand, GROUP_SIZE, args)
            .dependent_launch(launch)
            .multiply_adds([routing.tiles, routing.tile_m, count, columns, k]);
        plan.run(pass, groups * routing.tiles)?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct GroupShape {
    /// The threads that split k.
    lanes: usize,
    /// The blocks in a strip.
    strip: usize,
    /// The weights whose strips a thread holds at once.
    together: usize,
    /// The runs that the prologue has room for.
    stage: usize,
}

impl GroupShape {
    fn new(weights: &[Tiles], stage: Option<usize>) -> Self {
        let block_bytes = weights[0].format.layout().bytes;
        let strip = (STRIP_BYTES / block_bytes).next_power_of_two();
        let strips = weights[0].blocks.div_ceil(strip);
        let is_paired = strip * block_bytes <= MOST_PAIRED_BYTES;
        Self {
            lanes: strips
                .next_power_of_two()
                .clamp(LEAST_LANES, GROUP_SIZE / TILE_ROWS),
            strip,
            together: if is_paired { weights.len() } else { 1 },
            stage: stage.unwrap_or(1),
        }
    }
}

arguments! {
    struct Gemv from GemvArgs {
        weights: Sequence<Weight>,
        /// The activations come from one of these two.
        prologue: ComptimeOption<Prologue>,
        quantized: ComptimeOption<Runs>,
        routes: Routes,
        results: Results,
        /// How many tiles of activations there are.
        tiles: Divisor,
        /// The rows of the weight from one of a group's batches to the next.
        stride: usize,
        /// How many of its first rows a group prefetches.
        ahead: usize,
    } comptime {
        shape: GroupShape,
    }
}

#[cube]
fn gemv_quantized(args: &Gemv) {
    let shape = comptime![args.shape];
    let tile_m = comptime![args.routes.tile_m];
    let count = args.weights.len().comptime();
    let batch = comptime![GROUP_SIZE / shape.lanes];
    let strip = comptime![shape.strip];
    let together = comptime![shape.together];
    let weight = args.weights.index(0usize);
    let group = args.tiles.quotient(CUBE_POS);
    let tile = CUBE_POS - group * args.tiles.size;
    let columns = args
        .routes
        .columns(tile, &args.results, weight.first, weight.end);
    let start = columns.start + group * batch;
    let end = columns.end;

    // With programmatic dependent launch, the weights reach L2 while the last kernel ends.
    if UNIT_POS == 0u32 && tile == 0usize && args.ahead > 0usize && start < end {
        #[unroll]
        for which in 0..count {
            let weight = args.weights.index(which);
            weight.prefetch(start, min(end, start + args.ahead));
        }
    }
    wait_for_inputs();

    let rows = args.routes.count(tile, &args.results);
    let (column, lane) = (UNIT_POS as usize % batch, UNIT_POS as usize / batch);
    let mut staged = Staged::new(comptime![shape.stage]);
    let mut partials = Shared::<[f32]>::new_slice(comptime![count * tile_m * GROUP_SIZE]);
    for first in range_stepped(start, end, args.stride) {
        let mut sums = Array::<f32>::new(comptime![count * tile_m]);
        #[unroll]
        for at in 0..comptime![count * tile_m] {
            sums[at] = 0f32;
        }
        #[unroll]
        for turn in 0..comptime![count / together] {
            for step in range_stepped(0usize, weight.blocks, comptime![shape.lanes * strip]) {
                let at = step + lane * strip;
                let mut strips = Sequence::<Sequence<Block>>::new();
                #[unroll]
                for i in 0..strip {
                    let mut blocks = Sequence::<Block>::new();
                    #[unroll]
                    for which in 0..together {
                        let weight = args.weights.index(turn * together + which);
                        blocks.push(Block::load(weight, first + column, at + i));
                    }
                    strips.push(blocks);
                }
                // The first weights are on their way meanwhile.
                if comptime![turn == 0] {
                    let is_first = first == start && step == 0usize;
                    if is_first {
                        stage(args, tile, &mut staged);
                    }
                }
                // With a fixed count a compiler would unroll this, and take several times as long.
                for row in 0..rows {
                    #[unroll]
                    for i in 0..strip {
                        let block = min(at + i, weight.blocks - 1usize);
                        let products =
                            multiply(args, &staged, tile * tile_m + row, strips.index(i), block);
                        #[unroll]
                        for which in 0..together {
                            sums[comptime![(turn * together + which) * tile_m] + row] +=
                                select(at + i < weight.blocks, products[which], 0f32);
                        }
                    }
                }
            }
        }

        sync_cube();
        #[unroll]
        for sum in 0..comptime![count * tile_m] {
            partials[UNIT_POS as usize + comptime![sum * GROUP_SIZE]] = sums[sum];
        }
        sync_cube();
        if lane < tile_m && first + column < end {
            let row = args.routes.row(tile, lane);
            if row < args.results.rows {
                let at = lane * GROUP_SIZE + column;
                finish(
                    args,
                    &staged,
                    &partials,
                    at,
                    row,
                    first + column - columns.origin,
                );
            }
        }
    }
}

#[cube]
fn stage(args: &Gemv, row: usize, staged: &mut Staged) {
    #[comptime]
    if let ComptimeOption::Some(prologue) = &args.prologue {
        prologue.stage(row, staged);
    }
}

/// The dot product of each of `blocks`, whose number is `at`, with a row of activations.
#[cube]
fn multiply(
    args: &Gemv,
    staged: &Staged,
    row: usize,
    blocks: &Sequence<Block>,
    at: usize,
) -> Array<f32> {
    let first = blocks.index(0usize);
    let runs = comptime![first.layout.len / RUN];
    let count = blocks.len().comptime();
    let mut sums = Array::<f32>::new(count);
    #[unroll]
    for run in 0..runs {
        #[comptime]
        let x = match &args.quantized {
            ComptimeOption::Some(all) => all.get(row, at * runs, run),
            ComptimeOption::None => staged.runs.get(at * runs + run),
        };
        #[unroll]
        for which in 0..count {
            let product = blocks.index(which).dot(run, x);
            sums[which] = if run == 0usize {
                product * x.scale
            } else {
                fma(product, x.scale, sums[which])
            };
        }
    }
    sums
}

/// Adds up the lanes' sums from `at` on, and stores a result.
#[cube]
fn finish(
    args: &Gemv,
    staged: &Staged,
    partials: &Shared<[f32]>,
    at: usize,
    row: usize,
    column: usize,
) {
    let shape = comptime![args.shape];
    let tile_m = comptime![args.routes.tile_m];
    let count = args.weights.len().comptime();
    let mut totals = Array::<f32>::new(count);
    #[unroll]
    for which in 0..count {
        let mut sum = 0f32;
        #[unroll]
        for lane in 0..comptime![shape.lanes] {
            let offset = comptime![which * tile_m * GROUP_SIZE + lane * GROUP_SIZE / shape.lanes];
            sum += partials[at + offset];
        }
        #[comptime]
        if let ComptimeOption::Some(prologue) = &args.prologue {
            sum *= prologue.factor(staged);
        }
        totals[which] = sum;
    }
    args.results.finish(row, column, &totals);
}
