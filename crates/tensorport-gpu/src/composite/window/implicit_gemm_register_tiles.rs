//! Convolution as an implicit GEMM in f32 register tiles, for any device.
//!
//! The filters are m, the output pixels n, and the channels times the taps k. The im2col matrix is
//! never stored: [the shared main loop](gemm_mainloop) gathers its blocks from the image. A block
//! is four channels at one tap, so a thread works out one tap for sixteen loads. With too few
//! tiles to fill the GPU, it is split-K.

use super::conv::{Convolution, Problem};
use super::output::reduce_splits;
use crate::composite::epilogue::Terms;
use crate::composite::register_tiles::{BlockCoord, BlockLoader, BlockLoaderExpand, Major, Stage};
use crate::composite::register_tiles::{
    TileSize, block_coord, fetcher, gemm_mainloop, result_coord,
};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::shader::{Divisor, Shape};
use cubecl::prelude::*;
use tensorport_core::DType;

/// Split-K costs another pass, which fewer steps than this do not repay.
const FEWEST_STEPS_TO_SPLIT: usize = 6;

pub(super) fn run(plan: &mut Plan<'_>, problem: &Problem<'_>) -> Planned {
    let pixels = problem.pixels();
    let (m, n) = (problem.filters(), pixels.iter().product());
    let tile = TileSize::choose(plan.target, problem.groups, m, n);
    let tiles = tile.tiles(problem.groups, m, n);
    let blocks = (problem.k() / problem.taps()).div_ceil(4) * problem.taps();
    let steps = blocks.div_ceil(tile.blocks());
    // The splits' sums are bound as one buffer.
    let fitting = plan.target.max_binding_bytes / (4 * problem.output.layout.numel() as u64);
    let room = (2 * u64::from(plan.target.compute_units) / tiles as u64).min(fitting) as usize;
    let most_splits = if steps < FEWEST_STEPS_TO_SPLIT {
        1
    } else {
        room.clamp(1, steps / 2)
    };
    let split_blocks = steps.div_ceil(most_splits) * tile.blocks();
    let (splits, shape) = (blocks.div_ceil(split_blocks), problem.output.shape());
    let stacked = [&[splits * shape[0]], &shape[1..]].concat();
    let partials = (splits > 1)
        .then(|| plan.scratch(DType::F32, &stacked))
        .transpose()?;
    let convolution = match &partials {
        Some(output) => {
            let terms = &Terms {
                residual_first: true,
                ..Terms::default()
            };
            Problem {
                output,
                terms,
                ..*problem
            }
            .convolution()
        }
        None => problem.convolution(),
    };
    let args = ImplicitGemmArgs {
        convolution,
        tiles,
        blocks,
        split_blocks,
        split_stride: problem.output.layout.numel(),
        pixels,
        taps: problem.taps(),
        tiles_m: m.div_ceil(tile.0),
        tiles_n: n.div_ceil(tile.0),
        tile,
    };
    let pass = Pass::new(
        "implicit_gemm_register_tiles",
        implicit_gemm::expand,
        GROUP_SIZE,
        args,
    )
    .multiply_adds([problem.output.layout.numel(), problem.k()]);
    plan.run(pass, tiles * splits)?;
    partials.map_or(Ok(()), |partials| {
        reduce_splits(plan, &partials, problem.output, problem.terms)
    })
}

arguments! {
    struct ImplicitGemm from ImplicitGemmArgs {
        convolution: Convolution,
        pixels: Shape,
        taps: Divisor,
        /// Those of one split.
        tiles: usize,
        /// The blocks along all of k, and those that one group takes.
        blocks: usize,
        split_blocks: usize,
        /// From one split's sums to the next.
        split_stride: usize,
        tiles_m: usize,
        tiles_n: usize,
    } comptime {
        tile: TileSize,
    }
}

/// Four filters, or the patches of four pixels.
#[derive(CubeType)]
struct Im2col {
    convolution: Convolution,
    taps: Divisor,
    group: usize,
    block_coord: BlockCoord,
    first_block: usize,
    first_filter: usize,
    /// The coordinates of each pixel. There are none for filters.
    pixels: Sequence<Sequence<usize>>,
}

#[cube]
impl BlockLoader for Im2col {
    fn block_coord(&self) -> BlockCoord {
        self.block_coord
    }

    fn fetch(&self, k_block: usize, block: &mut Array<f32>) {
        let convolution = &self.convolution;
        let image = &convolution.image;
        let k_block = self.first_block + k_block;
        let quad = self.taps.quotient(k_block);
        let within = image.taps.coordinates(k_block - quad * self.taps.size);
        let channel = quad * 4usize;
        let are_filters = self.pixels.len().comptime() == 0usize;
        #[unroll]
        for line in 0..4usize {
            if are_filters {
                let filter = min(self.first_filter + line, convolution.filters - 1usize);
                let offset = convolution.tap_strides.position(&within);
                #[unroll]
                for dk in 0..4usize {
                    if channel + dk < convolution.channels {
                        let first = convolution.first_tap(self.group, filter, channel + dk);
                        block[4 * dk + line] = convolution.weight.load::<f32>(first + offset);
                    }
                }
            } else {
                let pixel = self.pixels.index(line);
                let tap = image.tap(pixel, &within);
                let first =
                    image.channel(pixel[0usize], self.group * convolution.channels + channel);
                #[unroll]
                for dk in 0..4usize {
                    if tap.inside && channel + dk < convolution.channels {
                        let position = first + tap.offset + image.channel_stride * dk;
                        block[4 * dk + line] = image.memory.load::<f32>(position);
                    }
                }
            }
        }
    }
}

#[cube]
fn copy_of(convolution: &Convolution) -> Convolution {
    intrinsic!(|_| convolution.clone_unchecked())
}

#[cube]
fn implicit_gemm(args: &ImplicitGemm) {
    let convolution = &args.convolution;
    let pixels = &args.pixels;
    let tile = comptime![args.tile];
    let taps = args.taps;
    // Groups that run together share their patches, which far outweigh the filters.
    let first_row = CUBE_POS % args.tiles_m * tile.0;
    let first = CUBE_POS / args.tiles_m % args.tiles_n * tile.0;
    let group = CUBE_POS % args.tiles / args.tiles_m / args.tiles_n;
    let split = CUBE_POS / args.tiles;
    let first_block = split * args.split_blocks;
    let filter_coord = block_coord(fetcher(), Major::K, tile);
    let patch_coord = block_coord(fetcher(), Major::Mn, tile);
    let first_filter = first_row + filter_coord.mn * 4usize;
    let mut own = Sequence::<Sequence<usize>>::new();
    #[unroll]
    for line in 0..4usize {
        let number = first + patch_coord.mn * 4usize + line;
        own.push(pixels.coordinates(min(number, pixels.count - 1usize)));
    }
    let none = Sequence::<Sequence<usize>>::new();
    let filters = Im2col {
        convolution: copy_of(convolution),
        taps,
        group,
        block_coord: filter_coord,
        first_block,
        first_filter,
        pixels: none,
    };
    let patches = Im2col {
        convolution: copy_of(convolution),
        taps,
        group,
        block_coord: patch_coord,
        first_block,
        first_filter,
        pixels: own,
    };
    let mut stage = Stage::new(tile);
    let blocks = min(args.split_blocks, args.blocks - first_block);
    let sums = gemm_mainloop::<Im2col, Im2col>(&mut stage, &filters, &patches, blocks);

    // Four results in a row have the same pixels.
    for span in 0..tile.results() / 4 {
        let within = result_coord(span * 4usize, tile);
        #[unroll]
        for i in 0..4usize {
            let number = first + within.1 + i;
            if number < pixels.count {
                let pixel = convolution
                    .pixel_strides
                    .position(&pixels.coordinates(number))
                    + split * args.split_stride;
                for below in 0..4usize {
                    let filter = first_row + within.0 + below;
                    let quad = sums[span * 4usize + below];
                    if filter < convolution.filters {
                        let channel = group * convolution.filters + filter;
                        convolution.finish(channel, pixel, quad.extract(i));
                    }
                }
            }
        }
    }
}
