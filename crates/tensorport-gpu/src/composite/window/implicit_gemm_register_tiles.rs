//! Convolution as an implicit GEMM in f32 register tiles, for any device.
//!
//! The filters are m, the output pixels n, and the taps times the channels k. The weight is packed
//! as a matrix of k by m. The im2col matrix is never stored.
//!
//! A thread group of 8 × 16 has a tile of 32 or 64 filters by 128 pixels, and each thread keeps
//! 4 × 8 or 8 × 8 of it in registers. While one step along k is multiplied from shared memory, the
//! threads gather the next into registers, and then store it to a second stage, so a step needs one
//! barrier. With too few tiles to fill the GPU, it is split-K.

use super::conv::Problem;
use super::image::{Image, ImageArgs};
use super::repack::{ONE_TAP, filters_last};
use crate::Capabilities;
use crate::compile::DependentLaunch;
use crate::composite::epilogue::Terms;
use crate::composite::output::{Output, OutputArgs, most_splits, split_k};
use crate::composite::register_tiles::Quad;
use crate::operand::{Matrices, Matrix};
use crate::plan::{Pass, Plan, Planned, View, arguments};
use crate::shader::{Divisor, Shape};
use cubecl::prelude::*;

const THREADS_M: usize = 8;
const THREADS_N: usize = 16;
const THREADS: usize = THREADS_M * THREADS_N;
const TILE_PIXELS: usize = 128;
const PIXEL_QUADS: usize = TILE_PIXELS / 4;
/// How much of k one step covers.
const TILE_K: usize = 8;
/// How much of a step a thread gathers, for its quad of pixels.
const OWN_K: usize = TILE_K * PIXEL_QUADS / THREADS;
/// The quads in a stage: a step of the im2col matrix and then one of the weight, k outermost.
const STAGE: usize = (OWN_K + 1) * THREADS;
/// The groups that keep a multiprocessor busy.
const BUSY_GROUPS: usize = 4;
/// A split with less of k would spend most of its time on its sums.
const SHORTEST_SPLIT: usize = 32;

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem<'_>) -> Planned {
    let weight = filters_last(plan, problem)?;
    let (m, k, channels) = (problem.filters(), problem.k(), problem.channels());
    let (image, pixels) = match pointwise(problem)? {
        Some(x) => (
            ImageArgs::new(&x, 4, &[ONE_TAP], false),
            vec![x.shape()[0], x.shape()[2]],
        ),
        None => (
            ImageArgs::new(problem.x, 1, problem.windows, problem.transposed),
            problem.pixels(),
        ),
    };
    let vec_size = image.memory.vec_size;
    let tiles_n = pixels.iter().product::<usize>().div_ceil(TILE_PIXELS);
    let (tile_filters, splits) = choose_tile(plan.target, problem, problem.groups * tiles_n);
    let tiles_m = m.div_ceil(tile_filters);
    let k_each = k.div_ceil(splits).next_multiple_of(TILE_K);
    let splits = k.div_ceil(k_each);
    let config = Config {
        tile_filters,
        bundle: if channels % OWN_K == 0 { OWN_K } else { 1 },
        vec_size,
    };
    let gemm = |plan: &mut Plan<'_>, output: &View, terms: &Terms| {
        let args = ImplicitGemmArgs {
            image,
            weight: weight.read(4).matrices(),
            grid: vec![splits, problem.groups, tiles_n, tiles_m],
            pixels,
            images: problem.output.shape()[0],
            filters: m,
            channels,
            k,
            k_each,
            output: OutputArgs::new(output, terms, vec_size),
            config,
        };
        let groups = args.grid.iter().product();
        let name = "implicit_gemm_register_tiles";
        let pass = Pass::new(name, implicit_gemm::expand, THREADS, args)
            .dependent_launch(DependentLaunch::Off);
        let work = [problem.output.layout.numel(), k];
        plan.run(pass.multiply_adds(work), groups)
    };
    split_k(plan, splits, problem.output, problem.terms, gemm)
}

/// The input with its pixels on one axis, if each output reads its own alone, and four are a vector.
fn pointwise(problem: &Problem<'_>) -> Planned<Option<View>> {
    let (x, shape) = (problem.x, problem.x.shape());
    let is_pointwise = shape[2..] == problem.output.shape()[2..]
        && (problem.windows.iter()).all(|it| (it.size, it.stride, it.padding) == (1, 1, 0));
    let flat = [shape[0], shape[1], shape[2..].iter().product()];
    let flat = x.layout.reshape(&flat)?.map(|layout| x.with_layout(layout));
    Ok(flat.filter(|x| is_pointwise && x.is_vectorizable(2, 4)))
}

/// The filters in a tile and the splits of k, where this many tiles share each filter.
fn choose_tile(device: &Capabilities, problem: &Problem<'_>, tiles_n: usize) -> (usize, usize) {
    let (m, units) = (problem.filters(), device.compute_units as usize);
    let most = most_splits(device, problem.output).min(problem.k() / SHORTEST_SPLIT);
    let tiles = |filters| m.div_ceil(filters) * tiles_n;
    let splits = |filters| (BUSY_GROUPS * units / tiles(filters)).min(most).max(1);
    let mostly_full = 4 * m.next_multiple_of(64) <= 5 * m.next_multiple_of(32);
    match mostly_full && tiles(64) * splits(64) >= units {
        true => (64, splits(64)),
        false => (32, splits(32)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Config {
    tile_filters: usize,
    /// How many channels in a row have one tap, whose place is then worked out once.
    bundle: usize,
    /// The pixels in one load and in one store.
    vec_size: usize,
}

impl Config {
    /// The filters that a thread has.
    fn rows(self) -> usize {
        self.tile_filters / THREADS_M
    }

    fn filter_quads(self) -> usize {
        self.tile_filters / 4
    }
}

arguments! {
    struct ImplicitGemm from ImplicitGemmArgs {
        image: Image,
        /// `[groups, k, filters]`.
        weight: Matrices,
        /// `[splits, groups, tiles along n, tiles along m]`, so that thread groups that run
        /// together share their patches.
        grid: Shape,
        /// The batch and the spatial axes of the output.
        pixels: Shape,
        images: usize,
        /// The output channels and the input channels of one group.
        filters: usize,
        channels: Divisor,
        /// All of k, and what one split takes.
        k: usize,
        k_each: usize,
        output: Output,
    } comptime {
        config: Config,
    }
}

/// Where in its tile one vector of a quad's pixels lies. Neighbouring quads touch neighbouring
/// memory: a quad's pixels are side by side if they are one vector, and else far apart.
#[cube]
fn pixel_of(quad: usize, #[comptime] vector: usize, #[comptime] config: Config) -> usize {
    quad * config.vec_size + vector * PIXEL_QUADS
}

/// This thread's quad of filters and its quad of pixels. Threads share a pixel in pairs, which lets
/// shared memory serve twice as many of them at once.
#[cube]
fn thread_coord() -> (usize, usize) {
    let thread = UNIT_POS as usize;
    (
        thread / (2 * THREADS_N) * 2usize + thread % 2usize,
        thread / 2usize % THREADS_N,
    )
}

#[cube]
impl ImplicitGemm {
    /// Sets [`OWN_K`] quads of `values` to the im2col matrix's at `pixels`, from `first_k` on.
    fn gather_patches(
        &self,
        group: usize,
        pixels: &Sequence<Sequence<usize>>,
        first_k: usize,
        end: usize,
        values: &mut Array<f32>,
    ) {
        let config = comptime![self.config];
        let image = &self.image;
        #[unroll]
        for bundle in 0..comptime![OWN_K / config.bundle] {
            let k = first_k + bundle * config.bundle;
            let (which, channel) = self.channels.div_rem(k);
            let within = image.taps.coordinates(which);
            #[unroll]
            for vector in 0..4usize / config.vec_size {
                let pixel = pixels.index(vector);
                let tap = image.tap(pixel, &within);
                let first = image.channel(pixel[0usize], group * self.channels.size + channel);
                if tap.inside && k < end {
                    #[unroll]
                    for dk in 0..config.bundle {
                        let position = first + tap.offset + image.channel_stride * dk;
                        let loaded = image.memory.load_vector::<f32>(position);
                        #[unroll]
                        for i in 0..config.vec_size {
                            values[4 * (bundle * config.bundle + dk) + vector + i] = loaded[i];
                        }
                    }
                }
            }
        }
    }

    /// Sets the last quad of `values` to this thread's of the step at this filter and this k.
    fn gather_filters(
        &self,
        weight: &Matrix,
        first: (usize, usize),
        end: usize,
        values: &mut Array<f32>,
    ) {
        let quads = comptime![self.config.filter_quads()];
        let filter = first.0 + UNIT_POS as usize % quads * 4usize;
        let k = first.1 + UNIT_POS as usize / quads;
        if k < min(end, first.1 + TILE_K) && filter < self.filters {
            let loaded = weight.load(k, filter);
            #[unroll]
            for i in 0..4usize {
                values[4 * OWN_K + i] = loaded[i];
            }
        }
    }

    /// Applies the epilogue to this thread's sums and stores them, for the tile that is `at`.
    fn write(&self, sums: &Array<Quad>, at: &Sequence<usize>) {
        let config = comptime![self.config];
        let output = &self.output;
        let own = thread_coord();
        let first_channel = at[1usize] * self.filters;
        let first_filter = at[3usize] * config.tile_filters + own.0 * 4usize;
        for span in 0usize..2usize {
            #[unroll]
            for vector in 0..4usize / config.vec_size {
                let quad = own.1 + span * THREADS_N;
                let pixel = at[2usize] * TILE_PIXELS + pixel_of(quad, vector, config);
                let (image, within) = output
                    .plane
                    .div_rem(min(pixel, self.pixels.count - config.vec_size));
                let origin = (at[0usize] * self.images + image) * output.filters.size;
                // Every residual is asked for before the first store.
                let mut results = Sequence::<Array<f32>>::new();
                let mut positions = Sequence::<usize>::new();
                #[unroll]
                for row in 0..config.rows() {
                    let filter = first_filter + comptime![below(row)];
                    let channel = first_channel + min(filter, self.filters - 1usize);
                    let position = (origin + channel) * output.plane.size + within;
                    let near = sums[2 * row];
                    let far = sums[2 * row + 1];
                    let mut values = Array::<f32>::new(config.vec_size);
                    #[unroll]
                    for i in 0..config.vec_size {
                        let at = comptime![vector + i];
                        values[i] = select(span == 0usize, near.extract(at), far.extract(at));
                    }
                    output.finish(&mut values, channel, position);
                    results.push(values);
                    positions.push(position);
                }
                #[unroll]
                for row in 0..config.rows() {
                    let filter = first_filter + comptime![below(row)];
                    if pixel < self.pixels.count && filter < self.filters {
                        output
                            .memory
                            .store_vector::<f32>(positions[row], results.index(row));
                    }
                }
            }
        }
    }
}

/// How far below a thread's first filter another of them lies.
fn below(row: usize) -> usize {
    row / 4 * 4 * THREADS_M + row % 4
}

/// Adds the product of the stage that starts at `stage`. Each filter has two quads of sums.
#[cube]
fn multiply(
    shared: &Shared<[Quad]>,
    stage: usize,
    sums: &mut Array<Quad>,
    #[comptime] config: Config,
) {
    let own = thread_coord();
    let patches = stage + own.1;
    let filters = stage + own.0 + TILE_K * PIXEL_QUADS;
    #[unroll]
    for dk in 0..TILE_K {
        let near = shared[patches + dk * PIXEL_QUADS];
        let far = shared[patches + (dk * PIXEL_QUADS + THREADS_N)];
        #[unroll]
        for down in 0..comptime![config.rows() / 4] {
            let weights =
                shared[filters + comptime![dk * config.filter_quads() + down * THREADS_M]];
            #[unroll]
            for i in 0..4usize {
                let factor = Quad::new(weights.extract(i));
                let first = comptime![2 * (4 * down + i)];
                let second = comptime![first + 1];
                sums[first] = fma(factor, near, sums[first]);
                sums[second] = fma(factor, far, sums[second]);
            }
        }
    }
}

#[cube]
fn implicit_gemm(args: &ImplicitGemm) {
    let config = comptime![args.config];
    let thread = UNIT_POS as usize;
    let at = args.grid.coordinates(CUBE_POS);
    let weight = args.weight.at(&seq![at[1usize]]);
    let first_filter = at[3usize] * config.tile_filters;
    let mut pixels = Sequence::<Sequence<usize>>::new();
    #[unroll]
    for vector in 0..4usize / config.vec_size {
        let pixel = at[2usize] * TILE_PIXELS + pixel_of(thread % PIXEL_QUADS, vector, config);
        pixels.push(
            args.pixels
                .coordinates(min(pixel, args.pixels.count - config.vec_size)),
        );
    }
    let first_own_k = thread / PIXEL_QUADS * OWN_K;
    let start = at[0usize] * args.k_each;
    let end = min(start + args.k_each, args.k);

    let mut shared = Shared::<[Quad]>::new_slice(2 * STAGE);
    let mut sums = Array::<Quad>::new(comptime![2 * config.rows()]);
    for k in range_stepped(start, end + TILE_K, TILE_K) {
        let mut values = Array::<f32>::new(4 * (OWN_K + 1));
        args.gather_patches(at[1usize], &pixels, k + first_own_k, end, &mut values);
        args.gather_filters(&weight, (first_filter, k), end, &mut values);
        let turn = k / TILE_K % 2usize;
        if k > start {
            multiply(&shared, (1usize - turn) * STAGE, &mut sums, config);
        }
        #[unroll]
        for number in 0..OWN_K + 1 {
            let mut quad = Quad::new(0f32);
            #[unroll]
            for i in 0..4usize {
                quad.insert(i, values[4 * number + i]);
            }
            let place = if comptime![number < OWN_K] {
                (first_own_k + number) * PIXEL_QUADS + thread % PIXEL_QUADS
            } else {
                thread + number * THREADS
            };
            shared[turn * STAGE + place] = quad;
        }
        sync_cube();
    }
    args.write(&sums, &at);
}
