//! Split-K GEMV: a matmul with m ≤ 8, as in decoding, or with few results and a very long k.
//!
//! Memory-bound: its time is that of reading the rhs once. A tile is 1 to 4 rows of one output
//! column, or of four columns if those are neighbours in memory. From 1 to 256 neighbouring
//! threads, the tile's lanes, split k. Each keeps four vector loads in flight straight from global
//! memory, and its partial sums in registers. The lanes then reduce by shuffles, and through shared
//! memory if they span several warps, so the split needs no second pass and no atomics.

use super::problem::{Gemm, Problem};
use crate::compile::DependentLaunch;
use crate::composite::register_tiles::Major;
use crate::operand::widest_vector;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::rows::{lanes_for, reduce_sums};
use crate::shader::{Divisor, prefetch, wait_for_inputs};
use cubecl::prelude::*;

/// The loads of the rhs that a thread has in flight.
const IN_FLIGHT: usize = 4;
/// The threads that keep one multiprocessor's share of the memory's bandwidth busy.
const BUSY_THREADS: usize = 1024;
/// An rhs up to this size stays in the L2 cache, so each row reads it anew, with the kernel for
/// m = 1.
const CACHED_BYTES: usize = 4 << 20;

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem) -> Planned {
    let [batches, m, n, k] = problem.sizes();
    // The vectors of the rhs lie along n or along k, whichever is contiguous.
    let tile_n = if Major::of(&problem.rhs) == (Major::Mn, 4) {
        4
    } else {
        1
    };
    let vec_size = if tile_n > 1 {
        1
    } else {
        widest_vector([&problem.lhs, &problem.rhs])
    };
    let is_cached = problem.rhs.dtype.bytes_for(n * k) <= CACHED_BYTES;
    // The reduction's partial sums must fit in half of the shared memory that every GPU has.
    let tile_m = if m == 1 || is_cached {
        1
    } else {
        (8 / tile_n).min(4)
    };
    let (tiles_m, tiles_n) = (m.div_ceil(tile_m), n / tile_n);
    let tiles = batches * tiles_m * tiles_n;
    // With tiles enough to fill the GPU, fewer lanes spend less on the reduction.
    let to_fill = (plan.target.compute_units as usize * BUSY_THREADS).div_ceil(tiles);
    let enough = (k / 1024).max(8).max(to_fill).next_power_of_two();
    let lanes = lanes_for(k / vec_size, IN_FLIGHT).min(enough);

    let gemm = problem.gemm([vec_size, vec_size.max(tile_n), 1]);
    let args = GemvArgs {
        gemm,
        tiles_m,
        tiles_n,
        lane_bits: lanes.ilog2(),
        tile_m,
        tile_n,
    };
    let pass = Pass::new("gemv_split_k", gemv_split_k::expand, GROUP_SIZE, args)
        .dependent_launch(DependentLaunch::WaitInBody)
        .multiply_adds(problem.sizes());
    plan.run(pass, tiles.div_ceil(GROUP_SIZE / lanes))
}

arguments! {
    struct Gemv from GemvArgs {
        gemm: Gemm,
        tiles_m: Divisor,
        tiles_n: Divisor,
        /// The base-2 logarithm of the threads that split k.
        lane_bits: u32,
    } comptime {
        tile_m: usize,
        tile_n: usize,
    }
}

#[cube]
fn gemv_split_k(args: &Gemv) {
    let gemm = &args.gemm;
    let tile_m = comptime![args.tile_m];
    let tile_n = comptime![args.tile_n];
    let lanes = (1u32 << args.lane_bits) as usize;
    let lane = UNIT_POS as usize & (lanes - 1usize);
    let wanted = ABSOLUTE_POS >> args.lane_bits as usize;
    let count = gemm.batches.count * args.tiles_m.size * args.tiles_n.size;
    // Lanes beyond the last tile repeat it, to meet the barriers, and write nothing.
    let tile = min(wanted, count - 1usize);
    let tile_row = args.tiles_n.quotient(tile);
    let first_column = (tile - tile_row * args.tiles_n.size) * tile_n;
    let batch_index = args.tiles_m.quotient(tile_row);
    let first_row = (tile_row - batch_index * args.tiles_m.size) * tile_m;
    let batch = gemm.batches.coordinates(batch_index);
    let lhs = gemm.lhs.at(&batch);
    let rhs = gemm.rhs.at(&batch);

    let vec_size = lhs.memory.vec_size().comptime();
    // With programmatic dependent launch, the weights reach L2 while the last kernel ends.
    #[unroll]
    for load in 0..IN_FLIGHT {
        let at = min((lane + lanes * load) * vec_size, gemm.k - vec_size);
        prefetch(&rhs.memory, rhs.position(first_column, at));
    }
    wait_for_inputs();

    let mut sums = Array::<f32>::new(tile_m * tile_n);
    for start in range_stepped(lane * vec_size, gemm.k, lanes * (vec_size * IN_FLIGHT)) {
        #[unroll]
        for load in 0..IN_FLIGHT {
            // Beyond k it reads the last vector and drops it, so no branch separates the loads.
            let at_k = start + lanes * (load * vec_size);
            let at = min(at_k, gemm.k - vec_size);
            let weights = rhs.load(first_column, at);
            #[unroll]
            for row in 0..tile_m {
                let values = lhs.load(min(first_row + row, gemm.m - 1usize), at);
                #[unroll]
                for j in 0..tile_n {
                    let result = row * tile_n + j;
                    let mut sum = sums[result];
                    // The rhs vector lies along k (`j` is 0) or along n (`i` is 0).
                    #[unroll]
                    for i in 0..vec_size {
                        sum = fma(values[i], weights[i + j], sum);
                    }
                    sums[result] = select(at_k < gemm.k, sum, sums[result]);
                }
            }
        }
    }
    reduce_sums(&mut sums, lanes, 1usize, tile_m * tile_n);

    let output = gemm.output.at(&batch);
    #[unroll]
    for result in 0..tile_m * tile_n {
        let row = first_row + result / tile_n;
        let at = first_column + result % tile_n;
        if wanted < count && lane == 0usize && row < gemm.m {
            let value = gemm.finish(&batch, row, at, sums[result]);
            output.memory.store::<f32>(output.position(row, at), value);
        }
    }
}
