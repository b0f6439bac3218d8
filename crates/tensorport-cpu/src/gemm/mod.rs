//! Matrix products, with a bias, an activation and a residual applied while the result is cached.
//!
//! The result is cut into blocks, which threads share. For each stretch of the depth, a block's
//! part of the right-hand matrix is laid out as [panels](panels) that fit the second cache. The
//! left-hand matrix is read where it lies.

pub mod dots;
mod panel_dots;
mod panels;
mod tile;

pub use panels::{BlockProduct, Panels, Tiling};

use crate::block::{activate, fold_columns};
use crate::matrix::{Matrix, Size, Staged};
use crate::memory::{Ptr, Scratch};
use crate::{axes::pieces, backend::Cpu, threads::share};
use panels::{Ahead, FEW_ROWS};
use std::ops::Range;
use tensorport_core::op::{Activation, ReduceOp};
use tensorport_core::{DType, Result};
use tile::TILE_ROWS;

/// The longest stretch of the depth, in bytes. Six such rows fit the first cache with room to spare.
const DEPTH_BYTES: usize = 2048;
/// The most rows in a block.
const BLOCK_ROWS: usize = 1024;
/// The rows that are multiplied and then finished in one go.
pub const BAND_ROWS: usize = 4 * TILE_ROWS;

/// A right-hand matrix that exists only as a way to compute its blocks.
pub trait Generate: Sync {
    /// Writes these rows and columns as panels.
    ///
    /// # Safety
    /// `source` is what the matrix is made from. `room` holds the panels, and a vector more a row.
    unsafe fn generate(
        &self,
        source: Ptr,
        rows: Range<usize>,
        cols: Range<usize>,
        room: Ptr,
    ) -> Panels;
}

#[derive(Clone, Copy)]
pub enum Right<'a> {
    Plain(Matrix),
    /// The whole matrix, as [`Tiling::pack`] left it.
    Packed(Ptr),
    Generated(&'a dyn Generate, Ptr),
}

/// `out = activation(left × right + bias) + residual`.
pub struct Product<'a> {
    pub left: Matrix,
    pub right: Right<'a>,
    pub out: Matrix,
    pub bias: Option<Matrix>,
    /// Only for products that are computed in f32.
    pub activation: Option<Activation>,
    pub residual: Option<Matrix>,
}

impl<'a> Product<'a> {
    pub fn new(left: Matrix, right: Right<'a>, out: Matrix) -> Self {
        Self { left, right, out, bias: None, activation: None, residual: None }
    }
}

/// A plan for a batch of products of one size.
pub struct Gemm {
    pub cpu: Cpu,
    pub tiling: Tiling,
    batches: usize,
    pub size: Size,
    pub depth: usize,
    /// Whether it takes [`dots`] rather than tiles.
    pub by_dots: bool,
    /// Whether it takes a right-hand matrix that was packed once.
    pub reads_panels: bool,
    /// The depth that is multiplied in one go.
    stretch: usize,
    /// How many blocks there are down and across each result.
    blocks: Size,
    /// Blocks start at multiples of this column.
    col_unit: usize,
    cycles: usize,
}

impl Gemm {
    /// `strides` are those of the right-hand matrix, unless it is generated.
    pub fn new(
        cpu: Cpu,
        dtype: DType,
        batches: usize,
        [rows, cols, depth]: [usize; 3],
        strides: Option<[isize; 2]>,
    ) -> Self {
        let tiling = Tiling::new(cpu.level, dtype);
        let by_dots = strides.is_some_and(|[down, _]| dots::suits(rows, depth, dtype, down));
        let streams = rows <= FEW_ROWS && cols >= 128 && strides.is_some_and(|[_, step]| step == 1);
        let even = |longest: usize| depth.div_ceil(depth.div_ceil(longest));
        // Panels of halves would take twice the memory of the original.
        let reads_panels = (by_dots || !streams) && dtype == tiling.dtype;
        let (stretch, widest, col_unit) = if by_dots {
            let narrowest = if reads_panels { 2 * dots::GROUP * tiling.width } else { 16 };
            (depth, (64 * 1024 / depth).max(narrowest), dots::GROUP)
        } else if streams {
            // Few rows of a row-major matrix at a time, so that memory is read in order.
            (even(16), 1024, tiling.width)
        } else {
            let stretch = even(DEPTH_BYTES / tiling.dtype.bytes_for(1));
            // Processors with wider vectors have larger caches.
            let bytes = if tiling.width > 16 { 320 * 1024 } else { 160 * 1024 };
            (stretch, (bytes / tiling.dtype.bytes_for(stretch)).min(512), tiling.width)
        };
        let per_element = [rows.max(4), cols, depth].into_iter().fold(1, usize::saturating_mul);
        let cycles = (per_element / 16).saturating_add(200).saturating_mul(batches);
        let units = (rows.div_ceil(TILE_ROWS), cols.div_ceil(col_unit));
        let blocks = (rows.div_ceil(BLOCK_ROWS), units.1.div_ceil((widest / col_unit).max(1)));
        let blocks = balance(blocks, units, batches, cpu.threads.count_for(cycles));
        let cycles = cycles / (batches * blocks.0 * blocks.1);
        let size = (rows, cols);
        Self {
            cpu,
            tiling,
            batches,
            size,
            depth,
            by_dots,
            reads_panels,
            stretch,
            blocks,
            col_unit,
            cycles,
        }
    }

    /// Computes the product that `product` gives for each batch entry.
    ///
    /// # Safety
    /// Their matrices have the planned sizes, dtype and strides, and no output overlaps anything.
    pub unsafe fn run<'a>(&self, product: &(dyn Fn(usize) -> Product<'a> + Sync)) -> Result<()> {
        let (down, across) = self.blocks;
        let part = |total: usize, unit: usize, parts, index| {
            let units = share(total.div_ceil(unit), parts, index);
            units.start * unit..total.min(units.end * unit)
        };
        self.cpu.threads.run(self.batches * down * across, self.cycles, &|items| {
            for item in items {
                let rows = part(self.size.0, TILE_ROWS, down, item / across % down);
                let product = product(item / across / down);
                let is_packed = matches!(product.right, Right::Packed(_));
                let unit = if is_packed { self.tiling.width } else { self.col_unit };
                let cols = part(self.size.1, unit, across, item % across);
                if !cols.is_empty() {
                    // SAFETY: the block lies within the result, and belongs to this item.
                    unsafe { self.block(&product, rows, cols)? };
                }
            }
            Ok(())
        })
    }

    unsafe fn block(
        &self,
        product: &Product<'_>,
        rows: Range<usize>,
        cols: Range<usize>,
    ) -> Result<()> {
        let Tiling { level, dtype, .. } = self.tiling;
        let size = (rows.len(), cols.len());
        let corner = |matrix: Matrix| matrix.at(rows.start, cols.start);
        let product = Product {
            left: product.left.at(rows.start, 0),
            out: corner(product.out),
            bias: product.bias.map(corner),
            residual: product.residual.map(corner),
            ..*product
        };
        let sums = Staged::blank(product.out, dtype, size)?;
        // SAFETY: `product` now starts at the block, and `sums` holds it.
        unsafe {
            let (out, depth) = (sums.matrix, self.depth);
            let left = || Staged::load(level, product.left, dtype, (size.0, depth));
            match product.right {
                Right::Plain(right) if self.by_dots => {
                    dots::multiply(level, left()?.matrix, right.at(0, cols.start), out, size, depth)
                }
                Right::Packed(start) if self.by_dots => {
                    let right = start.skip(cols.start * depth);
                    panel_dots::multiply(self.tiling, left()?.matrix, right, out, size, depth)?;
                }
                _ => self.multiply_tiles(&product, out, size.0, cols.clone())?,
            }
            if self.by_dots {
                self.add(out, product.bias, size)?;
                self.finish(&product, out, 0..size.0, size.1)?;
            }
            sums.store(level, product.out, size);
        }
        Ok(())
    }

    /// # Safety
    /// All of `product` but its right starts at a block of `rows` and `cols`, which `sums` holds.
    unsafe fn multiply_tiles(
        &self,
        product: &Product<'_>,
        sums: Matrix,
        rows: usize,
        cols: Range<usize>,
    ) -> Result<()> {
        let tiling @ Tiling { level, dtype, width, .. } = self.tiling;
        let room = Scratch::new(dtype, tiling.room((self.stretch, cols.len() + tiling.lanes)))?;
        for stretch in pieces(self.depth, self.stretch) {
            let depth = stretch.len();
            let mut next = None;
            // SAFETY: the stretch and each band lie within the matrices, and `room` holds panels.
            unsafe {
                let right = match product.right {
                    Right::Plain(right) => {
                        let right = right.at(stretch.start, cols.start);
                        tiling.arrange(room.ptr, right, (depth, cols.len()), rows)
                    }
                    Right::Generated(generator, source) => {
                        generator.generate(source, stretch.clone(), cols.clone(), room.ptr)
                    }
                    Right::Packed(start) => {
                        let at =
                            |row: usize, col: usize| start.skip(col * self.depth + row * width);
                        let more = stretch.end < self.depth;
                        next =
                            Some(if more { at(stretch.end, cols.start) } else { at(0, cols.end) });
                        tiling.packed(at(stretch.start, cols.start), self.depth)
                    }
                };
                let share = dtype.bytes_for(depth * width).div_ceil(rows.div_ceil(TILE_ROWS));
                for band in pieces(rows, BAND_ROWS) {
                    let (size, out) = ((band.len(), cols.len()), sums.at(band.start, 0));
                    let left = product.left.at(band.start, stretch.start);
                    let left = Staged::load(level, left, dtype, (size.0, depth))?;
                    let bias = product.bias.filter(|_| stretch.start == 0);
                    let bias =
                        bias.map(|bias| Staged::load(level, bias.at(band.start, 0), dtype, size));
                    let bias = bias.transpose()?;
                    let so_far = (stretch.start > 0).then_some(out);
                    let addend = bias.as_ref().map(|bias| bias.matrix).or(so_far);
                    let fetched = band.start / TILE_ROWS * share;
                    let ahead = next
                        .map(|next| Ahead { start: next.typed(DType::U8).skip(fetched), share });
                    let left = left.matrix;
                    tiling.multiply(&BlockProduct { left, right, addend, out, size, depth, ahead });
                    if stretch.end == self.depth {
                        self.finish(product, sums, band, size.1)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Applies the activation and the residual to some rows of a block's `sums`.
    unsafe fn finish(
        &self,
        product: &Product<'_>,
        sums: Matrix,
        rows: Range<usize>,
        cols: usize,
    ) -> Result<()> {
        // SAFETY: the rows lie within the block, and have been written.
        unsafe {
            if let Some(activation) = product.activation {
                rows.clone()
                    .for_each(|row| activate(self.tiling.level, activation, sums.row(row), cols));
            }
            let residual = product.residual.map(|residual| residual.at(rows.start, 0));
            self.add(sums.at(rows.start, 0), residual, (rows.len(), cols))
        }
    }

    /// # Safety
    /// Both hold `size`, written, and `sums` is staged.
    unsafe fn add(&self, sums: Matrix, terms: Option<Matrix>, size: Size) -> Result<()> {
        let (Tiling { level, dtype, .. }, Some(terms)) = (self.tiling, terms) else {
            return Ok(());
        };
        // SAFETY: the caller's promise.
        unsafe {
            let terms = Staged::load(level, terms, dtype, size)?;
            for row in 0..size.0 {
                fold_columns(
                    level,
                    ReduceOp::Sum,
                    sums.row(row),
                    terms.matrix.at(row, 0),
                    (1, size.1),
                );
            }
        }
        Ok(())
    }
}

/// Cuts a result of `units` into more blocks, until the threads can share them evenly.
fn balance((mut down, mut across): Size, units: Size, batches: usize, threads: usize) -> Size {
    loop {
        let items = batches * down * across;
        if items.is_multiple_of(threads) || items >= 8 * threads {
            return (down, across);
        }
        // Each cut down the rows lays out the panels once more, which only tall blocks repay.
        let (wide, tall) = (units.1 >= 3 * (across + 1), units.0 >= 40 * down);
        if wide || (!tall && across < units.1) {
            across += 1;
        } else if down < units.0 {
            down += 1;
        } else {
            return (down, across);
        }
    }
}
