//! The macrokernel: two loops over the register tiles of one block, on one thread.
//!
//! The outer loop takes up to six rows of the lhs, which stay in L1. The inner one streams the
//! panels of the rhs past them from L2.

use super::microkernel::{Ahead, Doubles, Integers, Lanes, Microkernel, Singles, TILE_ROWS};
use super::panels::{Panels, Tiling};
use crate::matrix::{Matrix, Size};
use crate::{
    axes::chunks,
    block,
    memory::Ptr,
    simd::{for_level, prefetch_for_writing},
    threads,
};
use std::mem::MaybeUninit;
use tensorport_core::DType;

/// `out = lhs × rhs + addend`, on blocks that fit the cache.
pub struct Macrokernel {
    pub lhs: Matrix,
    pub rhs: Panels,
    /// It may be `out` itself, or one column that repeats.
    pub addend: Option<Matrix>,
    pub out: Matrix,
    /// The size of `out`.
    pub size: Size,
    pub k: usize,
    pub prefetch: Prefetch,
}

/// What is brought into the cache meanwhile.
#[derive(Clone, Copy)]
pub enum Prefetch {
    Nothing,
    /// The next block's panels, a share with each row of tiles.
    Panels {
        start: *const u8,
        /// The bytes from one panel to the next.
        stride: usize,
        /// The bytes of each panel that one row of tiles prefetches.
        share: usize,
    },
    /// The rows of the lhs and of `out` that the next row of tiles has.
    Rows,
}

impl Prefetch {
    /// `len` elements from `start` on, shared among the tiles of a result of `size`.
    pub fn evenly(start: Ptr, len: usize, tiling: Tiling, size: Size) -> Self {
        let stride = start.dtype.bytes_for(len) / size.1.div_ceil(tiling.width);
        Self::Panels {
            start: start.cast(),
            stride,
            share: stride.div_ceil(size.0.div_ceil(TILE_ROWS)),
        }
    }
}

impl Macrokernel {
    /// # Safety
    /// The matrices hold their sizes, in the tiling's dtype and with dense rows.
    pub unsafe fn run(&self, tiling: Tiling) {
        let level = tiling.level;
        // SAFETY: each arm's lanes have the dtype of the matrices.
        unsafe {
            match tiling.dtype {
                DType::F32 => for_level!(level, simd => self.tiles(tiling, Singles(simd))),
                DType::F64 => for_level!(level, simd => self.tiles(tiling, Doubles(simd))),
                _ => self.tiles(tiling, Integers),
            }
        }
    }

    unsafe fn tiles<L: Lanes>(&self, tiling: Tiling, lanes: L) {
        let Self {
            lhs,
            rhs,
            addend,
            out,
            size: (m, n),
            k,
            prefetch,
        } = *self;
        let bytes = size_of::<L::Element>();
        let per_vector = size_of::<L::Vector>() / bytes;
        let pitched = |matrix: Matrix, row: usize, col: usize| {
            let offset = (row as isize * matrix.row_stride + col as isize) * bytes as isize;
            (
                matrix.start.cast::<u8>().wrapping_offset(offset),
                matrix.row_stride,
            )
        };
        let advance = match prefetch {
            Prefetch::Panels { share, .. } => share.div_ceil(k),
            _ => 0,
        };
        // Even strips, since a tile of one or two rows has too few sums to keep the processor busy.
        let strips = m.div_ceil(TILE_ROWS);
        for (strip, rows) in (0..strips).map(|strip| (strip, threads::share(m, strips, strip))) {
            for (panel, cols) in chunks(n, tiling.width).enumerate() {
                let ahead = match prefetch {
                    Prefetch::Panels {
                        start,
                        stride,
                        share,
                    } => Ahead {
                        start: start.wrapping_add(panel * stride + strip * share),
                        advance,
                        gap: 0,
                    },
                    // Each of a row's first tiles takes two rows of the lhs.
                    Prefetch::Rows if 2 * panel < TILE_ROWS => Ahead {
                        start: pitched(lhs, rows.end + 2 * panel, 0).0,
                        advance: bytes,
                        gap: lhs.row_stride * bytes as isize,
                    },
                    _ => Ahead {
                        start: rhs.first.start.cast(),
                        advance,
                        gap: 0,
                    },
                };
                if let Prefetch::Rows = prefetch {
                    for row in rows.end..rows.end + TILE_ROWS {
                        prefetch_for_writing(pitched(out, row, cols.start).0, cols.len() * bytes);
                    }
                }
                let mut tile = Microkernel {
                    lhs: pitched(lhs, rows.start, 0),
                    rhs: pitched(rhs.first, 0, panel * rhs.stride),
                    addend: addend.map(|addend| {
                        pitched(addend, rows.start, cols.start * addend.col_stride as usize)
                    }),
                    out: pitched(out, rows.start, cols.start),
                    k,
                    ahead,
                    splats_addend: addend.is_some_and(|it| it.col_stride == 0),
                };
                let (size, vectors) = ((rows.len(), cols.len()), cols.len().div_ceil(per_vector));
                // SAFETY: the tile is within the matrices. One that ends in part of a vector is
                // computed in `edge`, which holds the largest tile, and panels are padded for it.
                unsafe {
                    if size.1.is_multiple_of(per_vector) {
                        tile.run(lanes, size.0, vectors);
                        continue;
                    }
                    let mut edge = MaybeUninit::<[[L::Vector; 4]; TILE_ROWS]>::zeroed();
                    let whole = Ptr::new(edge.as_mut_ptr(), tiling.dtype).pitched(4 * per_vector);
                    tile.out = pitched(whole, 0, 0);
                    if let Some(addend) = addend {
                        block::copy(tiling.level, whole, addend.at(rows.start, cols.start), size);
                        (tile.addend, tile.splats_addend) = (Some(tile.out), false);
                    }
                    tile.run(lanes, size.0, vectors);
                    block::copy(tiling.level, out.at(rows.start, cols.start), whole, size);
                }
            }
        }
    }
}
