//! Copying, casting and filling strided matrices.

use crate::matrix::{Matrix, Size};
use crate::memory::{Ptr, Scratch};
use crate::{axes::chunks, block, simd::Level};
use std::mem::MaybeUninit;
use tensorport_core::{DType, Result, Scalar};

/// Copies `from` into `to`, and casts it if their dtypes differ.
///
/// # Safety
/// Both hold `size`, `from` is written, and `to` overlaps neither `from` nor itself.
#[inline]
pub unsafe fn transfer(level: Level, to: Matrix, from: Matrix, size: Size) {
    // SAFETY: both matrices hold `size` and lie apart, and dense ones are that many elements in a
    // row.
    unsafe {
        if to.is_dense(size) && from.is_dense(size) {
            block::cast(level, to.start, from.start, size.0 * size.1);
        } else if to.dtype() == from.dtype() {
            block::copy(level, to, from, size);
        } else {
            cast_strided(level, to, from, size);
        }
    }
}

/// # Safety
/// As for [`transfer`].
unsafe fn cast_strided(level: Level, to: Matrix, from: Matrix, (rows, cols): Size) {
    const TILE: usize = 2048;
    let by_columns = rows > 1 && from.row_stride == 1 && !from.has_dense_rows(cols);
    let (to, from, rows, cols) = if by_columns {
        (to.transposed(), from.transposed(), cols, rows)
    } else {
        (to, from, rows, cols)
    };
    let mut room = MaybeUninit::<[[u64; TILE]; 2]>::uninit();
    let gathered = Ptr::new(room.as_mut_ptr(), from.dtype());
    let converted = gathered.typed(DType::U64).skip(TILE).typed(to.dtype());
    // SAFETY: every tile lies within the caller's matrices, and fits either half of `room`.
    unsafe {
        if to.col_stride == 1 && from.col_stride == 1 && cols >= 16 {
            return (0..rows).for_each(|row| block::cast(level, to.row(row), from.row(row), cols));
        }
        let tile_cols = cols.min(TILE / rows.clamp(1, 16)).max(1);
        for rows in chunks(rows, TILE / tile_cols) {
            for cols in chunks(cols, tile_cols) {
                let size = (rows.len(), cols.len());
                block::copy(
                    level,
                    gathered.pitched(size.1),
                    from.at(rows.start, cols.start),
                    size,
                );
                block::cast(level, converted, gathered, size.0 * size.1);
                block::copy(
                    level,
                    to.at(rows.start, cols.start),
                    converted.pitched(size.1),
                    size,
                );
            }
        }
    }
}

/// Sets every element to `value`, which has the matrix's dtype.
///
/// # Safety
/// `to` holds `size`.
pub unsafe fn fill(level: Level, to: Matrix, value: Scalar, size: Size) {
    let mut bits = value.to_bits();
    if cfg!(target_endian = "big") {
        bits <<= 64 - 8 * to.start.width();
    }
    let from = Ptr::new(&raw mut bits, to.dtype()).strided(0, 0);
    // SAFETY: every element of `from` is the start of `bits`, and the caller promises `to`.
    unsafe { block::copy(level, to, from, size) }
}

/// Sets every element to zero.
///
/// # Safety
/// `to` holds `size`.
pub unsafe fn clear(level: Level, to: Matrix, size: Size) {
    // SAFETY: `to` holds `size`, and the zero has its dtype.
    unsafe { fill(level, to, Scalar::from_bits(to.dtype(), 0), size) }
}

/// A matrix as a kernel wants it, with dense rows of some dtype: the original if that will do,
/// else a stand-in in scratch memory.
pub struct Staged {
    pub matrix: Matrix,
    scratch: Option<Scratch>,
}

impl Staged {
    /// A place to compute `original` in. [`store`](Self::store) delivers the result.
    #[inline]
    pub fn blank(original: Matrix, dtype: DType, (rows, cols): Size) -> Result<Self> {
        if original.dtype() == dtype && original.has_dense_rows(cols) {
            return Ok(Self {
                matrix: Matrix {
                    col_stride: 1,
                    ..original
                },
                scratch: None,
            });
        }
        let scratch = Scratch::new(dtype, rows.saturating_mul(cols))?;
        Ok(Self {
            matrix: scratch.ptr.pitched(cols),
            scratch: Some(scratch),
        })
    }

    /// The values of `original`.
    ///
    /// # Safety
    /// `original` holds `size`, written.
    #[inline]
    pub unsafe fn load(level: Level, original: Matrix, dtype: DType, size: Size) -> Result<Self> {
        let repeats_one_row = original.row_stride == 0;
        let size = (if repeats_one_row { 1 } else { size.0 }, size.1);
        let mut staged = Self::blank(original, dtype, size)?;
        if staged.scratch.is_some() {
            // SAFETY: the scratch memory holds `size`, and the caller promises `original`.
            unsafe { transfer(level, staged.matrix, original, size) };
        }
        if repeats_one_row {
            staged.matrix.row_stride = 0;
        }
        Ok(staged)
    }

    /// # Safety
    /// [`blank`](Self::blank) made this from the same arguments, and it has been written since.
    /// `original` holds `size`.
    #[inline]
    pub unsafe fn store(self, level: Level, original: Matrix, size: Size) {
        if self.scratch.is_some() {
            // SAFETY: the scratch memory holds `size` and is written, and `original` lies apart
            // from it.
            unsafe { transfer(level, original, self.matrix, size) };
        }
    }
}
