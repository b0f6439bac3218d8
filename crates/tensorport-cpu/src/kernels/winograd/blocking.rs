//! How a convolution is cut into items, and the transforms of an item's inputs, weights and sums.

use super::points::{Points, transform};
use crate::block::floats::sum;
use crate::gemm::{BAND_ROWS, Tiling};
use crate::kernels::window::Geometry;
use crate::memory::{Ptr, Scratch};
use crate::transfer::{clear, transfer};
use crate::{cpu::Cpu, simd::with_level};
use pulp::Simd;
use std::ops::Range;
use tensorport_core::op::Window;
use tensorport_core::{DType, Request, Result};

/// With fewer channels or filters, or fewer tiles in an image, the transforms cost what they save.
const FEWEST: usize = 32;
/// The most elements in one point of a band's transformed inputs, unless one tile row has more.
const BAND_LEN: usize = 16 << 10;

pub struct Blocking {
    pub cpu: Cpu,
    pub tiling: Tiling,
    pub geometry: Geometry,
    pub channels: usize,
    pub filters: usize,
    /// From one row of tiles to the next. A last tile in each row is never used.
    pitch: usize,
    pub bands: usize,
    pub filter_blocks: usize,
    pub cycles: usize,
}

impl Blocking {
    /// `None` unless the convolution gains from it.
    pub fn new(cpu: &Cpu, request: &Request, windows: &[Window], groups: usize) -> Option<Self> {
        let (weight, geometry) = (&request.inputs[1], Geometry::new(request, windows));
        let &[filters, channels, 3, 3] = weight.layout.shape() else {
            return None;
        };
        let (rows, pitch) = (
            geometry.output[1].div_ceil(2),
            geometry.output[2].div_ceil(2) + 1,
        );
        let suits = (weight.dtype == DType::F32 && weight.layout.is_contiguous() && groups == 1)
            && windows.iter().all(|it| (it.stride, it.dilation) == (1, 1))
            && filters.min(channels).min(rows * pitch) >= FEWEST
            && (rows > 1 && channels.saturating_mul(pitch) <= 8 * BAND_LEN);
        let images = request.inputs[0].layout.shape()[0];
        let cycles = [rows, pitch, channels, filters]
            .into_iter()
            .fold(images, usize::saturating_mul);
        let threads = cpu.threads.count_for(cycles);
        let mut bands = rows.div_ceil(((BAND_LEN / channels).clamp(64, 128) / pitch).max(1));
        if bands > threads {
            bands = bands.next_multiple_of(threads).min(rows);
        }
        let filter_blocks = threads.div_ceil(images * bands).min(filters / BAND_ROWS);
        suits.then(|| Self {
            cpu: cpu.clone(),
            tiling: Tiling::new(cpu.level, DType::F32),
            cycles: cycles / (images * bands * filter_blocks),
            geometry,
            channels,
            filters,
            pitch,
            bands,
            filter_blocks,
        })
    }

    /// The tiles in a band of so many rows, up to an odd number of vectors, which spreads a matrix's
    /// rows over the cache's sets.
    pub fn columns(&self, rows: usize) -> [usize; 2] {
        let vectors = (rows * self.pitch - 1).div_ceil(self.tiling.lanes);
        [vectors, vectors | 1].map(|it| it * self.tiling.lanes)
    }

    /// Gives each point a matrix with a row for each channel, and a column for each tile of `band`.
    ///
    /// # Safety
    /// `image` starts one image of the input, whose channels are `stride` apart.
    pub unsafe fn transform_inputs(
        &self,
        image: Ptr,
        stride: isize,
        band: &Range<usize>,
    ) -> Result<Points> {
        let (level, geometry, pitch) = (self.cpu.level, &self.geometry, self.pitch);
        let [tiles, row_len] = self.columns(band.len());
        let points = Points::new(self.channels, row_len)?;
        let plane = tiles + pitch + 1;
        let planes = Scratch::new(DType::F32, 4 * plane)?;
        // Of `count` padded positions, 2 apart from `first` on, those that are inside the image.
        let inside = |axis: usize, first: usize, count: usize| {
            let padding = geometry.windows[axis].padding;
            let reaching = |at: usize| at.saturating_sub(first).div_ceil(2).min(count);
            let part = reaching(padding)..reaching(padding + geometry.input[axis]);
            let from = (first + 2 * part.start) as isize - padding as isize;
            (part, from.wrapping_mul(geometry.strides[axis]))
        };
        let phases = [0, 1, 2, 3].map(|phase| {
            let (rows, down) = inside(1, 2 * band.start + phase / 2, band.len() + 1);
            let (cols, across) = inside(2, phase % 2, pitch);
            let to = planes.ptr.skip(phase * plane).pitched(pitch);
            (
                to.at(rows.start, cols.start),
                down.wrapping_add(across),
                (rows.len(), cols.len()),
            )
        });
        let first = planes.ptr.cast::<f32>();
        let pixel = move |y: usize, x: usize| {
            first.wrapping_add((y % 2 * 2 + x % 2) * plane + y / 2 * pitch + x / 2)
        };
        // SAFETY: `inside` keeps each phase within the image and within its plane, which has a row
        // and a column more than the tiles.
        unsafe {
            clear(level, planes.ptr.pitched(0), (1, 4 * plane));
            for channel in 0..self.channels {
                for &(to, offset, size) in phases.iter().filter(|it| it.2.0 * it.2.1 > 0) {
                    let from = image.offset(channel as isize * stride + offset);
                    transfer(
                        level,
                        to,
                        from.strided(2 * geometry.strides[1], 2 * geometry.strides[2]),
                        size,
                    );
                }
                let to = points.square(channel, 4);
                with_level!(level, simd => transform(simd, tiles, pixel, to, #[inline(always)] |[a, b, c, d]| {
                    [simd.sub_f32s(a, c), simd.add_f32s(b, c), simd.sub_f32s(c, b), simd.sub_f32s(b, d)]
                }));
            }
        }
        Ok(points)
    }

    /// # Safety
    /// `filter` holds one filter, `taps` is cleared, and `row` is one of the rows of `weights`.
    pub unsafe fn transform_filter(
        &self,
        filter: Ptr,
        taps: &Points,
        weights: &Points,
        row: usize,
    ) {
        let (level, channels) = (self.cpu.level, self.channels);
        let (tap, to) = (taps.square(0, 3), weights.square(row, 4));
        // SAFETY: each row has a tap for each channel, and zeros up to a whole vector.
        unsafe {
            transfer(
                level,
                taps.scratch.ptr.pitched(taps.stride),
                filter.strided(1, 9),
                (9, channels),
            );
            with_level!(level, simd => transform(simd, channels, tap, to, #[inline(always)] |[a, b, c]| {
                let (ends, half) = (simd.add_f32s(a, c), simd.splat_f32s(0.5));
                [a, simd.mul_f32s(simd.add_f32s(ends, b), half), simd.mul_f32s(simd.sub_f32s(ends, b), half), c]
            }));
        }
    }

    /// Writes one filter's rows of the output from its `row` of `sums`, and says whether they are finite.
    ///
    /// # Safety
    /// `sums` are written for the band whose rows `out` is, and `phases` has rows like theirs.
    pub unsafe fn transform_sums(
        &self,
        sums: &Points,
        row: usize,
        phases: &Points,
        bias: f32,
        out: &mut [f32],
    ) -> bool {
        let (pitch, width) = (self.pitch, self.geometry.output[2]);
        let [tiles, _] = self.columns((out.len() / width).div_ceil(2));
        let (point, phase) = (sums.square(row, 4), phases.square(0, 2));
        // SAFETY: each phase has a written value for each tile, which is `pitch` for each row.
        with_level!(self.cpu.level, simd => unsafe {
            transform(simd, tiles, point, phase, #[inline(always)] |[a, b, c, d]| {
                [simd.add_f32s(simd.add_f32s(a, b), c), simd.sub_f32s(simd.sub_f32s(b, c), d)]
            });
            for (y, line) in out.chunks_exact_mut(width).enumerate() {
                let (even, odd) = (phase(y % 2, 0).add(y / 2 * pitch), phase(y % 2, 1).add(y / 2 * pitch));
                let (pairs, last) = line.as_chunks_mut();
                for (x, pair) in pairs.iter_mut().enumerate() {
                    *pair = [*even.add(x) + bias, *odd.add(x) + bias];
                }
                if let [last] = last {
                    *last = *even.add(width / 2) + bias;
                }
            }
            sum(simd, out).is_finite()
        })
    }
}
