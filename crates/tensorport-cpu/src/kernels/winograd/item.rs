//! The work of one item: its three transforms, and the GEMMs between them.

use super::blocking::{Block, Blocking, Cover, PANEL};
use super::magnitudes::Magnitudes;
use super::points::{Grid, Stage, TILE, Transform};
use crate::block::activate;
use crate::gemm::{Macrokernel, Prefetch, TileEpilogue};
use crate::kernels::channels_last::{CHANNELS, Patch, Planes};
use crate::kernels::conv::Conv;
use crate::matrix::{Matrix, Size};
use crate::memory::{Ptr, Scratch};
use crate::simd::{prefetch_bytes, prefetch_for_writing, with_level};
use crate::{axes::chunks, threads::share, transfer::Staged};
use std::ops::Range;
use tensorport_core::op::Activation;
use tensorport_core::{DType, Launch, Result};

/// Scratch memory for some sets of matrices of f32, with one for each point in a set.
struct Points {
    scratch: Scratch,
    points: Size,
    cols: usize,
    /// From one matrix to the next.
    stride: usize,
}

impl Points {
    fn new(sets: usize, points: Size, (rows, cols): Size) -> Result<Self> {
        // An odd number of cache lines spreads the points over the cache's sets.
        let stride = ((rows * cols / CHANNELS) | 1) * CHANNELS;
        let scratch = Scratch::new(DType::F32, sets * points.0 * points.1 * stride)?;
        Ok(Self {
            scratch,
            points,
            cols,
            stride,
        })
    }

    fn matrix(&self, set: usize, point: usize) -> Matrix {
        let index = set * self.points.0 * self.points.1 + point;
        self.scratch
            .ptr
            .skip(index * self.stride)
            .pitched(self.cols)
    }

    /// The columns of a set from `col` on, as tiles in rows of `across`.
    fn grid(&self, set: usize, col: usize, across: usize) -> Grid {
        Grid {
            start: self.matrix(set, 0).at(0, col).start.cast(),
            tile_strides: [across * self.cols, self.cols],
            point_strides: [self.points.1 * self.stride, self.stride],
        }
    }
}

pub struct Item<'a> {
    plan: &'a Blocking,
    block: Block,
    /// Those of its inputs and of its outputs.
    covers: [Cover; 2],
    /// The image's first channel, and the stride to the next.
    image: (Ptr, isize),
    /// These have a row for each filter.
    weight: Matrix,
    bias: Option<Matrix>,
    residual: Option<Matrix>,
    out: Matrix,
    activation: Option<Activation>,
}

impl<'a> Item<'a> {
    pub fn new(
        plan: &'a Blocking,
        conv: &Conv,
        launch: &Launch<'_>,
        firsts: &[Ptr],
        index: usize,
    ) -> Self {
        let (block, inputs) = (plan.block(index), &launch.request().inputs);
        let (strides, pixels) = (
            inputs[0].layout.strides(),
            plan.geometry.output.iter().product(),
        );
        let (bias, residual) = conv.terms(launch, firsts, block.image);
        Self {
            plan,
            covers: plan.covers(&block),
            image: (
                firsts[0].offset(block.image as isize * strides[0]),
                strides[1],
            ),
            weight: firsts[1].pitched(inputs[1].layout.numel() / plan.filters),
            bias,
            residual,
            out: firsts[inputs.len()]
                .skip(block.image * plan.filters * pixels)
                .pitched(pixels),
            activation: conv.epilogue.activation,
            block,
        }
    }

    fn taps(&self) -> usize {
        self.plan.geometry.windows[1].size * self.plan.geometry.windows[2].size
    }

    /// Writes its outputs and returns true, unless they would be inaccurate or not finite.
    ///
    /// # Safety
    /// It was made from a launch that suits the plan, and no other thread has it.
    pub unsafe fn compute(&self) -> Result<bool> {
        let Blocking {
            channels,
            points,
            parts,
            k_block,
            ..
        } = *self.plan;
        let [from, to] = self.covers;
        let (filters, count) = (&self.block.filters, |size: Size| size.0 * size.1);
        let width = filters.len().next_multiple_of(CHANNELS).min(PANEL);
        let patch = Patch::new(
            self.plan.cpu.level,
            count(from.pixels).max(k_block * self.taps()),
        )?;
        let inputs = Points::new(
            channels.div_ceil(k_block),
            points,
            (count(from.tiles), k_block),
        )?;
        let weights = Points::new(parts, points, (k_block, width))?;
        let sums = Points::new(1, points, (count(to.tiles), width))?;
        let mut magnitudes = Magnitudes::new(self.plan.cpu.level, from.pixels)?;
        let mut is_finite = true;
        // SAFETY: the scratch memory has the sizes that each step asks for, and each step reads
        // what the steps before it wrote.
        unsafe {
            self.transform_inputs(&patch, &inputs, &mut magnitudes);
            let Some(empty) = magnitudes.empty_windows(self.plan, &self.block, self.covers) else {
                return Ok(false);
            };
            for panel in chunks(filters.len(), PANEL) {
                let panel = filters.start + panel.start..filters.start + panel.end;
                for block in chunks(channels, k_block) {
                    self.transform_weights(&patch, &panel, &block, &weights);
                    self.multiply([&inputs, &weights, &sums], &panel, &block);
                }
                for few in chunks(panel.len(), CHANNELS) {
                    let (from, tiles) = (sums.grid(0, few.start, to.tiles.1), to.tiles);
                    let few = panel.start + few.start..panel.start + few.end;
                    self.prefetch_outputs(few.clone());
                    self.transform(Stage::Sums, from, self.plan.tiles_of(&patch, to), tiles, 0);
                    for pixel in &empty {
                        let sums = patch.start().skip(pixel * CHANNELS);
                        // A product keeps the NaN that an infinite weight gives.
                        (*sums.cast::<[f32; CHANNELS]>())
                            .iter_mut()
                            .for_each(|sum| *sum *= 0.0);
                    }
                    is_finite &= self.store(&patch, few)?;
                }
            }
        }
        Ok(is_finite)
    }

    /// # Safety
    /// As for [`Transform::run`].
    unsafe fn transform(&self, stage: Stage, from: Grid, to: Grid, tiles: Size, taps: usize) {
        let transform = Transform {
            stage,
            from,
            to,
            tiles,
            taps,
        };
        // SAFETY: the plan has a number of points that there are transforms for.
        unsafe { transform.run(self.plan.cpu.level, self.plan.points) }
    }

    /// # Safety
    /// `patch` and `magnitudes` have room for the pixels, and `inputs` a set for each k block with a
    /// row for each tile.
    unsafe fn transform_inputs(&self, patch: &Patch, inputs: &Points, magnitudes: &mut Magnitudes) {
        let (plan, geometry, [cover, _]) = (self.plan, &self.plan.geometry, self.covers);
        let first = |axis: usize, outputs: &Range<usize>| {
            outputs.start as isize - geometry.windows[axis].padding as isize
        };
        let corner = [first(1, &self.block.rows), first(2, &self.block.cols)];
        for few in chunks(plan.channels, CHANNELS) {
            let planes = Planes {
                start: self.image.0.offset(few.start as isize * self.image.1),
                count: few.len(),
                size: (geometry.input[1], geometry.input[2]),
                strides: [self.image.1, geometry.strides[1], geometry.strides[2]],
            };
            let to = inputs.grid(
                few.start / plan.k_block,
                few.start % plan.k_block,
                cover.tiles.1,
            );
            // SAFETY: these are channels of the image, and a k block is a multiple of their number.
            unsafe {
                patch.load(planes, corner, cover.pixels, 0.0);
                magnitudes.include(patch);
                self.transform(
                    Stage::Inputs,
                    plan.tiles_of(patch, cover),
                    to,
                    cover.tiles,
                    0,
                );
            }
        }
    }

    /// # Safety
    /// `patch` has room for the taps of `channels`, and `weights` a set for each part of the window.
    unsafe fn transform_weights(
        &self,
        patch: &Patch,
        filters: &Range<usize>,
        channels: &Range<usize>,
        weights: &Points,
    ) {
        let (taps, across) = (self.taps(), self.plan.geometry.windows[2].size);
        for few in chunks(filters.len(), CHANNELS) {
            let size = (1, channels.len() * taps);
            let planes = Planes {
                start: self
                    .weight
                    .at(filters.start + few.start, channels.start * taps)
                    .start,
                count: few.len(),
                size,
                strides: [self.weight.row_stride, 0, 1],
            };
            // SAFETY: these are filters of the weight, and no part reads past its channel's taps.
            unsafe {
                patch.load(planes, [0, 0], size, 0.0);
                for part in 0..self.plan.parts {
                    let from = Grid {
                        start: patch.start().skip(part * TILE * CHANNELS).cast(),
                        tile_strides: [0, taps * CHANNELS],
                        point_strides: [across * CHANNELS, CHANNELS],
                    };
                    let is_last = part + 1 == self.plan.parts;
                    let own = if is_last { across - part * TILE } else { TILE };
                    let to = weights.grid(part, few.start, 0);
                    self.transform(Stage::Weights, from, to, (1, channels.len()), own);
                }
            }
        }
    }

    /// Adds one k block's products to the sums, and prefetches the weights that come next.
    ///
    /// # Safety
    /// The inputs and the weights are written, and so are the sums unless this is the first k block.
    unsafe fn multiply(
        &self,
        [inputs, weights, sums]: [&Points; 3],
        filters: &Range<usize>,
        channels: &Range<usize>,
    ) {
        let Blocking {
            tiling,
            points,
            parts,
            k_block,
            ..
        } = *self.plan;
        let (tiles, area, k) = (self.covers[1].tiles, points.0 * points.1, channels.len());
        let size = (tiles.0 * tiles.1, filters.len().next_multiple_of(CHANNELS));
        let next = match channels.end < self.plan.channels {
            true => self.weight.at(filters.start, channels.end * self.taps()),
            false => self.weight.at(filters.end, 0),
        };
        for point in 0..area {
            for filter in share(filters.len(), area, point) {
                prefetch_bytes(
                    next.typed_row::<f32>(filter),
                    k_block * self.taps() * size_of::<f32>(),
                );
            }
            let out = sums.matrix(0, point);
            for part in 0..parts {
                let later = match part + 1 < parts {
                    true => weights.matrix(part + 1, point),
                    false => weights.matrix(0, point + 1),
                };
                let gemm = Macrokernel {
                    lhs: inputs
                        .matrix(channels.start / k_block, point)
                        .at(part * tiles.1, 0),
                    rhs: tiling.unpacked(weights.matrix(part, point)),
                    addend: (channels.start > 0 || part > 0).then_some(out),
                    out,
                    size,
                    k,
                    prefetch: Prefetch::evenly(later.start, k * weights.cols, tiling, size),
                    epilogue: TileEpilogue::default(),
                };
                // SAFETY: the inputs have a row of tiles more for each part after the first.
                unsafe { gemm.run(tiling) };
            }
        }
    }

    /// The first pixel and the length of each run of the block's outputs.
    fn runs(&self) -> impl Iterator<Item = (usize, usize)> {
        let (Block { rows, cols, .. }, width) = (&self.block, self.plan.geometry.output[2]);
        let height = if cols.len() == width { rows.len() } else { 1 };
        let run = move |row| (row * width + cols.start, height * cols.len());
        rows.clone().step_by(height).map(run)
    }

    fn prefetch_outputs(&self, filters: Range<usize>) {
        for filter in filters {
            for (first, len) in self.runs() {
                let bytes = len * size_of::<f32>();
                prefetch_for_writing(self.out.at(filter, first).start.cast::<u8>(), bytes);
            }
        }
    }

    /// Writes these filters' outputs from their sums, and says whether those were finite.
    ///
    /// # Safety
    /// `patch` holds the sums of the block's cover.
    unsafe fn store(&self, patch: &Patch, filters: Range<usize>) -> Result<bool> {
        let (Block { rows, cols, .. }, level) = (&self.block, self.plan.cpu.level);
        let width = self.plan.geometry.output[2];
        let planes = Planes {
            start: self
                .out
                .at(filters.start, rows.start * width + cols.start)
                .start,
            count: filters.len(),
            size: (rows.len(), cols.len()),
            strides: [self.out.row_stride, width as isize, 1],
        };
        let mut is_finite = true;
        // SAFETY: these pixels of these filters are the item's own, and lie within the terms.
        unsafe {
            patch.store(planes, self.covers[1].pixels.1);
            for filter in filters {
                let bias = self.bias.map_or(0.0, |it| *it.typed_row::<f32>(filter));
                for (first, len) in self.runs() {
                    let out = self.out.at(filter, first).start;
                    let stage = |it: Matrix| {
                        Staged::load(level, it.at(filter, first), DType::F32, (1, len))
                    };
                    let staged = self.residual.map(stage).transpose()?;
                    let residual = staged.as_ref().map(|it| it.matrix.start.slice::<f32>(len));
                    let sums = std::slice::from_raw_parts_mut(out.cast(), len);
                    is_finite &= with_level!(level, _simd => add_terms(sums, bias, residual));
                    if let Some(activation) = self.activation {
                        activate(level, activation, out, len);
                    }
                }
            }
        }
        Ok(is_finite)
    }
}

/// Says whether the sums were finite before it.
#[inline(always)]
fn add_terms(sums: &mut [f32], bias: f32, residual: Option<&[f32]>) -> bool {
    let mut largest = 0;
    let mut biased = |sum: f32| {
        largest = sum.abs().to_bits().max(largest);
        sum + bias
    };
    match residual {
        Some(terms) => {
            (sums.iter_mut().zip(terms)).for_each(|(sum, term)| *sum = biased(*sum) + term)
        }
        None => sums.iter_mut().for_each(|sum| *sum = biased(*sum)),
    }
    largest < f32::INFINITY.to_bits()
}
