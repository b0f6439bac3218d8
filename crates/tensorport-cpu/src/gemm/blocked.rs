//! Cache-blocked GEMM: the loops around the macrokernel, and how threads share them.
//!
//! An item is one m block by one n block of one result, so k is never split among threads. For each
//! k block, the thread packs its part of the rhs into panels that fit L2, unless the rhs is packed
//! already. The lhs is not packed: bands of its rows are read where they lie. After the last k
//! block, a band gets the epilogue while it is still cached.

use super::axpy_gemv::AxpyGemv;
use super::macrokernel::{BAND_ROWS, Macrokernel, Prefetch};
use super::microkernel::TILE_ROWS;
use super::operands::{Operands, Rhs, add};
use super::panels::{Panels, SMALL_M, Tiling};
use super::tail::{self, Tail};
use super::{gemv, packed_gemv};
use crate::matrix::{Matrix, Size};
use crate::transfer::{Staged, fill, transfer};
use crate::{axes::chunks, cpu::Cpu, memory::Scratch, threads::share};
use std::ops::Range;
use tensorport_core::{DType, Result};

/// The longest k block (BLIS's KC), in bytes. Six such rows of the lhs fit L1 with room to spare.
const K_BLOCK_BYTES: usize = 2048;
/// The most rows in an m block (MC).
const M_BLOCK: usize = 1024;

/// A plan for a batch of GEMMs of one size.
pub struct Gemm {
    pub cpu: Cpu,
    pub tiling: Tiling,
    batches: usize,
    /// m and n.
    pub size: Size,
    pub k: usize,
    /// Whether it takes [`gemv`] rather than the microkernel.
    pub is_dot_gemv: bool,
    is_axpy_gemv: bool,
    /// Whether it takes [`Rhs::Packed`].
    pub reads_panels: bool,
    k_block: usize,
    /// How many m blocks and n blocks each result has.
    blocks: Size,
    /// How many n blocks it needs to fit the cache.
    fewest_n_blocks: usize,
    /// An n block starts at a multiple of this.
    n_unit: usize,
    /// How many of the last columns are a [`Tail`].
    tail: usize,
    cycles: usize,
}

impl Gemm {
    /// `strides` are those of the rhs, unless it is implicit.
    pub fn new(
        cpu: Cpu,
        dtype: DType,
        batches: usize,
        [m, n, k]: [usize; 3],
        strides: Option<[isize; 2]>,
    ) -> Self {
        let tiling = Tiling::new(cpu.level, dtype);
        let is_dot_gemv = strides.is_some_and(|[k_stride, _]| gemv::suits(m, k, dtype, k_stride));
        let streams =
            m <= SMALL_M && n >= 128 && strides.is_some_and(|[_, n_stride]| n_stride == 1);
        let even = |longest: usize| k.div_ceil(k.div_ceil(longest));
        let is_axpy_gemv =
            streams && !is_dot_gemv && m <= gemv::MAX_M && tiling.dtype == DType::F32;
        // Halves that are contiguous along k are already in the form that decoding reads fastest.
        let reads_panels =
            dtype == tiling.dtype || strides.is_some_and(|[k_stride, _]| k_stride != 1);
        let (k_block, n_block, n_unit) = if is_dot_gemv {
            let narrowest = if reads_panels {
                2 * gemv::GROUP * tiling.width
            } else {
                16
            };
            (k, (64 * 1024 / k).max(narrowest), gemv::GROUP)
        } else if streams {
            // Few rows of a row-major rhs at a time, so that memory is read in order.
            (
                even(16),
                1024,
                tiling.width * if is_axpy_gemv { gemv::GROUP } else { 1 },
            )
        } else {
            let k_block = even(K_BLOCK_BYTES / tiling.dtype.bytes_for(1));
            // Processors with wider vectors have larger caches.
            let bytes = if tiling.width > 16 {
                320 * 1024
            } else {
                160 * 1024
            };
            (
                k_block,
                (bytes / tiling.dtype.bytes_for(k_block)).min(512),
                tiling.width,
            )
        };
        let multiplications = [m.max(4), n, k].into_iter().fold(1, usize::saturating_mul);
        let cycles = (multiplications / 16)
            .saturating_add(200)
            .saturating_mul(batches);
        let units = (m.div_ceil(TILE_ROWS), n.div_ceil(n_unit));
        let blocks = (
            m.div_ceil(M_BLOCK),
            units.1.div_ceil((n_block / n_unit).max(1)),
        );
        let fewest_n_blocks = blocks.1;
        let blocks = balance(blocks, units, batches, cpu.threads.count_for(cycles));
        let cycles = cycles / (batches * blocks.0 * blocks.1);
        let size = (m, n);
        Self {
            cpu,
            tiling,
            batches,
            size,
            k,
            is_dot_gemv,
            is_axpy_gemv,
            reads_panels,
            k_block,
            blocks,
            fewest_n_blocks,
            n_unit,
            tail: 0,
            cycles,
        }
    }

    /// The same plan for an rhs that is never [packed](Rhs::Packed), and whose n is seldom round.
    /// Threads share it to the vector, panels are even, and a last few columns are a [`Tail`].
    pub fn for_pixels(mut self) -> Self {
        if !self.is_dot_gemv && !self.is_axpy_gemv {
            self.n_unit = self.tiling.lanes;
            self.tail = tail::columns(self.tiling, self.size.1, self.k_block);
        }
        self
    }

    /// The same plan, in which each thread has its own rows of a lone result, if there are enough.
    pub fn shared_by_rows(mut self) -> Self {
        let cycles = self.cycles * self.blocks.0 * self.blocks.1;
        let threads = self.cpu.threads.count_for(cycles);
        if self.batches == 1 && self.size.0 >= threads * BAND_ROWS {
            let m_blocks = self.size.0.div_ceil(M_BLOCK).next_multiple_of(threads);
            self.blocks = (m_blocks, self.fewest_n_blocks);
            self.cycles = cycles / (m_blocks * self.fewest_n_blocks);
        }
        self
    }

    /// Computes the GEMM that `operands` gives for each batch entry.
    ///
    /// # Safety
    /// Their matrices have the planned sizes, dtype and strides, and no output overlaps anything.
    pub unsafe fn run<'a>(&self, operands: &(dyn Fn(usize) -> Operands<'a> + Sync)) -> Result<()> {
        let (m_blocks, n_blocks) = self.blocks;
        let part = |total: usize, unit: usize, parts, index| {
            let units = share(total.div_ceil(unit), parts, index);
            units.start * unit..total.min(units.end * unit)
        };
        self.cpu
            .threads
            .run(self.batches * m_blocks * n_blocks, self.cycles, &|items| {
                for item in items {
                    let rows = part(self.size.0, TILE_ROWS, m_blocks, item / n_blocks % m_blocks);
                    let operands = operands(item / n_blocks / m_blocks);
                    let is_packed = matches!(operands.rhs, Rhs::Packed(_));
                    let unit = if is_packed {
                        self.n_unit.max(self.tiling.width)
                    } else {
                        self.n_unit
                    };
                    let mut cols = part(self.size.1 - self.tail, unit, n_blocks, item % n_blocks);
                    if !cols.is_empty() {
                        if cols.end + self.tail == self.size.1 {
                            cols.end = self.size.1;
                        }
                        // SAFETY: the block lies within the result, and belongs to this item.
                        unsafe { self.block(&operands, rows, cols)? };
                    }
                }
                Ok(())
            })
    }

    /// # Safety
    /// `operands` are as planned, and no other thread has these rows and columns of the result.
    unsafe fn block(
        &self,
        operands: &Operands<'_>,
        rows: Range<usize>,
        cols: Range<usize>,
    ) -> Result<()> {
        let Tiling { level, dtype, .. } = self.tiling;
        let size = (rows.len(), cols.len());
        let corner = |matrix: Matrix| matrix.at(rows.start, cols.start);
        let operands = Operands {
            lhs: operands.lhs.at(rows.start, 0),
            out: corner(operands.out),
            bias: operands.bias.map(corner),
            shortcut: operands.shortcut.map(corner),
            residual: operands.residual.map(corner),
            ..*operands
        };
        let sums = Staged::blank(operands.out, dtype, size)?;
        // SAFETY: `operands` start at the block, and `sums` holds it in dense rows of `dtype`.
        unsafe {
            let (out, k) = (sums.matrix, self.k);
            let lhs = || Staged::load(level, operands.lhs, dtype, (size.0, k));
            match operands.rhs {
                Rhs::Strided(rhs) if self.is_dot_gemv => {
                    gemv::multiply(level, lhs()?.matrix, rhs.at(0, cols.start), out, size, k)
                }
                Rhs::Packed(start) if self.is_dot_gemv => {
                    let rhs = start.skip(cols.start * k);
                    packed_gemv::multiply(self.tiling, lhs()?.matrix, rhs, out, size, k)?;
                }
                // Rows of an unpacked rhs evict each other from L1, so with nothing to convert, the
                // microkernel is faster for an m above 1. Both give the same bits.
                Rhs::Strided(rhs) if self.is_axpy_gemv && (size.0 == 1 || rhs.dtype() != dtype) => {
                    self.axpy_gemv(
                        &operands,
                        self.tiling.unpacked(rhs.at(0, cols.start)),
                        out,
                        size,
                    )?;
                }
                Rhs::Packed(start) if self.is_axpy_gemv => {
                    self.axpy_gemv(
                        &operands,
                        self.tiling.packed(start.skip(cols.start * k), k),
                        out,
                        size,
                    )?;
                }
                _ => self.loop_over_k(&operands, out, size.0, cols.clone())?,
            }
            if self.is_dot_gemv {
                add(self.tiling, out, operands.bias, size)?;
                operands.epilogue(self.tiling, out, 0..size.0, size.1)?;
            }
            sums.store(level, operands.out, size);
        }
        Ok(())
    }

    /// # Safety
    /// `rhs` and the other `operands` start at a block of `size`, which `out` holds as dense f32
    /// rows.
    unsafe fn axpy_gemv(
        &self,
        operands: &Operands<'_>,
        rhs: Panels,
        out: Matrix,
        size: Size,
    ) -> Result<()> {
        let Self {
            tiling, k, k_block, ..
        } = *self;
        // SAFETY: `out` is written before the GEMV adds to it, and the lhs is staged as f32.
        unsafe {
            match operands.bias {
                Some(bias) => transfer(tiling.level, out, bias, size),
                // Adding to -0 changes no sum, not even the sign of a zero.
                None => fill(tiling.level, out, (-0f32).into(), size),
            }
            let lhs = Staged::load(tiling.level, operands.lhs, DType::F32, (size.0, k))?;
            AxpyGemv {
                lhs: lhs.matrix,
                rhs,
                out,
                size,
                k,
                k_block,
            }
            .run(tiling);
            operands.epilogue(tiling, out, 0..size.0, size.1)
        }
    }

    /// # Safety
    /// All `operands` but the rhs start at a block of `rows` and `cols`, which `sums` holds.
    unsafe fn loop_over_k(
        &self,
        operands: &Operands<'_>,
        sums: Matrix,
        rows: usize,
        cols: Range<usize>,
    ) -> Result<()> {
        let tail = if cols.end == self.size.1 {
            self.tail
        } else {
            0
        };
        let tiled = cols.len() - tail;
        let tiling @ Tiling {
            level,
            dtype,
            width,
            lanes,
        } = match self.n_unit == self.tiling.lanes {
            true => self.tiling.evenly(tiled),
            false => self.tiling,
        };
        let scratch = Scratch::new(dtype, tiling.packed_len((self.k_block, cols.len() + lanes)))?;
        for k_block in chunks(self.k, self.k_block) {
            let k = k_block.len();
            let mut next = None;
            // SAFETY: the k block and each band lie within the matrices, and `scratch` holds the
            // panels of the longest k block.
            unsafe {
                let rhs = match operands.rhs {
                    Rhs::Strided(rhs) => {
                        // Dense columns lie as panels would. With few rows, reading them is the cost.
                        let is_dense = rhs.transposed().is_dense((self.size.1, k));
                        next =
                            (is_dense && rows <= 4 * BAND_ROWS).then(|| rhs.at(0, cols.end).start);
                        let rhs = rhs.at(k_block.start, cols.start);
                        tiling.arrange(scratch.ptr, rhs, (k, cols.len()), rows)
                    }
                    Rhs::Implicit(rhs, source) => {
                        rhs.pack(tiling, source, k_block.clone(), cols.clone(), scratch.ptr)
                    }
                    Rhs::Packed(start) => {
                        let at = |row: usize, col: usize| start.skip(col * self.k + row * width);
                        let more = k_block.end < self.k;
                        next = Some(if more {
                            at(k_block.end, cols.start)
                        } else {
                            at(0, cols.end)
                        });
                        let panels = tiling.packed(at(k_block.start, cols.start), self.k);
                        tiling.widen(scratch.ptr, panels, (k, cols.len()))
                    }
                };
                let tail = (tail > 0).then(|| Tail::gather(tiling, rhs, tiled..cols.len(), k));
                let tail = tail.transpose()?;
                let strips = rows.div_ceil(TILE_ROWS);
                for band in chunks(rows, BAND_ROWS) {
                    let (size, out) = ((band.len(), cols.len()), sums.at(band.start, 0));
                    let lhs = operands.lhs.at(band.start, k_block.start);
                    let lhs = Staged::load(level, lhs, dtype, (size.0, k))?;
                    let bias = operands.bias.filter(|_| k_block.start == 0);
                    let bias = bias.map(|it| it.at(band.start, 0));
                    let staged = bias.filter(|it| it.col_stride != 0 || it.dtype() != dtype);
                    let staged = staged
                        .map(|it| Staged::load(level, it, dtype, size))
                        .transpose()?;
                    let so_far = (k_block.start > 0).then_some(out);
                    let addend = staged.as_ref().map(|it| it.matrix).or(bias).or(so_far);
                    let prefetch = next.map_or(Prefetch::Rows, |next| {
                        let share = next.dtype.bytes_for(k * width).div_ceil(strips);
                        let start = next
                            .cast::<u8>()
                            .wrapping_add(band.start / TILE_ROWS * share);
                        Prefetch::Panels {
                            start,
                            stride: next.dtype.bytes_for(self.k * width),
                            share,
                        }
                    });
                    let is_last = k_block.end == self.k;
                    let epilogue = operands
                        .tile_epilogue(tiling, band.start)
                        .filter(|_| is_last);
                    let tiles = Macrokernel {
                        lhs: lhs.matrix,
                        rhs,
                        addend,
                        out,
                        size: (size.0, tiled),
                        k,
                        prefetch,
                        epilogue: epilogue.unwrap_or_default(),
                    };
                    tiles.run(tiling);
                    if let Some(tail) = &tail {
                        tail.multiply(level, &tiles);
                    }
                    if is_last && epilogue.is_none() {
                        operands.epilogue(tiling, sums, band, size.1)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Cuts a result of `units` into more blocks, until the threads can share them evenly.
fn balance(
    (mut m_blocks, mut n_blocks): Size,
    units: Size,
    batches: usize,
    threads: usize,
) -> Size {
    loop {
        let items = batches * m_blocks * n_blocks;
        if items.is_multiple_of(threads) || items >= 8 * threads {
            return (m_blocks, n_blocks);
        }
        // Each cut of m packs the rhs once more, which only tall blocks repay.
        let (wide, tall) = (units.1 >= 3 * (n_blocks + 1), units.0 >= 40 * m_blocks);
        if wide || (!tall && n_blocks < units.1) {
            n_blocks += 1;
        } else if m_blocks < units.0 {
            m_blocks += 1;
        } else {
            return (m_blocks, n_blocks);
        }
    }
}
