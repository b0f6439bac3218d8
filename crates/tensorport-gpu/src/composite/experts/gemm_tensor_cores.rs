//! A grouped GEMM of f16 or bf16 on NVIDIA's tensor cores, in [bands](super::bands).
//!
//! A sum does not depend on the order of its terms, so a thread feeds `mma` with any 16 bytes of
//! its rows, straight from global memory.

use super::bands::{Bands, EIGHT};
use super::routing::Routing;
use crate::Capabilities;
use crate::composite::layer::Layer;
use crate::composite::ptx::{self, Fragment, VEC_SIZE, WARP};
use crate::operand::{Lines, vec_size_or_one};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, View, arguments};
use crate::shader::Shape;
use cubecl::prelude::*;

/// How much of k a warp takes in one step: a vector for each of the four threads of a row.
const WARP_K: usize = 4 * VEC_SIZE;
/// The steps whose loads a warp has in flight.
const IN_FLIGHT: usize = 4;

pub(super) fn suits(device: &Capabilities, layer: &Layer, weight: &View) -> bool {
    ptx::has_mma(device, layer.x.dtype) && vec_size_or_one([&layer.x, weight], VEC_SIZE) == VEC_SIZE
}

/// `weight` has the rows of all the experts.
pub(super) fn run(plan: &mut Plan<'_>, layer: &Layer, weight: &View) -> Planned {
    let routing = Routing::for_bands(plan, layer, weight.shape()[0] / layer.n())?;
    let (bands, groups) = routing.bands(plan, layer)?;
    let args = GemmArgs {
        x: layer.x.read(VEC_SIZE).lines(),
        shape: layer.x.shape()[..2].into(),
        weight: weight.read(VEC_SIZE).lines(),
        last: weight.shape()[0] - 1,
        k: layer.k(),
        bands,
    };
    let pass = Pass::new("gemm_experts", gemm_experts::expand, GROUP_SIZE, args);
    let sizes = [routing.tiles, routing.tile_m, layer.n(), layer.k()];
    plan.run(pass.multiply_adds(sizes), groups)
}

arguments! {
    struct Gemm from GemmArgs {
        x: Lines,
        shape: Shape,
        weight: Lines,
        /// The weight's last row.
        last: usize,
        k: usize,
        bands: Bands,
    }
}

/// The vector of a line from `at` on, or zeros beyond k.
#[cube]
fn load_vector(lines: &Lines, line: &Sequence<usize>, at: usize, k: usize) -> Fragment {
    let words = lines
        .memory
        .load_words(lines.position(line, min(at, k - VEC_SIZE)));
    ptx::fragment_of(&words, at < k)
}

#[cube]
fn gemm_experts(args: &Gemm) {
    let bands = &args.bands;
    let eighths = comptime![bands.routes.tile_m / EIGHT];
    let dtype = args.x.memory.dtype().comptime();
    let place = bands.place();
    if !place.is_empty {
        let mut x_lines = Sequence::<Sequence<usize>>::new();
        #[unroll]
        for eighth in 0..eighths {
            let i = UNIT_POS as usize % WARP / 4usize + eighth * EIGHT;
            let row = min(bands.routes.row(place.tile, i), bands.results.rows - 1usize);
            x_lines.push(args.shape.coordinates(row));
        }
        let mut sums = Array::<f32>::new(comptime![4 * eighths]);
        let stride = comptime![bands.lanes * IN_FLIGHT * WARP_K];
        for start in range_stepped(place.lane * (IN_FLIGHT * WARP_K), args.k, stride) {
            let first = start + UNIT_POS as usize % 4usize * VEC_SIZE;
            let mut weights = Sequence::<Fragment>::new();
            #[unroll]
            for load in 0..2 * IN_FLIGHT {
                let line = seq![min(place.row + load % 2 * EIGHT, args.last)];
                weights.push(load_vector(
                    &args.weight,
                    &line,
                    first + load / 2 * WARP_K,
                    args.k,
                ));
            }
            #[unroll]
            for step in 0..IN_FLIGHT {
                #[unroll]
                for eighth in 0..eighths {
                    let x = load_vector(
                        &args.x,
                        x_lines.index(eighth),
                        first + step * WARP_K,
                        args.k,
                    );
                    #[unroll]
                    for half in 0..2usize {
                        let mut lhs = Fragment::new(0u32);
                        #[unroll]
                        for word in 0..4usize {
                            let vector = weights[2 * step + word % 2];
                            lhs.insert(word, vector.extract(2 * half + word / 2));
                        }
                        ptx::multiply_add(&mut sums, 4 * eighth, lhs, x, half, dtype);
                    }
                }
            }
        }
        bands.finish(&place, &sums, 1usize);
    }
}
