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
    simd::{for_level, prefetch_bytes, prefetch_for_writing},
    threads,
};
use bytemuck::Zeroable;
use tensorport_core::DType;

/// The rows that are multiplied and then get their epilogue in one go.
pub const BAND_ROWS: usize = 4 * TILE_ROWS;

/// `out = epilogue(lhs × rhs + addend)`, on blocks that fit the cache.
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
    pub epilogue: TileEpilogue,
}

/// The epilogue that a tile gets while it is still in registers: an addition, and then ReLU.
#[derive(Clone, Copy, Default)]
pub struct TileEpilogue {
    pub shortcut: Option<Matrix>,
    pub rectifies: bool,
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
            epilogue:
                TileEpilogue {
                    shortcut,
                    rectifies,
                },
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
        let idle = Ahead {
            start: rhs.first.start.cast(),
            advance: match prefetch {
                Prefetch::Panels { share, .. } => share.div_ceil(k),
                _ => 0,
            },
            gap: 0,
            pairs: 1,
            turn: k,
        };
        // The first tiles of a row share the next rows of the lhs, in pairs.
        let pairs = (TILE_ROWS / 2).div_ceil(n.div_ceil(tiling.width));
        let turn = k.div_ceil(pairs);
        let mut edge = None;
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
                        ..idle
                    },
                    Prefetch::Rows if 2 * pairs * panel < TILE_ROWS => Ahead {
                        start: pitched(lhs, rows.end + 2 * pairs * panel, 0).0,
                        advance: pairs * bytes,
                        gap: lhs.row_stride * bytes as isize,
                        pairs,
                        turn,
                    },
                    _ => idle,
                };
                if let Prefetch::Rows = prefetch {
                    for row in rows.end..rows.end + TILE_ROWS {
                        prefetch_for_writing(pitched(out, row, cols.start).0, cols.len() * bytes);
                    }
                }
                if let Some(shortcut) = shortcut {
                    for row in rows.clone() {
                        prefetch_bytes(pitched(shortcut, row, cols.start).0, cols.len() * bytes);
                    }
                }
                let mut tile = Microkernel {
                    lhs: pitched(lhs, rows.start, 0),
                    rhs: pitched(rhs.first, 0, panel * rhs.stride),
                    addend: addend.map(|addend| {
                        pitched(addend, rows.start, cols.start * addend.col_stride as usize)
                    }),
                    splats_addend: addend.is_some_and(|it| it.col_stride == 0),
                    shortcut: shortcut.map(|it| pitched(it, rows.start, cols.start)),
                    rectifies,
                    out: pitched(out, rows.start, cols.start),
                    k,
                    ahead,
                };
                let (size, vectors) = ((rows.len(), cols.len()), cols.len().div_ceil(per_vector));
                // SAFETY: the tile is within the matrices. One that ends in part of a vector is
                // computed in `edge`, which holds two of the largest, and panels are padded for it.
                unsafe {
                    if size.1.is_multiple_of(per_vector) {
                        tile.run(lanes, size.0, vectors);
                        continue;
                    }
                    let edge =
                        edge.get_or_insert_with(|| [[L::Vector::zeroed(); 4]; 2 * TILE_ROWS]);
                    let whole = Ptr::new(edge.as_mut_ptr(), tiling.dtype).pitched(4 * per_vector);
                    let stage = |terms: Matrix, row: usize| {
                        let terms = terms.at(rows.start, cols.start);
                        block::copy(tiling.level, whole.at(row, 0), terms, size);
                        pitched(whole, row, 0)
                    };
                    if !tile.splats_addend {
                        tile.addend = addend.map(|it| stage(it, 0));
                    }
                    tile.shortcut = shortcut.map(|it| stage(it, TILE_ROWS));
                    tile.out = pitched(whole, 0, 0);
                    tile.run(lanes, size.0, vectors);
                    block::copy(tiling.level, out.at(rows.start, cols.start), whole, size);
                }
            }
        }
    }
}
