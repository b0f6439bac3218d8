//! Convolution as an implicit GEMM on NVIDIA's tensor cores, for f16 and bf16.
//!
//! The filters are m and the output pixels n. Along k lie [vectors](super::repack) of 8 channels at
//! one tap. A thread group of four warps has a tile of 128 × 128 or 64 × 256, and each warp keeps
//! 64 × 64 of it in `mma` accumulators. `cp.async` gathers each step of the im2col matrix into one
//! of two stages in shared memory, while the other is multiplied. The sums then pass through shared
//! memory, so that the epilogue's stores coalesce. With too few tiles to fill the GPU, it is
//! split-K.

use super::conv::Problem;
use super::image::{Image, ImageArgs};
use super::repack::Repacked;
use crate::Capabilities;
use crate::compile::DependentLaunch;
use crate::composite::epilogue::Terms;
use crate::composite::output::{Output, OutputArgs, split_k};
use crate::composite::ptx::{self, Fragment, VEC_SIZE, WARP};
use crate::plan::{Pass, Plan, Planned, View, arguments};
use crate::shader::{Divisor, Memory, Shape};
use cubecl::prelude::*;
use tensorport_core::DType;

const WARPS: usize = 4;
const THREADS: usize = WARPS * WARP;
/// The side of a warp's tile.
const WARP_TILE: usize = 64;
/// The vectors along k in one step.
const TILE_K: usize = 8;
const VEC_BYTES: usize = 16;
/// With fewer filters, the other kernels waste less.
const FEWEST_FILTERS: usize = 16;
/// Split-K costs another pass, which fewer steps than this do not repay.
const FEWEST_STEPS_TO_SPLIT: usize = 12;
/// The results whose residuals a thread asks for at once.
const IN_FLIGHT: usize = 8;

pub(super) fn suits(device: &Capabilities, problem: &Problem<'_>) -> bool {
    ptx::has_mma(device, problem.x.dtype)
        && problem.groups == 1
        && problem.filters() >= FEWEST_FILTERS
        && Tile { warps_m: 1 }.shared_bytes() <= device.max_shared_bytes as usize
}

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem<'_>) -> Planned {
    let Repacked { x, weight, windows } = Repacked::of(plan, problem)?;
    let (shape, filters, vectors) = (problem.output.shape(), problem.filters(), x.shape()[1]);
    let pixels = problem.pixels();
    let tile = Tile {
        warps_m: if filters > WARP_TILE { 2 } else { 1 },
    };
    let tiles =
        filters.div_ceil(tile.filters()) * pixels.iter().product::<usize>().div_ceil(tile.pixels());

    let wastes_little = |&bundle: &usize| 8 * vectors.next_multiple_of(bundle) <= 9 * vectors;
    let bundle = [TILE_K, 2].into_iter().find(wastes_little).unwrap_or(1);
    let taps: usize = windows.iter().map(|window| window.size).product();
    let steps = (vectors.next_multiple_of(bundle) * taps).div_ceil(TILE_K);
    let room = 2 * plan.target.compute_units as usize / tiles;
    let split_steps = match steps >= FEWEST_STEPS_TO_SPLIT {
        true => steps.div_ceil(room.clamp(1, steps / 4)),
        false => steps,
    };
    let splits = steps.div_ceil(split_steps);
    let plane: usize = shape[2..].iter().product();
    let vec_size = if plane.is_multiple_of(4) { 4 } else { 1 };

    let gemm = |plan: &mut Plan<'_>, output: &View, terms: &Terms| {
        let args = ImplicitGemmArgs {
            image: ImageArgs::new(&x, VEC_SIZE, &windows, problem.transposed),
            weight: weight.read(VEC_SIZE),
            vectors,
            taps,
            pixels,
            tiles,
            steps,
            split_steps,
            output: OutputArgs::new(output, terms, vec_size),
            config: Config {
                tile,
                bundle,
                dtype: x.dtype,
            },
        };
        let pass = Pass::new(
            "implicit_gemm_tensor_cores",
            implicit_gemm::expand,
            THREADS,
            args,
        );
        plan.run(pass.dependent_launch(DependentLaunch::Off), tiles * splits)
    };
    split_k(plan, splits, problem.output, problem.terms, gemm)
}

/// What a group computes: `warps_m` warps lie along the filters, and the rest along the pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Tile {
    warps_m: usize,
}

impl Tile {
    fn filters(self) -> usize {
        WARP_TILE * self.warps_m
    }

    fn pixels(self) -> usize {
        WARP_TILE * WARPS / self.warps_m
    }

    /// The bytes from one vector along k to the next: one for each pixel, and then for each filter.
    fn pitch(self) -> usize {
        VEC_BYTES * (self.pixels() + self.filters())
    }

    /// The bytes from one filter's sums to the next's, padded to spread them over the banks.
    fn sum_pitch(self) -> usize {
        4 * (self.pixels() + 8)
    }

    /// Room for two steps, which the sums take over at the end.
    fn shared_bytes(self) -> usize {
        (2 * TILE_K * self.pitch()).max(self.filters() * self.sum_pitch())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Config {
    tile: Tile,
    /// How many vectors in a row have one tap, whose place is then worked out once.
    bundle: usize,
    dtype: DType,
}

arguments! {
    struct ImplicitGemm from ImplicitGemmArgs {
        image: Image,
        weight: Memory,
        /// The vectors of channels at one tap.
        vectors: usize,
        taps: Divisor,
        /// The batch and the spatial axes of the output.
        pixels: Shape,
        /// The tiles that cover the output once.
        tiles: Divisor,
        /// The steps along all of k.
        steps: usize,
        /// The steps that one group takes.
        split_steps: usize,
        output: Output,
    } comptime {
        config: Config,
    }
}

#[cube]
impl ImplicitGemm {
    /// Starts to copy a step, with zeros beyond k.
    fn start_step(
        &self,
        stage: u32,
        step: usize,
        first_filter: usize,
        own_pixels: &Sequence<Sequence<usize>>,
        #[comptime] config: Config,
    ) {
        let tile = config.tile;
        let thread = UNIT_POS as usize;
        let filters = self.output.filters.size;
        let filter = min(first_filter + thread % tile.filters(), filters - 1usize);
        let patch_place = stage + UNIT_POS * VEC_BYTES as u32;
        let filter_place = stage + ((tile.pixels() + thread % tile.filters()) * VEC_BYTES) as u32;
        #[unroll]
        for bundle in 0..TILE_K / config.bundle {
            let number = step * (TILE_K / config.bundle) + bundle;
            let (cycle, which) = self.taps.div_rem(number);
            let within = self.image.taps.coordinates(which);
            let first_vector = cycle * config.bundle;
            #[unroll]
            for round in 0..tile.pixels() / THREADS {
                let pixel = own_pixels.index(round);
                let tap = self.image.tap(pixel, &within);
                #[unroll]
                for vector in 0..config.bundle {
                    let from =
                        self.image.channel(pixel[0usize], first_vector + vector) + tap.offset;
                    let at_k = bundle * config.bundle + vector;
                    let to =
                        patch_place + (at_k * tile.pitch() + round * THREADS * VEC_BYTES) as u32;
                    let present = tap.inside && first_vector + vector < self.vectors;
                    ptx::start_copy(to, &self.image.memory, from, present, true);
                }
            }
            #[unroll]
            for vector in 0..config.bundle {
                let at_k = bundle * config.bundle + vector;
                // With fewer filters than threads, warps take the vectors in turn.
                if thread / tile.filters() == at_k % (THREADS / tile.filters()) {
                    let from = (((first_vector + vector) * self.taps.size + which) * filters
                        + filter)
                        * VEC_SIZE;
                    let to = filter_place + (at_k * tile.pitch()) as u32;
                    let present = first_vector + vector < self.vectors;
                    ptx::start_copy(to, &self.weight, from, present, false);
                }
            }
        }
    }

    /// Writes the tile's sums from shared memory to the output that is `skipped` images on.
    fn write(
        &self,
        sums: u32,
        first_filter: usize,
        first_pixel: usize,
        skipped: usize,
        #[comptime] tile: Tile,
    ) {
        let output = &self.output;
        let vec_size = output.memory.vec_size().comptime();
        let threads_per_row = comptime![THREADS.min(tile.pixels() / vec_size)];
        let rows = THREADS / threads_per_row;
        let height = min(output.filters.size - first_filter, tile.filters());
        let width = min(self.pixels.count - first_pixel, tile.pixels());
        for column in range_stepped(
            UNIT_POS as usize % threads_per_row * vec_size,
            width,
            threads_per_row * vec_size,
        ) {
            let image = output.plane.quotient(first_pixel + column);
            let channels = (image + skipped) * output.filters.size + first_filter - image;
            let origin = first_pixel + column + channels * output.plane.size;
            for start in range_stepped(
                UNIT_POS as usize / threads_per_row,
                height,
                rows * IN_FLIGHT,
            ) {
                let mut results = Sequence::<Array<f32>>::new();
                #[unroll]
                for turn in 0..IN_FLIGHT {
                    let row = min(start + turn * rows, height - 1usize);
                    let place = row * tile.sum_pitch() + column * 4usize;
                    let mut values = ptx::load_floats(sums + place as u32, vec_size);
                    output.finish(
                        &mut values,
                        first_filter + row,
                        origin + row * output.plane.size,
                    );
                    results.push(values);
                }
                #[unroll]
                for turn in 0..IN_FLIGHT {
                    let row = start + turn * rows;
                    if row < height {
                        let position = origin + row * output.plane.size;
                        output
                            .memory
                            .store_vector::<f32>(position, results.index(turn));
                    }
                }
            }
        }
    }
}

/// Adds the product of one step. The addresses are those of the first rows that this thread names.
#[cube]
fn multiply(sums: &mut Array<f32>, filters: u32, patches: u32, #[comptime] config: Config) {
    #[unroll]
    for pair in 0..TILE_K / 2 {
        let at_k = 2 * pair * config.tile.pitch();
        let mut lhs = Sequence::<Fragment>::new();
        #[unroll]
        for down in 0..WARP_TILE / 16 {
            lhs.push(ptx::load_fragment(
                filters + (at_k + 16 * down * VEC_BYTES) as u32,
                false,
            ));
        }
        #[unroll]
        for across in 0..WARP_TILE / 16 {
            let rhs = ptx::load_fragment(patches + (at_k + 16 * across * VEC_BYTES) as u32, false);
            #[unroll]
            for part in 0..WARP_TILE / 8 {
                let at = 4 * (part / 2 * WARP_TILE / 8 + 2 * across + part % 2);
                ptx::multiply_add(sums, at, lhs[part / 2], rhs, part % 2, config.dtype);
            }
        }
    }
}

#[cube]
fn implicit_gemm(args: &ImplicitGemm) {
    let config = comptime![args.config];
    let tile = config.tile;
    let (split, number) = args.tiles.div_rem(CUBE_POS);
    // Groups that run together share their patches.
    let tiles_m = args.output.filters.size.div_ceil(tile.filters());
    let first_filter = number % tiles_m * tile.filters();
    let first_pixel = number / tiles_m * tile.pixels();
    let mut own_pixels = Sequence::<Sequence<usize>>::new();
    #[unroll]
    for round in 0..tile.pixels() / THREADS {
        let pixel = first_pixel + UNIT_POS as usize + round * THREADS;
        own_pixels.push(
            args.pixels
                .coordinates(min(pixel, args.pixels.count - 1usize)),
        );
    }
    let shared = ptx::reserve(tile.shared_bytes());
    let stage_bytes = (TILE_K * tile.pitch()) as u32;
    let start = split * args.split_steps;
    let end = min(start + args.split_steps, args.steps);
    args.start_step(
        shared + start as u32 % 2u32 * stage_bytes,
        start,
        first_filter,
        &own_pixels,
        config,
    );

    let lane = UNIT_POS as usize % WARP;
    let warp_m = UNIT_POS as usize / WARP / (WARPS / tile.warps_m) * WARP_TILE;
    let warp_n = UNIT_POS as usize / WARP % (WARPS / tile.warps_m) * WARP_TILE;
    let filter_row = tile.pixels() + warp_m + lane % 16usize;
    let filters = lane / 16usize * tile.pitch() + filter_row * VEC_BYTES;
    let patch_row = warp_n + lane / 16usize * 8usize + lane % 8usize;
    let patches = lane / 8usize % 2usize * tile.pitch() + patch_row * VEC_BYTES;

    let mut sums = Array::<f32>::new(WARP_TILE * WARP_TILE / WARP);
    for step in start..end {
        let turn = step as u32 % 2u32;
        let stage = shared + turn * stage_bytes;
        ptx::finish_copies();
        if step + 1usize < end {
            let other = shared + (1u32 - turn) * stage_bytes;
            args.start_step(other, step + 1usize, first_filter, &own_pixels, config);
        }
        multiply(
            &mut sums,
            stage + filters as u32,
            stage + patches as u32,
            config,
        );
    }

    sync_cube();
    let column = warp_n + lane % 4usize * 2usize;
    let origin = shared + ((warp_m + lane / 4usize) * tile.sum_pitch() + column * 4usize) as u32;
    #[unroll]
    for pair in 0..WARP_TILE * WARP_TILE / WARP / 2 {
        let place = comptime![ptx::accumulator_coord(2 * pair, WARP_TILE)];
        let to = origin + comptime![(place.0 * tile.sum_pitch() + place.1 * 4) as u32];
        ptx::store_pair(to, sums[2 * pair], sums[2 * pair + 1]);
    }
    sync_cube();
    let images = args.output.plane.quotient(args.pixels.count);
    args.write(shared, first_filter, first_pixel, split * images, tile);
}
