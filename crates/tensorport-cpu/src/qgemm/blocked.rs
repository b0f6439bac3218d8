//! The loops around the macrokernel, and how threads share them.
//!
//! The rows of x are taken an m block at a time. Threads first share the rounding of that block to
//! 8 bits, and then the weights' panels, so k is never split among them.

use super::activations::{RUN, Run, round};
use super::macrokernel::{Macrokernel, macrokernel};
use super::tiles::{TILE_ROWS, tiles};
use super::weight::{Bound, Weight};
use crate::memory::{Ptr, Scratch};
use crate::{axes::chunks, cpu::Cpu, matrix::Matrix, simd::with_level, transfer::Staged};
use smallvec::SmallVec;
use std::ops::Range;
use tensorport_core::{BlockFormat, DType, Launch, Request, Result};

/// The size of an m block once it is rounded. Every panel reads all of it, from L2 or L3.
const M_BLOCK_BYTES: usize = 1 << 20;
/// About how many sums of a weight get their epilogue in one go.
const EPILOGUE_SUMS: usize = 16 << 10;

/// Some neighbouring rows of x, and the matrix of each weight that they are multiplied with.
#[derive(Clone)]
pub struct Segment {
    pub matrix: usize,
    pub rows: Range<usize>,
}

/// Takes these rows and columns of the product with each weight, as f32s that it may overwrite.
/// Each product's rows follow one another, and any padding between them is written.
pub type Epilogue<'a> = dyn Fn(Range<usize>, Range<usize>, &[Matrix]) -> Result<()> + Sync + 'a;

pub struct Operands<'a> {
    /// They cover the rows of x in order.
    pub segments: &'a [Segment],
    /// Where a row of x lies.
    pub x: &'a (dyn Fn(usize) -> Matrix + Sync),
    pub epilogue: &'a Epilogue<'a>,
}

/// A plan for multiplying one x with one or more weights of one shape.
pub struct QGemm {
    pub cpu: Cpu,
    weights: Vec<Weight>,
    kernel: Box<dyn Macrokernel>,
    /// The runs in a row of x.
    runs: usize,
}

impl QGemm {
    /// The weights are these inputs of `request`.
    pub fn new(
        cpu: Cpu,
        format: BlockFormat,
        request: &Request,
        inputs: Range<usize>,
    ) -> Option<Self> {
        let weights = inputs.map(|input| Weight::new(&cpu, format, request, input));
        let weights: Vec<_> = weights.collect::<Option<_>>()?;
        Some(Self {
            kernel: macrokernel(cpu.level, format)?,
            runs: weights.first()?.panel().blocks * format.layout().len / RUN,
            cpu,
            weights,
        })
    }

    /// The weight that is this input, if one is.
    pub fn weight(&self, input: usize) -> Option<&Weight> {
        self.weights.iter().find(|weight| weight.input == input)
    }

    /// # Safety
    /// `launch` has the weights, with every segment's matrix, and x has rows of their length.
    pub unsafe fn run(&self, launch: &Launch<'_>, operands: &Operands<'_>) -> Result<()> {
        let weights = self.weights.iter().map(|weight| weight.bind(launch));
        let weights: SmallVec<[_; 2]> = weights.collect::<Result<_>>()?;
        let m = operands.segments.last().map_or(0, |last| last.rows.end);
        let row_bytes = self.runs * size_of::<Run>();
        let blocks = (m * row_bytes).div_ceil(M_BLOCK_BYTES).max(1);
        let m_block = m.div_ceil(blocks).next_multiple_of(TILE_ROWS);
        let rounded = Scratch::new(DType::U8, m_block * row_bytes)?;
        for rows in chunks(m, m_block) {
            let within = |it: &Segment| Segment {
                matrix: it.matrix,
                rows: it.rows.start.max(rows.start)..it.rows.end.min(rows.end),
            };
            let segments = operands.segments.iter().map(within);
            let segments: SmallVec<[_; 8]> = segments.filter(|it| !it.rows.is_empty()).collect();
            let block = MBlock {
                gemm: self,
                operands,
                segments: &segments,
                rows,
                rounded: rounded.ptr,
            };
            // SAFETY: `rounded` has room for the block, and is written before it is multiplied.
            unsafe {
                block.round()?;
                block.multiply(&weights)?;
            }
        }
        Ok(())
    }
}

struct MBlock<'a> {
    gemm: &'a QGemm,
    operands: &'a Operands<'a>,
    segments: &'a [Segment],
    rows: Range<usize>,
    /// Each segment's tiles, in order.
    rounded: Ptr,
}

impl MBlock<'_> {
    /// The runs of the tile that starts with this row.
    fn runs_from(&self, row: usize) -> *mut Run {
        let before = (row - self.rows.start) * self.gemm.runs;
        self.rounded.cast::<Run>().wrapping_add(before)
    }

    /// # Safety
    /// As for [`QGemm::run`], and `rounded` has room for the rows.
    unsafe fn round(&self) -> Result<()> {
        let tiles = self.segments.iter().flat_map(|Segment { rows, .. }| {
            tiles(rows.len()).map(|tile| rows.start + tile.start..rows.start + tile.end)
        });
        let tiles: SmallVec<[_; 8]> = tiles.collect();
        let cycles = self.rows.len() * self.gemm.runs * RUN / tiles.len();
        let task = |items: Range<usize>| {
            for tile in &tiles[items] {
                // SAFETY: the tile is within the block, and belongs to this item.
                unsafe { self.round_tile(tile)? };
            }
            Ok(())
        };
        self.gemm.cpu.threads.run(tiles.len(), cycles, &task)
    }

    /// # Safety
    /// As for [`round`](Self::round), and no other thread has this tile.
    unsafe fn round_tile(&self, tile: &Range<usize>) -> Result<()> {
        let (level, arithmetic) = (self.gemm.cpu.level, self.gemm.kernel.arithmetic());
        let (to, height, k) = (self.runs_from(tile.start), tile.len(), self.gemm.runs * RUN);
        for (index, row) in tile.clone().enumerate() {
            // SAFETY: the row holds `k` activations, and the tile has a place for each of its runs.
            unsafe {
                let x = Staged::load(level, (self.operands.x)(row), DType::F32, (1, k))?;
                let store = |at: usize, run| to.add(at * height + index).write(run);
                let x = x.matrix.start.slice(k);
                with_level!(level, simd => round(simd, x, arithmetic, store));
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`QGemm::run`], and the rows are [rounded](Self::round).
    unsafe fn multiply(&self, weights: &[Bound<'_>]) -> Result<()> {
        let shape = &self.gemm.weights[0];
        let (panels, panel) = (shape.panels(), shape.panel());
        let products = self.rows.len() / self.segments.len() * panel.width * self.gemm.runs;
        let cycles = weights.len() * (products + panel.bytes() / 8);
        let task = |items: Range<usize>| {
            for at in items.start / panels..items.end.div_ceil(panels) {
                let (segment, first) = (&self.segments[at], at * panels);
                let own = items.start.max(first) - first..(items.end - first).min(panels);
                // SAFETY: each matrix has these panels.
                unsafe { self.multiply_panels(weights, segment, own)? };
            }
            Ok(())
        };
        self.gemm
            .cpu
            .threads
            .run(self.segments.len() * panels, cycles, &task)
    }

    /// # Safety
    /// As for [`multiply`](Self::multiply), and the weights have these panels.
    unsafe fn multiply_panels(
        &self,
        weights: &[Bound<'_>],
        segment: &Segment,
        panels: Range<usize>,
    ) -> Result<()> {
        let QGemm {
            ref kernel, runs, ..
        } = *self.gemm;
        let (n, panel) = (self.gemm.weights[0].n, self.gemm.weights[0].panel());
        let (rows, width) = (segment.rows.len(), panel.width);
        let most = (EPILOGUE_SUMS / rows)
            .div_ceil(width)
            .clamp(1, panels.len());
        let room = Scratch::new(DType::U8, panel.bytes())?;
        let sums = Scratch::new(DType::F32, weights.len() * rows * most * width)?;
        // SAFETY: the segment's rows are rounded, and nothing writes them meanwhile.
        let x =
            unsafe { std::slice::from_raw_parts(self.runs_from(segment.rows.start), rows * runs) };
        for part in chunks(panels.len(), most) {
            let (first, pitch) = (panels.start + part.start, part.len() * width);
            let products =
                (0..weights.len()).map(|at| sums.ptr.skip(at * rows * pitch).pitched(pitch));
            let products: SmallVec<[_; 2]> = products.collect();
            for (weight, product) in weights.iter().zip(&products) {
                for at in 0..part.len() {
                    // SAFETY: `room` has a panel's size, and `product` the width of these panels.
                    unsafe {
                        let panel = weight.panel(segment.matrix, first + at, room.ptr);
                        kernel.multiply(x, rows, panel, product.at(0, at * width));
                    }
                }
            }
            let cols = first * width..n.min(first * width + pitch);
            (self.operands.epilogue)(segment.rows.clone(), cols, &products)?;
        }
        Ok(())
    }
}
