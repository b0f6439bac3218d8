//! Split-K GEMV: a matmul with m ≤ 8, as in decoding, or with few results and a very long k.
//!
//! Memory-bound: its time is that of reading the rhs once. A tile is 1 to 4 rows of 1 to 4 output
//! columns. From 1 to 256 neighbouring threads, the tile's lanes, split k. Each loads vectors
//! straight from global memory, and keeps its partial sums in registers. The lanes of a subgroup
//! reduce by shuffles, and the subgroups meet in shared memory, so the split needs one barrier, no
//! second pass and no atomics.
//!
//! For one row it also fuses a decoder's neighbouring ops. An RMS norm's factor is the same for all
//! of k, so the squares are one more sum, and the factor joins the epilogue. A gated linear unit's
//! second weight gives each tile as many sums again.

mod tile;

use super::problem::{Gemm, Problem};
use crate::Capabilities;
use crate::compile::DependentLaunch;
use crate::composite::ptx;
use crate::composite::register_tiles::Major;
use crate::operand::{Matrices, widest_vector};
use crate::plan::{GROUP_SIZE, LaunchScalar, Pass, Plan, Planned, View, arguments};
use crate::rows::lanes_for;
use crate::shader::{Bits, Divisor, Memory, wait_for_inputs};
use cubecl::prelude::*;
use tile::{Columns, Tile, Totals};

/// The most loads of the rhs that a thread has in flight.
const IN_FLIGHT: usize = 4;
/// The bytes of each column that are prefetched. More slow down the groups that need not wait.
const PREFETCHED_BYTES: usize = 1024;
/// The threads that keep one multiprocessor's share of the memory's bandwidth busy.
const BUSY_THREADS: usize = 1024;
/// An rhs up to this size stays in the L2 cache, so each row reads it anew.
const CACHED_BYTES: usize = 4 << 20;

/// What a GEMV of one row does besides. Each view is contiguous along k.
#[derive(Default)]
pub(super) struct Fused {
    /// The weight of an RMS norm that the lhs goes through. The launch's scalar is its epsilon.
    pub norm: Option<View>,
    /// A second rhs, whose results multiply those of the first after their epilogue.
    pub up: Option<View>,
}

/// The tile for a problem with this many rhs, and the fewest lanes that should share it.
fn choose_tile(device: &Capabilities, problem: &Problem, weights: usize) -> (Tile, usize) {
    let [_, m, n, k] = problem.sizes();
    // The vectors of the rhs lie along n or along k, whichever is contiguous.
    let along_n = Major::of(&problem.rhs) == (Major::Mn, 4);
    let is_cached = problem.rhs.dtype.bytes_for(n * k) <= CACHED_BYTES;
    let is_by_row = m == 1 || is_cached;
    if is_by_row && !along_n && k / 8 <= n {
        // A layer has threads enough to keep memory busy with one step each, which is quickest.
        // Wider tiles load the lhs less often, if there are still enough of them.
        let is_wide = n * weights >= 64 * device.compute_units as usize;
        let loads = if is_wide { IN_FLIGHT } else { 2 };
        let tile = Tile {
            rows: 1,
            columns: loads / weights,
            along_n,
            steps: 1,
            streams: !is_cached && ptx::has_tensor_cores(device),
        };
        return (tile, 32 * loads);
    }
    let columns = if along_n { 4 } else { 1 };
    // The reduction's partial sums must fit in half of the shared memory that every GPU has.
    let rows = if is_by_row { 1 } else { (8 / columns).min(4) };
    let tile = Tile {
        rows,
        columns,
        along_n,
        steps: IN_FLIGHT,
        streams: false,
    };
    (tile, 8)
}

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem, fused: &Fused) -> Planned {
    let [batches, m, n, k] = problem.sizes();
    let weights = 1 + usize::from(fused.up.is_some());
    let (tile, fewest) = choose_tile(plan.target, problem, weights);
    let operands = [&problem.lhs, &problem.rhs].into_iter();
    let operands = operands.chain(&fused.norm).chain(&fused.up);
    let vec_size = if tile.along_n {
        1
    } else {
        widest_vector(operands)
    };
    let rhs_vec_size = if tile.along_n { tile.columns } else { vec_size };
    let (tiles_m, tiles_n) = (m.div_ceil(tile.rows), n.div_ceil(tile.columns));
    let tiles = batches * tiles_m * tiles_n;
    // With tiles enough to fill the GPU, fewer lanes spend less on the reduction.
    let to_fill = (plan.target.compute_units as usize * BUSY_THREADS).div_ceil(tiles);
    let enough = (k / 1024).max(fewest).max(to_fill).next_power_of_two();
    let lanes = lanes_for(k / vec_size, tile.steps).min(enough);

    let args = GemvArgs {
        gemm: problem.gemm([vec_size, rhs_vec_size, 1]),
        norm: fused.norm.as_ref().map(|weight| NormArgs {
            weight: weight.read(vec_size),
            epsilon: LaunchScalar(0),
        }),
        up: fused.up.as_ref().map(|up| up.read(vec_size).matrices()),
        tiles_m,
        tiles_n,
        lane_bits: lanes.ilog2(),
        prefetched: k.min(PREFETCHED_BYTES / problem.rhs.width()),
        tile,
    };
    let pass = Pass::new("gemv_split_k", gemv_split_k::expand, GROUP_SIZE, args)
        .dependent_launch(DependentLaunch::WaitInBody)
        .multiply_adds([batches, m, n * weights, k]);
    plan.run(pass, tiles.div_ceil(GROUP_SIZE / lanes))
}

arguments! {
    struct Norm from NormArgs {
        weight: Memory,
        epsilon: Bits,
    }
}

arguments! {
    struct Gemv from GemvArgs {
        gemm: Gemm,
        norm: ComptimeOption<Norm>,
        up: ComptimeOption<Matrices>,
        tiles_m: Divisor,
        tiles_n: Divisor,
        /// The base-2 logarithm of the threads that split k.
        lane_bits: u32,
        /// How much of k is prefetched.
        prefetched: usize,
    } comptime {
        tile: Tile,
    }
}

#[cube]
fn gemv_split_k(args: &Gemv) {
    let gemm = &args.gemm;
    let tile = comptime![args.tile];
    let lanes = (1u32 << args.lane_bits) as usize;
    let lane = UNIT_POS as usize & (lanes - 1usize);
    let wanted = ABSOLUTE_POS >> args.lane_bits as usize;
    let count = gemm.batches.count * args.tiles_m.size * args.tiles_n.size;
    // Lanes beyond the last tile repeat it, to meet the barriers, and write nothing.
    let number = min(wanted, count - 1usize);
    let tile_row = args.tiles_n.quotient(number);
    let first = (number - tile_row * args.tiles_n.size) * tile.columns;
    let batch_index = args.tiles_m.quotient(tile_row);
    let first_row = (tile_row - batch_index * args.tiles_m.size) * tile.rows;
    let batch = gemm.batches.coordinates(batch_index);
    let lhs = gemm.lhs.at(&batch);
    let vec_size = lhs.memory.vec_size().comptime();

    let last = gemm.n - 1usize;
    let mut weights = Sequence::<Columns>::new();
    weights.push(Columns {
        rhs: gemm.rhs.at(&batch),
        first,
        last,
        base: 0usize,
        tile,
    });
    #[comptime]
    if let ComptimeOption::Some(up) = &args.up {
        weights.push(Columns {
            rhs: up.at(&batch),
            first,
            last,
            base: comptime![tile.results()],
            tile,
        });
    }
    // The sums of each rhs, and then any norm's sum of squares.
    let rhs_count = weights.len().comptime();
    let squares = comptime![rhs_count * tile.results()];
    let sum_count = comptime![squares + usize::from(args.norm.is_some())];

    // With programmatic dependent launch, the first weights reach L2 while the last kernel ends.
    if lane * vec_size < args.prefetched {
        #[unroll]
        for rhs in 0..rhs_count {
            weights[rhs].prefetch(lane * vec_size);
        }
    }
    wait_for_inputs();

    let mut sums = Array::<f32>::new(sum_count);
    for start in range_stepped(lane * vec_size, gemm.k, lanes * (vec_size * tile.steps)) {
        // Beyond k it reads the last vector and drops it, so no branch separates the loads.
        let mut fetched = Sequence::<Sequence<Sequence<u32>>>::new();
        #[unroll]
        for at in 0..tile.steps * rhs_count {
            let at_k = start + lanes * (at / rhs_count * vec_size);
            fetched.push(weights[at % rhs_count].fetch(min(at_k, gemm.k - vec_size)));
        }
        #[unroll]
        for step in 0..tile.steps {
            let at_k = start + lanes * (step * vec_size);
            let at = min(at_k, gemm.k - vec_size);
            let mut values = Array::<f32>::new(tile.rows * vec_size);
            #[unroll]
            for row in 0..tile.rows {
                let loaded = lhs.load(min(first_row + row, gemm.m - 1usize), at);
                #[unroll]
                for i in 0..vec_size {
                    values[row * vec_size + i] = loaded[i];
                }
            }
            #[comptime]
            if let ComptimeOption::Some(norm) = &args.norm {
                let gains = norm.weight.load_vector::<f32>(at);
                let mut sum = sums[squares];
                #[unroll]
                for i in 0..vec_size {
                    sum = fma(values[i], values[i], sum);
                    values[i] *= gains[i];
                }
                sums[squares] = select(at_k < gemm.k, sum, sums[squares]);
            }
            #[unroll]
            for rhs in 0..rhs_count {
                weights[rhs].multiply(
                    &fetched[step * rhs_count + rhs],
                    &values,
                    at_k < gemm.k,
                    &mut sums,
                );
            }
        }
    }
    let totals = Totals::new(&mut sums, args.lane_bits);

    let output = gemm.output.at(&batch);
    for result in range_stepped(lane, tile.results(), lanes) {
        let row = first_row + result / tile.columns;
        let column = first + result % tile.columns;
        if wanted < count && row < gemm.m && column < gemm.n {
            let mut factor = 1f32;
            #[comptime]
            if let ComptimeOption::Some(norm) = &args.norm {
                let mean = totals.get(squares) / f32::cast_from(gemm.k);
                factor = (mean + f32::reinterpret(norm.epsilon.low)).inverse_sqrt();
            }
            let mut value = gemm.finish(&batch, row, column, totals.get(result) * factor);
            if comptime![rhs_count > 1] {
                value *= totals.get(result + tile.results()) * factor;
            }
            output
                .memory
                .store::<f32>(output.position(row, column), value);
        }
    }
}
