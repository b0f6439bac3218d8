//! A GEMM of f16 or bf16 on NVIDIA's tensor cores, made to start and end quickly.
//!
//! A thread group has one tile of 16 × 32 or 32 × 32, and its 4 to 16 warps split k (sliced-K).
//! A sum does not depend on the order of its terms, so a thread feeds `mma` with any 16 bytes of
//! its rows, straight from global memory. The warps' partial sums meet in shared memory.

use super::problem::{Gemm, Problem};
use crate::Capabilities;
use crate::composite::ptx::{self, Fragment, VEC_SIZE, WARP};
use crate::operand::{Matrix, vec_size_or_one};
use crate::plan::{Pass, Plan, Planned, arguments};
use crate::shader::Divisor;
use cubecl::prelude::*;
use tensorport_core::DType;

const TILE_N: usize = 32;
/// How much of k a warp takes in one step: a vector for each of the four threads of a row.
const WARP_K: usize = 4 * VEC_SIZE;
/// The steps whose loads a warp has in flight.
const IN_FLIGHT: usize = 3;
/// The floats from row to row in shared memory, padded to spread rows over the banks.
const PITCH: usize = TILE_N + 8;
/// The rows of partial sums that fit in the shared memory of any GPU.
const MOST_SUMS: usize = 256;

pub(super) fn suits(device: &Capabilities, problem: &Problem) -> bool {
    ptx::has_mma(device, problem.lhs.dtype)
        && vec_size_or_one([&problem.lhs, &problem.rhs], VEC_SIZE) == VEC_SIZE
}

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem) -> Planned {
    let [batches, m, n, k] = problem.sizes();
    let tiles_n = n.div_ceil(TILE_N);
    let groups = |tile_m: usize| batches * m.div_ceil(tile_m) * tiles_n;
    let is_small = m <= 16 || groups(16) <= plan.target.compute_units as usize;
    let tile_m = if is_small { 16 } else { 32 };
    let warps = k
        .div_ceil(WARP_K * IN_FLIGHT)
        .next_power_of_two()
        .clamp(4, MOST_SUMS / tile_m);
    let args = TensorCoreGemmArgs {
        gemm: problem.gemm([VEC_SIZE, VEC_SIZE, 1]),
        tiles_m: m.div_ceil(tile_m),
        tiles_n,
        tile_m,
        warps,
    };
    let pass = Pass::new(
        "gemm_tensor_cores",
        gemm_tensor_cores::expand,
        warps * WARP,
        args,
    );
    plan.run(pass.multiply_adds(problem.sizes()), groups(tile_m))
}

arguments! {
    struct TensorCoreGemm from TensorCoreGemmArgs {
        gemm: Gemm,
        tiles_m: Divisor,
        tiles_n: Divisor,
    } comptime {
        tile_m: usize,
        warps: usize,
    }
}

/// The vector at `at_k` of every eighth of `count` lines from `first` on, or zeros beyond k.
#[cube]
fn load_vectors(
    matrix: &Matrix,
    first: usize,
    #[comptime] count: usize,
    lines: usize,
    at_k: usize,
    k: usize,
) -> Sequence<Fragment> {
    let mut vectors = Sequence::<Fragment>::new();
    #[unroll]
    for eighth in 0..count / 8 {
        let line = min(first + 8 * eighth, lines - 1usize);
        let words = matrix
            .memory
            .load_words(matrix.position(line, min(at_k, k - VEC_SIZE)));
        vectors.push(ptx::fragment_of(&words, at_k < k));
    }
    vectors
}

#[cube]
fn multiply(
    sums: &mut Array<f32>,
    lhs_fragments: &Sequence<Fragment>,
    rhs_fragments: &Sequence<Fragment>,
    #[comptime] dtype: DType,
) {
    #[unroll]
    for half in 0..2usize {
        #[unroll]
        for band in 0..lhs_fragments.len().comptime() / 2 {
            let mut lhs = Fragment::new(0u32);
            #[unroll]
            for word in 0..4usize {
                let vector = lhs_fragments[2 * band + word % 2];
                lhs.insert(word, vector.extract(2 * half + word / 2));
            }
            #[unroll]
            for eighth in 0..TILE_N / 8 {
                let at = 4 * (band * TILE_N / 8 + eighth);
                ptx::multiply_add(sums, at, lhs, rhs_fragments[eighth], half, dtype);
            }
        }
    }
}

#[cube]
fn gemm_tensor_cores(args: &TensorCoreGemm) {
    let gemm = &args.gemm;
    let tile_m = comptime![args.tile_m];
    let warps = comptime![args.warps];
    let strip = args.tiles_m.quotient(CUBE_POS);
    let first_row = (CUBE_POS - strip * args.tiles_m.size) * tile_m;
    let matrix = args.tiles_n.quotient(strip);
    let first_column = (strip - matrix * args.tiles_n.size) * TILE_N;
    let batch = gemm.batches.coordinates(matrix);
    let lhs = gemm.lhs.at(&batch);
    let rhs = gemm.rhs.at(&batch);
    let warp = UNIT_POS as usize / WARP;
    let line = UNIT_POS as usize % WARP / 4usize;
    let quad_lane = UNIT_POS as usize % 4usize;

    let mut sums = Array::<f32>::new(tile_m * TILE_N / WARP);
    for start in range_stepped(warp * WARP_K, gemm.k, warps * WARP_K * IN_FLIGHT) {
        let mut lhs_fragments = Sequence::<Sequence<Fragment>>::new();
        let mut rhs_fragments = Sequence::<Sequence<Fragment>>::new();
        #[unroll]
        for step in 0..IN_FLIGHT {
            let at_k = start + quad_lane * VEC_SIZE + step * warps * WARP_K;
            lhs_fragments.push(load_vectors(
                &lhs,
                first_row + line,
                tile_m,
                gemm.m,
                at_k,
                gemm.k,
            ));
            rhs_fragments.push(load_vectors(
                &rhs,
                first_column + line,
                TILE_N,
                gemm.n,
                at_k,
                gemm.k,
            ));
        }
        #[unroll]
        for step in 0..IN_FLIGHT {
            multiply(
                &mut sums,
                lhs_fragments.index(step),
                rhs_fragments.index(step),
                lhs.memory.dtype().comptime(),
            );
        }
    }

    let mut partials = Shared::<[f32]>::new_slice(warps * tile_m * PITCH);
    let origin = (warp * tile_m + line) * PITCH + quad_lane * 2usize;
    #[unroll]
    for at in 0..tile_m * TILE_N / WARP {
        let place = comptime![ptx::accumulator_coord(at, TILE_N)];
        partials[origin + comptime![place.0 * PITCH + place.1]] = sums[at];
    }
    sync_cube();

    // Every term is asked for before the first store, so that their waits overlap.
    let lane = UNIT_POS as usize % WARP;
    let column = min(first_column + lane, gemm.n - 1usize);
    let mut results = Array::<f32>::new(tile_m / warps);
    #[unroll]
    for round in 0..tile_m / warps {
        let row_in_tile = warp + round * warps;
        let mut sum = 0f32;
        #[unroll]
        for part in 0..warps {
            sum += partials[(row_in_tile + part * tile_m) * PITCH + lane];
        }
        results[round] = gemm.finish(
            &batch,
            min(first_row + row_in_tile, gemm.m - 1usize),
            column,
            sum,
        );
    }
    let output = gemm.output.at(&batch);
    #[unroll]
    for round in 0..tile_m / warps {
        let row = first_row + warp + round * warps;
        if row < gemm.m && first_column + lane < gemm.n {
            output
                .memory
                .store::<f32>(output.position(row, column), results[round]);
        }
    }
}
