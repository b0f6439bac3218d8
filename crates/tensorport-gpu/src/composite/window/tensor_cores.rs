//! Convolution on NVIDIA's tensor cores, for halves.
//!
//! It is a product of filters by patches, whose levels of depth are each a run of channels at one
//! tap. A warp sums a square of 64 filters by 64 pixels. Each step is copied while the one before is
//! multiplied. Neighbouring threads always copy and write neighbours.

use super::conv::Operands;
use super::ending::{Destination, Ending, EndingExpand};
use super::{Image, ImageExpand, bind_image, runs::Runs};
use crate::Capabilities;
use crate::compile::{Arguments, Shader, Start};
use crate::composite::activation::Extras;
use crate::composite::warp::{self, Fragment, RUN, WARP};
use crate::plan::{Pass, Plan, Planned};
use crate::shader::{Divisor, Memory, Shape};
use cubecl::prelude::*;
use tensorport_core::DType;

const WARPS: usize = 4;
const THREADS: usize = WARPS * WARP;
/// The side of a warp's square.
const SIDE: usize = 64;
/// The levels of one step.
const DEPTH: usize = 8;
const RUN_BYTES: usize = 16;
/// With fewer filters, the other kernels waste less.
const FEWEST_FILTERS: usize = 16;
/// Sharing the depth among groups costs another pass, which fewer steps than this do not repay.
const FEWEST_STEPS_TO_SHARE: usize = 12;
/// The results whose residuals a thread asks for at once.
const IN_FLIGHT: usize = 8;

pub(super) fn suits(device: &Capabilities, operands: &Operands<'_>) -> bool {
    warp::multiplies(device, operands.x.dtype)
        && operands.groups == 1
        && operands.filters() >= FEWEST_FILTERS
        && Block { down: 1 }.shared_bytes() <= device.max_shared_bytes as usize
}

pub(super) fn run(plan: &mut Plan<'_>, operands: &Operands<'_>, to: &Destination<'_>) -> Planned {
    let Runs { x, weight, windows } = Runs::of(plan, operands)?;
    let (shape, filters, runs) = (to.output.shape(), operands.filters(), x.shape()[1]);
    let pixels = [&shape[..1], &shape[2..]].concat();
    let block = Block { down: if filters > SIDE { 2 } else { 1 } };
    let blocks = filters.div_ceil(block.filters())
        * pixels.iter().product::<usize>().div_ceil(block.pixels());

    let wastes_little = |&bundle: &usize| 8 * runs.next_multiple_of(bundle) <= 9 * runs;
    let bundle = [DEPTH, 2].into_iter().find(wastes_little).unwrap_or(1);
    let taps: usize = windows.iter().map(|window| window.size).product();
    let steps = (runs.next_multiple_of(bundle) * taps).div_ceil(DEPTH);
    let room = 2 * plan.target.compute_units as usize / blocks;
    let share = match steps >= FEWEST_STEPS_TO_SHARE {
        true => steps.div_ceil(room.clamp(1, steps / 4)),
        false => steps,
    };
    let parts = steps.div_ceil(share);
    let stacked = [&[parts * shape[0]], &shape[1..]].concat();
    let sums = (parts > 1).then(|| plan.scratch(DType::F32, &stacked)).transpose()?;
    let partial = sums.as_ref().map(Destination::plain);
    let first = partial.as_ref().unwrap_or(to);

    let (transposed, extras) = (operands.transposed, first.extras());
    let shader = CoreShader { transposed, extras, block, bundle, dtype: x.dtype };
    let mut pass = Pass::new(shader, THREADS);
    bind_image(&mut pass, &x, RUN, &windows);
    pass.read(&weight, RUN).size(runs).divisor(taps).shape(&pixels);
    pass.divisor(blocks).size(steps).size(share);
    first.bind(&mut pass);
    plan.run(pass, blocks * parts)?;
    sums.as_ref().map_or(Ok(()), |sums| to.add_up(plan, sums))
}

/// What a group computes: `down` squares of filters, by as many of pixels as it has warps for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Block {
    down: usize,
}

impl Block {
    fn filters(self) -> usize {
        SIDE * self.down
    }

    fn pixels(self) -> usize {
        SIDE * WARPS / self.down
    }

    /// The bytes from one level to the next. A level holds its patches, and then its filters.
    fn pitch(self) -> usize {
        RUN_BYTES * (self.pixels() + self.filters())
    }

    /// The bytes from one filter's sums to the next's, padded to spread them over the banks.
    fn sum_pitch(self) -> usize {
        4 * (self.pixels() + 8)
    }

    /// Room for two steps, which the sums take over at the end.
    fn shared_bytes(self) -> usize {
        (2 * DEPTH * self.pitch()).max(self.filters() * self.sum_pitch())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct CoreShader {
    transposed: bool,
    extras: Extras,
    block: Block,
    /// How many levels in a row have one tap, whose place is then worked out once.
    bundle: usize,
    dtype: DType,
}

impl Shader for CoreShader {
    const START: Start = Start::Late;

    fn name(&self) -> &'static str {
        "convolve_on_tensor_cores"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let product = ProductExpand {
            image: ImageExpand::take(scope, arguments, self.transposed),
            weight: arguments.memory(),
            runs: arguments.size(),
            taps: arguments.divisor(),
            pixels: arguments.shape(),
            blocks: arguments.divisor(),
            steps: arguments.size(),
            share: arguments.size(),
            ending: EndingExpand::take(arguments, self.extras),
        };
        convolve_on_tensor_cores::expand(scope, &product, *self);
    }
}

#[derive(CubeType)]
struct Product {
    image: Image,
    weight: Memory,
    /// The runs at one tap.
    runs: usize,
    taps: Divisor,
    /// The batch and the spatial axes of the output.
    pixels: Shape,
    /// The groups that cover the output once.
    blocks: Divisor,
    steps: usize,
    /// The steps that one group takes.
    share: usize,
    ending: Ending,
}

#[cube]
impl Product {
    /// Starts to copy a step, with zeros beyond the depth.
    fn start_step(
        &self,
        stage: u32,
        step: usize,
        top: usize,
        own_pixels: &Sequence<Sequence<usize>>,
        #[comptime] shader: CoreShader,
    ) {
        let block = shader.block;
        let unit = UNIT_POS as usize;
        let filters = self.ending.filters.size;
        let filter = min(top + unit % block.filters(), filters - 1usize);
        let patch_place = stage + UNIT_POS * RUN_BYTES as u32;
        let filter_place = stage + ((block.pixels() + unit % block.filters()) * RUN_BYTES) as u32;
        #[unroll]
        for bundle in 0..DEPTH / shader.bundle {
            let number = step * (DEPTH / shader.bundle) + bundle;
            let cycle = self.taps.quotient(number);
            let which = number - cycle * self.taps.size;
            let within = self.image.taps.coordinates(which);
            let first = cycle * shader.bundle;
            #[unroll]
            for round in 0..block.pixels() / THREADS {
                let pixel = own_pixels.index(round);
                let tap = self.image.tap(pixel, &within);
                #[unroll]
                for run in 0..shader.bundle {
                    let from = self.image.channel(pixel[0usize], first + run) + tap.offset;
                    let level = bundle * shader.bundle + run;
                    let to =
                        patch_place + (level * block.pitch() + round * THREADS * RUN_BYTES) as u32;
                    let present = tap.inside && first + run < self.runs;
                    warp::start_copy(to, &self.image.memory, from, present, true);
                }
            }
            #[unroll]
            for run in 0..shader.bundle {
                let level = bundle * shader.bundle + run;
                // With fewer filters than threads, warps take the levels in turn.
                if unit / block.filters() == level % (THREADS / block.filters()) {
                    let from = (((first + run) * self.taps.size + which) * filters + filter) * RUN;
                    let to = filter_place + (level * block.pitch()) as u32;
                    warp::start_copy(to, &self.weight, from, first + run < self.runs, false);
                }
            }
        }
    }

    /// Writes the block's sums from shared memory to the output that is `skipped` entries on.
    fn write(&self, sums: u32, top: usize, first: usize, skipped: usize, #[comptime] block: Block) {
        let ending = &self.ending;
        let lanes = ending.output.lanes().comptime();
        let abreast = comptime![THREADS.min(block.pixels() / lanes)];
        let rows = THREADS / abreast;
        let height = min(ending.filters.size - top, block.filters());
        let width = min(self.pixels.count - first, block.pixels());
        for column in range_stepped(UNIT_POS as usize % abreast * lanes, width, abreast * lanes) {
            let entry = ending.plane.quotient(first + column);
            let channels = (entry + skipped) * ending.filters.size + top - entry;
            let origin = first + column + channels * ending.plane.size;
            for start in range_stepped(UNIT_POS as usize / abreast, height, rows * IN_FLIGHT) {
                let mut results = Sequence::<Array<f32>>::new();
                #[unroll]
                for turn in 0..IN_FLIGHT {
                    let row = min(start + turn * rows, height - 1usize);
                    let place = row * block.sum_pitch() + column * 4usize;
                    let mut values = warp::load_floats(sums + place as u32, lanes);
                    ending.apply(&mut values, top + row, origin + row * ending.plane.size);
                    results.push(values);
                }
                #[unroll]
                for turn in 0..IN_FLIGHT {
                    let row = start + turn * rows;
                    if row < height {
                        let position = origin + row * ending.plane.size;
                        ending.output.store_lanes::<f32>(position, results.index(turn));
                    }
                }
            }
        }
    }
}

/// Adds the product of one step. The addresses are those of the first rows that this thread names.
#[cube]
fn multiply(sums: &mut Array<f32>, filters: u32, patches: u32, #[comptime] shader: CoreShader) {
    #[unroll]
    for pair in 0..DEPTH / 2 {
        let level = 2 * pair * shader.block.pitch();
        let mut lefts = Sequence::<Fragment>::new();
        #[unroll]
        for down in 0..SIDE / 16 {
            lefts
                .push(warp::load_fragment(filters + (level + 16 * down * RUN_BYTES) as u32, false));
        }
        #[unroll]
        for across in 0..SIDE / 16 {
            let right =
                warp::load_fragment(patches + (level + 16 * across * RUN_BYTES) as u32, false);
            #[unroll]
            for part in 0..SIDE / 8 {
                let at = 4 * (part / 2 * SIDE / 8 + 2 * across + part % 2);
                warp::multiply_add(sums, at, lefts[part / 2], right, part % 2, shader.dtype);
            }
        }
    }
}

#[cube]
fn convolve_on_tensor_cores(product: &Product, #[comptime] shader: CoreShader) {
    let block = shader.block;
    let part = product.blocks.quotient(CUBE_POS);
    let number = CUBE_POS - part * product.blocks.size;
    // Groups that run together share their patches.
    let down = product.ending.filters.size.div_ceil(block.filters());
    let top = number % down * block.filters();
    let first = number / down * block.pixels();
    let mut own_pixels = Sequence::<Sequence<usize>>::new();
    #[unroll]
    for round in 0..block.pixels() / THREADS {
        let pixel = first + UNIT_POS as usize + round * THREADS;
        own_pixels.push(product.pixels.coordinates(min(pixel, product.pixels.count - 1usize)));
    }
    let shared = warp::reserve(block.shared_bytes());
    let stage_bytes = (DEPTH * block.pitch()) as u32;
    let start = part * product.share;
    let end = min(start + product.share, product.steps);
    product.start_step(shared + start as u32 % 2u32 * stage_bytes, start, top, &own_pixels, shader);

    let lane = UNIT_POS as usize % WARP;
    let warp_top = UNIT_POS as usize / WARP / (WARPS / block.down) * SIDE;
    let warp_first = UNIT_POS as usize / WARP % (WARPS / block.down) * SIDE;
    let filter_row = block.pixels() + warp_top + lane % 16usize;
    let filters = lane / 16usize * block.pitch() + filter_row * RUN_BYTES;
    let patch_row = warp_first + lane / 16usize * 8usize + lane % 8usize;
    let patches = lane / 8usize % 2usize * block.pitch() + patch_row * RUN_BYTES;

    let mut sums = Array::<f32>::new(SIDE * SIDE / WARP);
    for step in start..end {
        let turn = step as u32 % 2u32;
        let stage = shared + turn * stage_bytes;
        warp::finish_copies();
        if step + 1usize < end {
            let other = shared + (1u32 - turn) * stage_bytes;
            product.start_step(other, step + 1usize, top, &own_pixels, shader);
        }
        multiply(&mut sums, stage + filters as u32, stage + patches as u32, shader);
    }

    sync_cube();
    let column = warp_first + lane % 4usize * 2usize;
    let origin = shared + ((warp_top + lane / 4usize) * block.sum_pitch() + column * 4usize) as u32;
    #[unroll]
    for pair in 0..SIDE * SIDE / WARP / 2 {
        let place = comptime![warp::place_of_sum(2 * pair, SIDE)];
        let to = origin + comptime![(place.0 * block.sum_pitch() + place.1 * 4) as u32];
        warp::store_pair(to, sums[2 * pair], sums[2 * pair + 1]);
    }
    sync_cube();
    let entries = product.ending.plane.quotient(product.pixels.count);
    product.write(shared, top, first, part * entries, block);
}
