//! A split-K GEMV over a stack of float matrices.
//!
//! Up to 32 neighbouring threads, the lanes, split k for two columns of one [tile](super::routing)
//! of rows. Each keeps its partial sums in registers, and the lanes then reduce.

use super::routing::{Routes, Routing};
use crate::composite::layer::{Layer, Results};
use crate::operand::{Lines, widest_vector};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::rows::{lanes_for, reduce_sums};
use crate::shader::{Divisor, Shape};
use cubecl::prelude::*;

const TILE_N: usize = 2;
/// The vectors of each column that a thread has in flight.
const IN_FLIGHT: usize = 4;
const MOST_LANES: usize = 32;

/// `stack` has the rows of all the experts.
pub(super) fn run(plan: &mut Plan<'_>, layer: &Layer, stack: &View) -> Planned {
    let (n, k) = (layer.n(), layer.k());
    let routing = Routing::for_gemv(plan, layer, stack.shape()[0] / n)?;
    let mut first = 0;
    for weight in plan.split(vec![stack.clone()], 0..1)?.iter().flatten() {
        let vec_size = widest_vector([&layer.x, weight]);
        let lanes = lanes_for(k / vec_size, IN_FLIGHT).min(MOST_LANES);
        let (end, columns) = (first + weight.shape()[0], n.min(weight.shape()[0]));
        let args = GemvArgs {
            x: layer.x.read(vec_size).lines(),
            shape: layer.x.shape()[..2].into(),
            weight: weight.read(vec_size).lines(),
            first,
            end,
            k,
            routes: routing.routes(plan, layer)?,
            results: layer.results(),
            tiles: routing.tiles,
            lane_bits: lanes.ilog2(),
        };
        let pass = Pass::new("gemv_experts", gemv_experts::expand, GROUP_SIZE, args)
            .multiply_adds([routing.tiles, routing.tile_m, columns, k]);
        let groups = columns.div_ceil(TILE_N * GROUP_SIZE / lanes);
        plan.run(pass, groups * routing.tiles)?;
        first = end;
    }
    Ok(())
}

arguments! {
    struct Gemv from GemvArgs {
        x: Lines,
        shape: Shape,
        /// The stack's rows from `first` to `end`.
        weight: Lines,
        first: usize,
        end: usize,
        k: usize,
        routes: Routes,
        results: Results,
        tiles: Divisor,
        /// The base-2 logarithm of the threads that split k.
        lane_bits: u32,
    }
}

#[cube]
fn gemv_experts(args: &Gemv) {
    let tile_m = comptime![args.routes.tile_m];
    let vec_size = args.x.memory.vec_size().comptime();
    let lanes = (1u32 << args.lane_bits) as usize;
    let lane = UNIT_POS as usize & (lanes - 1usize);
    let (group, tile) = args.tiles.div_rem(CUBE_POS);
    let columns = args
        .routes
        .columns(tile, &args.results, args.first, args.end);
    let slot = (group * GROUP_SIZE + UNIT_POS as usize) >> args.lane_bits as usize;
    let (start, end) = (columns.start + slot * TILE_N, columns.end);

    let mut sums = Array::<f32>::new(tile_m * TILE_N);
    if start < end {
        let mut rows = Sequence::<Sequence<usize>>::new();
        #[unroll]
        for i in 0..tile_m {
            let row = min(args.routes.row(tile, i), args.results.rows - 1usize);
            rows.push(args.shape.coordinates(row));
        }
        for step in range_stepped(lane * vec_size, args.k, lanes * (vec_size * IN_FLIGHT)) {
            #[unroll]
            for load in 0..IN_FLIGHT {
                // Beyond k it reads the last vector and drops it, so no branch separates the loads.
                let wanted = step + lanes * (load * vec_size);
                let at = min(wanted, args.k - vec_size);
                #[unroll]
                for j in 0..TILE_N {
                    let line = seq![min(start + j, end - 1usize) - args.first];
                    let weights = args.weight.load(&line, at);
                    #[unroll]
                    for i in 0..tile_m {
                        let values = args.x.load(rows.index(i), at);
                        let mut product = 0f32;
                        #[unroll]
                        for element in 0..vec_size {
                            product = fma(values[element], weights[element], product);
                        }
                        sums[i * TILE_N + j] += select(wanted < args.k, product, 0f32);
                    }
                }
            }
        }
    }
    reduce_sums(&mut sums, lanes, 1usize, tile_m * TILE_N);

    #[unroll]
    for i in 0..tile_m {
        let row = args.routes.row(tile, i);
        #[unroll]
        for j in 0..TILE_N {
            if lane == 0usize && row < args.results.rows && start + j < end {
                args.results
                    .finish_one(row, start + j - columns.origin, sums[i * TILE_N + j]);
            }
        }
    }
}
