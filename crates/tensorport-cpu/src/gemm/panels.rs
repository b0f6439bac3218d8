//! Packing: a block of the rhs, cut into panels as wide as the microkernel's tile.
//!
//! A packed panel is `k` rows of `width` columns, one after the other, so the microkernel reads it
//! in order.

use super::microkernel::TILE_ROWS;
use crate::matrix::{Matrix, Size};
use crate::simd::{Isa, Level, for_level};
use crate::transfer::{clear, transfer};
use crate::{axes::chunks, memory::Ptr};
use tensorport_core::DType;

/// Up to this m, packing the rhs at each call costs more than it saves.
pub const SMALL_M: usize = 2 * TILE_ROWS;

/// The microkernel's shape for some dtype at some level.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub level: Level,
    /// The dtype of the arithmetic: f32, f64 or i64.
    pub dtype: DType,
    /// The elements in a vector.
    pub lanes: usize,
    /// The columns in a panel (BLIS's NR).
    pub width: usize,
}

/// A matrix in which every row of every panel holds whole vectors.
#[derive(Clone, Copy)]
pub struct Panels {
    /// The first panel.
    pub first: Matrix,
    /// The elements from one panel to the next.
    pub stride: usize,
}

impl Tiling {
    pub fn new(level: Level, dtype: DType) -> Self {
        fn measure<I: Isa>(_: I) -> (usize, usize) {
            (size_of::<I::f32s>(), I::TILE_VECTORS)
        }
        let (level, dtype) = match dtype.is_float() {
            true => (level, dtype.compute_dtype()),
            false => (Level::Portable, DType::I64),
        };
        let (bytes, vectors) = for_level!(level, simd => measure(simd));
        let lanes = bytes / dtype.bytes_for(1);
        Self {
            level,
            dtype,
            lanes,
            width: lanes * vectors,
        }
    }

    /// The same, with as many panels for `cols` columns, each as narrow as that allows.
    pub fn evenly(self, cols: usize) -> Self {
        let width = cols.div_ceil(cols.div_ceil(self.width));
        Self {
            width: width.next_multiple_of(self.lanes),
            ..self
        }
    }

    /// The elements that a matrix of `size` takes as panels.
    pub fn packed_len(self, (k, cols): Size) -> usize {
        k.saturating_mul(cols.next_multiple_of(self.width))
    }

    /// Panels that lie one after the other from `start`.
    pub fn packed(self, start: Ptr, k: usize) -> Panels {
        Panels {
            first: start.pitched(self.width),
            stride: k * self.width,
        }
    }

    /// Panels that lie side by side, in a matrix with dense rows.
    pub fn unpacked(self, matrix: Matrix) -> Panels {
        Panels {
            first: matrix,
            stride: self.width,
        }
    }

    /// Copies `source` into panels of the dtype of `scratch`.
    ///
    /// # Safety
    /// `source` holds `size`, and `scratch` as many elements as [`packed_len`](Self::packed_len)
    /// asks for.
    pub unsafe fn pack(self, scratch: Ptr, source: Matrix, (k, cols): Size) -> Panels {
        let panels = self.packed(scratch, k);
        let panel = |index: usize| scratch.skip(index * panels.stride).pitched(self.width);
        // A row-major source is read a few whole rows at a time, which the prefetcher can follow.
        let band = if source.col_stride == 1 { 16 } else { k };
        // SAFETY: each panel is within `scratch`, and its columns within `source` or cleared.
        unsafe {
            for rows in chunks(k, band) {
                for (index, cols) in chunks(cols, self.width).enumerate() {
                    let (to, from) = (
                        panel(index).at(rows.start, 0),
                        source.at(rows.start, cols.start),
                    );
                    transfer(self.level, to, from, (rows.len(), cols.len()));
                }
            }
            let padding = cols.next_multiple_of(self.lanes) - cols;
            if padding > 0 {
                clear(
                    self.level,
                    panel(cols / self.width).at(0, cols % self.width),
                    (k, padding),
                );
            }
        }
        panels
    }

    /// Packed `panels` in the dtype of the arithmetic: themselves, or a copy in `scratch`.
    ///
    /// # Safety
    /// `panels` hold `size`, written to their full width, and `scratch` has room for as many.
    pub unsafe fn widen(self, scratch: Ptr, panels: Panels, (k, cols): Size) -> Panels {
        if panels.first.dtype() == self.dtype {
            return panels;
        }
        let (from, size) = (
            panels.first.start.pitched(panels.stride),
            (cols.div_ceil(self.width), k * self.width),
        );
        // SAFETY: each row of `from` is the `k` rows of one panel, which lie side by side.
        unsafe { transfer(self.level, scratch.pitched(size.1), from, size) };
        self.packed(scratch, k)
    }

    /// Makes `source` ready to be multiplied with `m` rows, in whichever way costs least.
    ///
    /// # Safety
    /// As for [`pack`](Self::pack).
    pub unsafe fn arrange(self, scratch: Ptr, source: Matrix, size: Size, m: usize) -> Panels {
        // SAFETY: `source` holds `size`, and `scratch` its panels, which take no less than dense
        // rows. Rows that are read in place are whole vectors.
        unsafe {
            if m > SMALL_M || source.col_stride != 1 || !size.1.is_multiple_of(self.lanes) {
                self.pack(scratch, source, size)
            } else if source.dtype() == self.dtype {
                self.unpacked(source)
            } else {
                transfer(self.level, scratch.pitched(size.1), source, size);
                self.unpacked(scratch.pitched(size.1))
            }
        }
    }
}
