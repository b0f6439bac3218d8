//! A last few columns of a GEMM, as dot products.
//!
//! An image of 7² or 14² pixels ends with one or four, on which a tile would spend a whole vector.

use super::gemv;
use super::macrokernel::{BAND_ROWS, Macrokernel};
use super::panels::{Panels, Tiling};
use crate::matrix::Matrix;
use crate::memory::{Ptr, Scratch};
use crate::{simd::Level, transfer::transfer};
use std::ops::Range;
use tensorport_core::{DType, Result};

/// Adding up the lanes of a dot product costs about as much as this many steps of a tile.
const REDUCTION_STEPS: usize = 32;

/// How many of `n` columns are quicker as a tail.
pub fn columns(tiling: Tiling, n: usize, k: usize) -> usize {
    let left = n % tiling.lanes;
    let gains = left < n && 4 * left <= tiling.lanes && left * REDUCTION_STEPS <= k;
    if gains && tiling.dtype == DType::F32 {
        left
    } else {
        0
    }
}

/// Some [`columns`] of a k block, each of which is dense.
pub struct Tail {
    scratch: Scratch,
    cols: Range<usize>,
}

impl Tail {
    /// # Safety
    /// `panels` hold `k` rows of these columns, which lie in one vector.
    pub unsafe fn gather(
        tiling: Tiling,
        panels: Panels,
        cols: Range<usize>,
        k: usize,
    ) -> Result<Self> {
        let scratch = Scratch::new(DType::F32, cols.len() * k)?;
        let (panel, col) = (cols.start / tiling.width, cols.start % tiling.width);
        let from = panels.first.at(0, panel * panels.stride + col).transposed();
        // SAFETY: `from` has a row of `k` for each column, and the scratch memory room for them.
        unsafe { transfer(tiling.level, scratch.ptr.pitched(k), from, (cols.len(), k)) };
        Ok(Self { scratch, cols })
    }

    /// Does for its columns what `tiles` does for those before them.
    ///
    /// # Safety
    /// `tiles` is for at most a band of this k block, and its matrices hold these columns too.
    pub unsafe fn multiply(&self, level: Level, tiles: &Macrokernel) {
        let (rows, k) = (tiles.size.0, tiles.k);
        let mut dots = [[0f32; BAND_ROWS]; gemv::MAX_M];
        let to = Ptr::new(dots.as_mut_ptr(), DType::F32).pitched(BAND_ROWS);
        // SAFETY: `dots` has room for a quarter of the widest vector, and all matrices are f32.
        unsafe {
            let (lhs, rhs) = (self.scratch.ptr.pitched(k), tiles.lhs.transposed());
            gemv::multiply(level, lhs, rhs, to, (self.cols.len(), rows), k);
            for (col, dots) in self.cols.clone().zip(&dots) {
                for (row, &dot) in dots[..rows].iter().enumerate() {
                    let place = |it: Matrix| {
                        it.typed_row::<f32>(row)
                            .offset(col as isize * it.col_stride)
                    };
                    let terms = [tiles.addend, tiles.epilogue.shortcut]
                        .into_iter()
                        .flatten();
                    let sum = terms.fold(dot, |sum, terms| sum + *place(terms));
                    let floor = if tiles.epilogue.rectifies {
                        0.0
                    } else {
                        f32::NEG_INFINITY
                    };
                    *place(tiles.out) = if sum < floor { floor } else { sum };
                }
            }
        }
    }
}
