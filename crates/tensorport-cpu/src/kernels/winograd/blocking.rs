//! Whether a convolution gains from the algorithm, and how it is cut into tiles and items.

use super::points::{Grid, MOST_POINTS, TILE};
use crate::gemm::Tiling;
use crate::kernels::channels_last::{CHANNELS, Patch};
use crate::kernels::window::Geometry;
use crate::matrix::Size;
use crate::{cpu::Cpu, threads::share};
use std::ops::Range;
use tensorport_core::op::Window;
use tensorport_core::{DType, Request};

/// The filters whose weights are transformed and multiplied together.
pub const PANEL: usize = 64;
/// With fewer channels or filters, the GEMMs are too thin.
const FEWEST: usize = 32;
/// The most bytes in a panel's transformed weights for one k block, and in its sums. Both stay in L2.
const WEIGHT_BYTES: usize = 352 << 10;
const SUM_BYTES: usize = 480 << 10;
const MOST_TILES: usize = 192;
/// Beyond this, a block's margins outweigh it.
const MOST_DILATION: usize = 32;
/// What one point costs to transform, in a GEMM's multiplications: a weight's, and a pixel's.
const WEIGHT_COST: usize = 13;
const PIXEL_COST: usize = 12;

pub struct Blocking {
    pub cpu: Cpu,
    pub tiling: Tiling,
    pub geometry: Geometry,
    pub channels: usize,
    pub filters: usize,
    /// Those of one tile.
    pub points: Size,
    /// A long window is cut into so many parts, each of which starts one tile after the last.
    pub parts: usize,
    /// The channels in a k block.
    pub k_block: usize,
    /// The outputs that a block's size is a multiple of: a tile, or as many as a dilation interleaves.
    unit: Size,
    /// How many blocks an image has down and across, and how many share its filters.
    blocks: [usize; 3],
    pub cycles: usize,
}

/// A rectangle of outputs of one image, for some filters.
pub struct Block {
    pub image: usize,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
    pub filters: Range<usize>,
}

/// How tiles cover a patch.
#[derive(Clone, Copy)]
pub struct Cover {
    /// Along a line, a row is the tiles that its dilation interleaves.
    pub tiles: Size,
    pub pixels: Size,
}

impl Blocking {
    /// `None` unless the convolution gains from it.
    pub fn new(cpu: &Cpu, request: &Request, windows: &[Window], groups: usize) -> Option<Self> {
        let (weight, geometry) = (&request.inputs[1], Geometry::new(request, windows));
        let ([_, down, across], [_, height, width]) = (geometry.windows, geometry.output);
        let [filters, channels] = [0, 1].map(|axis| weight.layout.shape()[axis]);
        let suits = (weight.dtype == DType::F32 && weight.layout.is_contiguous() && groups == 1)
            && (windows.len() <= 2 && windows.iter().all(|it| it.stride == 1))
            && filters.min(channels) >= FEWEST;
        let (points, parts, unit) = match (down.size, across.size) {
            _ if !suits => return None,
            (3, 3) if (down.dilation, across.dilation) == (1, 1) => ((6, 6), 1, (TILE, TILE)),
            (1, taps @ 2..=16) if geometry.is_line() && across.dilation <= MOST_DILATION => {
                // The last part may have five taps.
                let parts = (taps - 1).div_ceil(TILE);
                let longest = (taps - (parts - 1) * TILE).max(taps.min(TILE));
                ((1, longest + TILE - 1), parts, (1, TILE * across.dilation))
            }
            _ => return None,
        };
        debug_assert!(points.1 <= MOST_POINTS);
        let (area, units) = (
            points.0 * points.1,
            (height.div_ceil(unit.0), width.div_ceil(unit.1)),
        );
        let most =
            (SUM_BYTES / (area * PANEL * size_of::<f32>())).min(MOST_TILES) / across.dilation;
        // The weights are transformed again for each block, so blocks are as large as fits.
        let across_blocks = units.1.div_ceil(if units.0 == 1 { most } else { most / 2 });
        let mut blocks = [
            (units.0).div_ceil(most / units.1.div_ceil(across_blocks)),
            across_blocks,
            1,
        ];

        let tiles = (units.0 * units.1).saturating_mul(across.dilation) as f64;
        let transforms = PIXEL_COST as f64 * tiles * (1.0 / channels as f64 + 1.0 / filters as f64);
        let products = parts as f64 * (tiles + (WEIGHT_COST * blocks[0] * blocks[1]) as f64);
        let cost = area as f64 * (products + transforms);
        if cost >= (down.size * across.size) as f64 * (height * width) as f64 {
            return None;
        }

        let images = request.inputs[0].layout.shape()[0];
        let cycles = (cost * (channels * filters) as f64 * images as f64 / 32.0) as usize;
        let threads = cpu.threads.count_for(cycles);
        let (axis, most) = if units.0 == 1 {
            (1, units.1)
        } else {
            (0, units.0)
        };
        loop {
            let items = images * blocks.iter().product::<usize>();
            if items.is_multiple_of(threads) || items >= 8 * threads {
                break;
            } else if (blocks[2] + 1) * PANEL <= filters && items < threads {
                blocks[2] += 1;
            } else if blocks[axis] < most {
                blocks[axis] += 1;
            } else {
                break;
            }
        }
        let deepest =
            WEIGHT_BYTES / (area * parts * PANEL * size_of::<f32>()) / CHANNELS * CHANNELS;
        let k_block = channels.div_ceil(channels.div_ceil(deepest.min(128)));
        Some(Self {
            cpu: cpu.clone(),
            tiling: Tiling::new(cpu.level, DType::F32),
            cycles: cycles / (images * blocks.iter().product::<usize>()),
            geometry,
            channels,
            filters,
            points,
            parts,
            k_block: k_block.next_multiple_of(CHANNELS),
            unit,
            blocks,
        })
    }

    /// The items of one image.
    pub fn count(&self) -> usize {
        self.blocks.iter().product()
    }

    pub fn block(&self, item: usize) -> Block {
        let ([down, across, deep], [_, height, width]) = (self.blocks, self.geometry.output);
        let part = |total: usize, unit: usize, parts: usize, index: usize| {
            let units = share(total.div_ceil(unit), parts, index % parts);
            units.start * unit..total.min(units.end * unit)
        };
        Block {
            image: item / self.count(),
            rows: part(height, self.unit.0, down, item / deep / across),
            cols: part(width, self.unit.1, across, item / deep),
            filters: part(self.filters, CHANNELS, deep, item),
        }
    }

    /// How tiles cover the block's inputs, and its outputs.
    pub fn covers(&self, block: &Block) -> [Cover; 2] {
        let (unit, dilation) = (self.unit, self.geometry.windows[2].dilation);
        let units = (
            block.rows.len().div_ceil(unit.0),
            block.cols.len().div_ceil(unit.1),
        );
        let cover = |later: usize, margin: Size| Cover {
            tiles: if self.points.0 == 1 {
                (units.1 + later, dilation)
            } else {
                units
            },
            pixels: (
                units.0 * unit.0 + margin.0,
                (units.1 + later) * unit.1 + margin.1,
            ),
        };
        let margin = (self.points.0 - unit.0, (self.points.1 - TILE) * dilation);
        [cover(self.parts - 1, margin), cover(0, (0, 0))]
    }

    /// The tiles of a patch that has such a cover.
    pub fn tiles_of(&self, patch: &Patch, cover: Cover) -> Grid {
        let (width, dilation) = (cover.pixels.1, self.geometry.windows[2].dilation);
        let tile_strides = match self.points.0 {
            1 => [self.unit.1, 1],
            _ => [TILE * width, TILE],
        };
        Grid {
            start: patch.start().cast(),
            tile_strides: tile_strides.map(|it| it * CHANNELS),
            point_strides: [width, dilation].map(|it| it * CHANNELS),
        }
    }
}
