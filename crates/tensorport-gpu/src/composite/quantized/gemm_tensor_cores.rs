//! A dequantising GEMM on NVIDIA's integer tensor cores, for short prompts and for experts.
//!
//! Warps work in [bands](Bands). The weights and the quantised activations both lie in tiles of
//! 8 rows by 16 bytes, which is what `mma` wants, so a thread loads its word of each straight from
//! global memory. It applies the scales after each group of codes.

use super::activations::{quantize_pass, runs_per_group};
use super::block::Block;
use super::runs::{Fragments, RUN};
use super::tiles::Tiles;
use super::weight::{TILE_ROWS, Weight};
use crate::composite::experts::{Bands, Routing};
use crate::composite::layer::Layer;
use crate::composite::ptx::{self, Dots};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use cubecl::prelude::*;

/// The weights of a row that a warp has in flight.
const STRIP: usize = 256;

/// `weights` are one, or a gate and what it multiplies.
pub(super) fn run(plan: &mut Plan<'_>, layer: &Layer, weights: &[Tiles]) -> Planned {
    let (n, layout) = (layer.n(), weights[0].format.layout());
    let routing = Routing::for_bands(plan, layer, weights[0].rows.len() / n)?;
    let quantized = quantize_pass(plan, layer, &routing, runs_per_group(&layout))?;
    let (bands, groups) = routing.bands(plan, layer)?;
    let args = GemmArgs {
        headers: weights.iter().map(Tiles::weight).collect(),
        quarters: weights.iter().map(Tiles::quarters).collect(),
        x: quantized.fragments(),
        bands,
    };
    let pass = Pass::new(
        "gemm_quantized_mma",
        gemm_quantized_mma::expand,
        GROUP_SIZE,
        args,
    );
    let sizes = [routing.tiles, routing.tile_m, weights.len(), n, layer.k()];
    plan.run(pass.multiply_adds(sizes), groups)
}

arguments! {
    struct Gemm from GemmArgs {
        /// Each weight twice: for its scales, and for this thread's quarter of its codes.
        headers: Sequence<Weight>,
        quarters: Sequence<Weight>,
        x: Fragments,
        bands: Bands,
    }
}

#[cube]
fn gemm_quantized_mma(args: &Gemm) {
    let count = args.headers.len().comptime();
    let weight = args.headers.index(0usize);
    let strip = comptime![STRIP.div_ceil(weight.layout.len)];
    let place = args.bands.place();
    if !place.is_empty {
        let mut sums = Array::<f32>::new(comptime![count * args.bands.routes.tile_m / 2]);
        let stride = comptime![args.bands.lanes * strip];
        for at in range_stepped(place.lane * strip, weight.blocks, stride) {
            let mut headers = Sequence::<Sequence<Block>>::new();
            let mut quarters = Sequence::<Sequence<Block>>::new();
            #[unroll]
            for i in 0..strip {
                headers.push(load_bands(&args.headers, place.row, at + i));
                quarters.push(load_bands(&args.quarters, place.row, at + i));
            }
            #[unroll]
            for i in 0..strip {
                multiply(
                    args,
                    headers.index(i),
                    quarters.index(i),
                    place.tile,
                    at + i,
                    &mut sums,
                );
            }
        }
        args.bands.finish(&place, &sums, count);
    }
}

/// A block from each weight's `row`, and from the row a tile below.
#[cube]
fn load_bands(weights: &Sequence<Weight>, row: usize, at: usize) -> Sequence<Block> {
    let mut blocks = Sequence::<Block>::new();
    #[unroll]
    for band in 0..2 * weights.len().comptime() {
        let weight = weights.index(comptime![band / 2]);
        blocks.push(Block::load(
            weight,
            row + comptime![band % 2 * TILE_ROWS],
            at,
        ));
    }
    blocks
}

/// Adds the products of the blocks numbered `at`, if there are any, to `sums`.
#[cube]
fn multiply(
    args: &Gemm,
    headers: &Sequence<Block>,
    quarters: &Sequence<Block>,
    tile: usize,
    at: usize,
    sums: &mut Array<f32>,
) {
    let weight = args.headers.index(0usize);
    let layout = comptime![weight.layout];
    let runs = comptime![runs_per_group(&layout)];
    let eighths = comptime![args.bands.routes.tile_m / TILE_ROWS];
    let first = min(at, weight.blocks - 1usize) * comptime![layout.len / RUN];
    let presence = select(
        comptime![layout.len >= STRIP] || at < weight.blocks,
        1f32,
        0f32,
    );
    #[unroll]
    for group in 0..comptime![layout.len / RUN / runs] {
        let run = comptime![group * runs];
        let mut codes = Sequence::<u32>::new();
        let mut scales = Sequence::<f32>::new();
        let mut minima = Sequence::<f32>::new();
        #[unroll]
        for band in 0..headers.len().comptime() {
            #[unroll]
            for next in 0..runs {
                codes.push(
                    quarters
                        .index(band)
                        .signed_word(comptime![(run + next) * RUN]),
                );
            }
            scales.push(headers.index(band).scale(run) * presence);
            minima.push(headers.index(band).minimum(run) * presence);
        }
        #[unroll]
        for eighth in 0..eighths {
            let x_tile = tile * eighths + eighth;
            let floats = args.x.floats(x_tile, first, run);
            #[unroll]
            for which in 0..args.headers.len().comptime() {
                let mut dots = Dots::new(0i32);
                #[unroll]
                for next in 0..runs {
                    let upper = comptime![2 * which * runs + next];
                    let lower = comptime![upper + runs];
                    let x = args.x.codes(x_tile, first, comptime![run + next]);
                    dots = ptx::mma_bytes(codes[upper], codes[lower], x, dots);
                }
                #[unroll]
                for i in 0..4usize {
                    let band = comptime![2 * which + i / 2];
                    let mut product = f32::cast_from(dots.extract(i)) * scales[band];
                    if comptime![layout.min.is_some()] {
                        product = fma(floats[i % 2 * 2 + 1], minima[band], product);
                    }
                    let at = comptime![(which * eighths + eighth) * 4 + i];
                    sums[at] = fma(product, floats[i % 2 * 2], sums[at]);
                }
            }
        }
    }
}
