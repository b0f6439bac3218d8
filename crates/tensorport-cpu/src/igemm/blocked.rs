//! The loops around the microkernel, and how threads share them.
//!
//! Threads first share the conversion of many rows of x, and then the pairs of an m block and a
//! panel, so k is never split among them.

use super::microkernel::{DEPTH, TILE_ROWS};
use super::rows::{Lhs, Totals};
use super::weight::{Bound, Weight};
use crate::memory::{Ptr, Scratch};
use crate::simd::{prefetch_bytes, prefetch_for_writing, with_level};
use crate::transfer::{Staged, fill};
use crate::{axes::chunks, cpu::Cpu, matrix::Matrix};
use std::ops::Range;
use tensorport_core::{Buffer, DType, Launch, Region, Request, Result, Scalar};

/// The input that is the weight.
const WEIGHT: usize = 1;
/// How much of x is converted at a time.
const CONVERTED_BYTES: usize = 1 << 20;
/// The most of that which a panel meets in one go, and reads from L2.
const M_BLOCK_BYTES: usize = 256 << 10;
const M_BLOCK_ROWS: usize = 24 * TILE_ROWS;
/// With so many rows for each, threads share out rows, though each then reads the whole weight.
const OWN_ROWS: usize = 8 * TILE_ROWS;
/// About how many sums get their epilogue in one go.
const EPILOGUE_SUMS: usize = 16 << 10;

/// Takes these rows and columns of the product, as i32s that it may overwrite. The rows follow one
/// another, and any padding between them is written.
type Apply<'a> = dyn Fn(Range<usize>, Range<usize>, Matrix) -> Result<()> + Sync + 'a;

/// What becomes of the product, and the matrices of words that are prefetched for that.
pub struct Epilogue<'a> {
    pub apply: &'a Apply<'a>,
    pub out: Matrix,
    pub residual: Option<Matrix>,
}

impl Epilogue<'_> {
    fn prefetch(&self, rows: Range<usize>, col: usize, width: usize) {
        for row in rows {
            let first = |it: Matrix| it.typed_row::<u32>(row).wrapping_add(col);
            prefetch_for_writing(first(self.out), width * size_of::<u32>());
            if let Some(residual) = self.residual {
                prefetch_bytes(first(residual), width * size_of::<u32>());
            }
        }
    }
}

/// A plan for multiplying a request's first input with its second.
pub struct IGemm {
    pub cpu: Cpu,
    weight: Weight,
    m: usize,
}

/// Some converted rows of x, in one launch.
struct Converted<'a> {
    gemm: &'a IGemm,
    rows: Range<usize>,
    values: Matrix,
    totals: Ptr,
    /// A row whose product with a panel is the sum of each column.
    ones: Matrix,
    weight: Bound<'a>,
    /// The weight's zero points.
    zeros: &'a [i32],
    epilogue: &'a Epilogue<'a>,
}

impl IGemm {
    pub fn new(cpu: Cpu, request: &Request) -> Self {
        Self {
            weight: Weight::new(cpu.level, &request.inputs[WEIGHT], request.inputs[0].dtype),
            m: request.inputs[0].layout.shape()[0],
            cpu,
        }
    }

    pub fn packing(&self, input: usize) -> Option<&'static str> {
        (input == WEIGHT).then_some("8-bit panels")
    }

    /// # Safety
    /// `buffer` holds the plain weight.
    pub unsafe fn pack(&self, buffer: &Buffer) -> Result<Buffer> {
        // SAFETY: the caller promises the buffer.
        unsafe { self.weight.pack(&self.cpu, buffer) }
    }

    pub fn packed_regions(&self) -> Result<Vec<Region>> {
        self.weight.regions()
    }

    /// # Safety
    /// `launch` is for this request, `x` has its first input's shape, and `zeros` is a row with a
    /// zero point for each column.
    pub unsafe fn run(
        &self,
        launch: &Launch<'_>,
        x: Lhs,
        zeros: Matrix,
        epilogue: &Epilogue<'_>,
    ) -> Result<()> {
        // SAFETY: the launch has the weight in one of its two forms.
        let weight = unsafe {
            self.weight
                .bind(launch.inputs()[WEIGHT], launch.packed(WEIGHT))?
        };
        let (level, tiling) = (self.cpu.level, weight.kernel.tiling());
        let Weight { n, k, .. } = &self.weight;
        let pitch = k.next_multiple_of(DEPTH);
        let most = (CONVERTED_BYTES / tiling.x.bytes_for(pitch)).max(M_BLOCK_ROWS);
        let most = self.m.div_ceil(self.m.div_ceil(most));
        let values = Scratch::new(tiling.x, (most + 1) * pitch)?;
        let totals = Scratch::new(DType::U8, most * size_of::<Totals>())?;
        let (values, totals) = (values.ptr.pitched(pitch), totals.ptr);
        let (ones, number) = (values.at(most, 0), |it: u8| Scalar::from(it).cast(tiling.x));
        // SAFETY: the scratch memory has room for `most` rows and the ones, each item converts rows
        // of its own, and all are converted before any is multiplied.
        unsafe {
            fill(level, ones, number(0), (1, pitch));
            fill(level, ones, number(1), (1, *k));
            let zeros = Staged::load(level, zeros, DType::I32, (1, *n))?;
            let (zeros, shift) = (
                zeros.matrix.start.slice::<i32>(*n),
                tiling.shift(self.weight.dtype),
            );
            // Only the weight's zero points need the sums of the rows, which conversion finds.
            let in_place = x
                .in_place(tiling.x, *k)
                .filter(|_| zeros.iter().all(|zero| zero + shift == 0));
            for rows in chunks(self.m, most) {
                if in_place.is_some() {
                    for (at, row) in rows.clone().enumerate() {
                        let (zero, sum) = (x.zero(row), 0);
                        totals.cast::<Totals>().add(at).write(Totals { zero, sum });
                    }
                } else {
                    self.cpu.threads.run(rows.len(), *k / 2, &|part| {
                        let own = rows.start + part.start..rows.start + part.end;
                        let totals = totals.cast::<Totals>().add(part.start);
                        x.convert(level, (own, *k), values.at(part.start, 0), totals)
                    })?;
                }
                let converted = Converted {
                    gemm: self,
                    values: in_place.map_or(values, |x| x.at(rows.start, 0)),
                    rows,
                    totals,
                    ones,
                    weight,
                    zeros,
                    epilogue,
                };
                converted.multiply()?;
            }
        }
        Ok(())
    }
}

impl Converted<'_> {
    /// The words in a row.
    fn steps(&self) -> usize {
        self.values
            .dtype()
            .bytes_for(self.values.row_stride as usize)
            / size_of::<u32>()
    }

    /// # Safety
    /// The rows, their totals and the ones are written, and `weight` holds the weight.
    unsafe fn multiply(&self) -> Result<()> {
        let (m, weight) = (self.rows.len(), &self.gemm.weight);
        let (panels, steps) = (weight.panels(), self.steps());
        let blocks = m.div_ceil((M_BLOCK_BYTES / (4 * steps)).clamp(4 * TILE_ROWS, M_BLOCK_ROWS));
        // A core reads its own writes fastest, and the layers around this one share out rows.
        let threads = self
            .gemm
            .cpu
            .threads
            .count_for((m * panels).saturating_mul(steps));
        let blocks = match self.weight.is_packed && m >= threads * OWN_ROWS {
            true => blocks.next_multiple_of(threads),
            false => blocks,
        };
        let m_block = m.div_ceil(blocks).next_multiple_of(TILE_ROWS);
        let task = |items: Range<usize>| {
            for block in items.start / panels..items.end.div_ceil(panels) {
                let first = block * panels;
                let own = items.start.max(first) - first..(items.end - first).min(panels);
                let rows = block * m_block..m.min((block + 1) * m_block);
                // SAFETY: these rows are among the converted, and the weight has these panels.
                unsafe { self.multiply_block(rows, own)? };
            }
            Ok(())
        };
        let (items, cycles) = (m.div_ceil(m_block) * panels, (m_block.min(m) + 4) * steps);
        self.gemm.cpu.threads.run(items, cycles, &task)
    }

    /// # Safety
    /// As for [`multiply`](Self::multiply), and there are such converted rows and such panels.
    unsafe fn multiply_block(&self, rows: Range<usize>, panels: Range<usize>) -> Result<()> {
        let (weight, kernel) = (&self.gemm.weight, self.weight.kernel);
        let (width, height) = (weight.width, rows.len());
        let most = (EPILOGUE_SUMS / height / width).clamp(1, panels.len());
        let room = weight.room()?;
        let scratch = Scratch::new(DType::I32, (height + 1) * most * width)?;
        let words = |it: Matrix| it.start.typed(DType::U32).pitched(self.steps());
        let (x, ones) = (words(self.values.at(rows.start, 0)), words(self.ones));
        // SAFETY: these rows' totals are written, and nothing writes them meanwhile.
        let totals = unsafe {
            std::slice::from_raw_parts(self.totals.cast::<Totals>().add(rows.start), height)
        };
        let has_zeros = totals.iter().any(|row| row.zero != 0);
        let own = self.rows.start + rows.start..self.rows.start + rows.end;
        for part in chunks(panels.len(), most) {
            let (first, pitch) = (panels.start + part.start, part.len() * width);
            let cols = first * width..weight.n.min(first * width + pitch);
            let sums = scratch.ptr.pitched(pitch);
            // SAFETY: `sums` has the width of these panels, and a last row for their columns' sums.
            unsafe {
                for at in 0..part.len() {
                    let panel = self.weight.panel(first + at, &room);
                    self.epilogue
                        .prefetch(own.clone(), (first + at) * width, width);
                    kernel.multiply(x, height, panel, sums.at(0, at * width));
                    if has_zeros {
                        kernel.multiply(ones, 1, panel, sums.at(height, at * width));
                    }
                }
                self.subtract_zero_points(sums, totals, &self.zeros[cols.clone()]);
            }
            (self.epilogue.apply)(own.clone(), cols, sums)?;
        }
        Ok(())
    }

    /// # Safety
    /// `sums` has a row for each of `rows` and a column for each of `zeros`. Unless each row's zero
    /// point is 0, one more row holds the sums of the weight's columns.
    unsafe fn subtract_zero_points(&self, sums: Matrix, rows: &[Totals], zeros: &[i32]) {
        let shift = self.weight.kernel.tiling().shift(self.gemm.weight.dtype);
        let is_centred = zeros.iter().all(|zero| zero + shift == 0);
        with_level!(self.gemm.cpu.level, _simd => {
            for (at, row) in rows.iter().enumerate() {
                let subtract = |terms: &[i32], shift: i32, factor: i32| {
                    // SAFETY: `sums` has this row, which lies apart from the terms.
                    let sums = unsafe {
                        std::slice::from_raw_parts_mut(sums.typed_row::<i32>(at), zeros.len())
                    };
                    for (sum, term) in sums.iter_mut().zip(terms) {
                        *sum = sum.wrapping_sub((term + shift).wrapping_mul(factor));
                    }
                };
                if row.zero != 0 {
                    // SAFETY: with a zero point, the columns' sums follow the rows.
                    subtract(unsafe { sums.row(rows.len()).slice(zeros.len()) }, 0, row.zero);
                }
                if !is_centred {
                    subtract(zeros, shift, row.sum);
                }
            }
        });
    }
}
