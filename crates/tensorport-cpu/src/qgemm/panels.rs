//! The packed form of quantised weights: a permutation of their bytes.
//!
//! A panel interleaves `width` rows, so that each lane of a vector works on a row of its own and no
//! sum crosses lanes. It holds one block of every row, then the next. Within that, each *unit* of a
//! block lies beside the same unit of the other rows. A unit is a 32-bit word, or a narrower scale.

use crate::simd::prefetch_bytes;
use std::{ops::Range, ptr::copy_nonoverlapping};
use tensorport_core::quant::{BlockLayout, Packing, Scale};
use tensorport_core::{Layout, Region, Result};

pub const WORD: usize = 4;

/// How a block is cut into units.
#[derive(Clone, Copy)]
pub struct Units {
    /// The words lie between these offsets, and the narrow units on one side of them.
    words: (usize, usize),
    narrow: usize,
    bytes: usize,
}

impl Units {
    pub const fn of(layout: BlockLayout) -> Self {
        let (scale, narrow) = match layout.scale {
            Scale::F16(at) => (at, 2),
            Scale::Exponent(at) => (at, 1),
        };
        let Packing::Fields(codes, _) = layout.codes.packing else {
            unreachable!()
        };
        let words = match (scale, layout.min) {
            (0, None) if codes.offset % WORD == narrow => (narrow, layout.bytes),
            (0, _) => (WORD, layout.bytes),
            _ => (0, scale),
        };
        Self {
            words,
            narrow,
            bytes: layout.bytes,
        }
    }

    /// The offset and the size of the unit that holds a byte.
    #[inline(always)]
    pub const fn holding(self, byte: usize) -> (usize, usize) {
        match self.words.0 <= byte && byte < self.words.1 {
            true => (byte - (byte - self.words.0) % WORD, WORD),
            false => (byte - byte % self.narrow, self.narrow),
        }
    }

    /// The bytes of the words and of the narrow units, each with the size of a unit.
    fn parts(self) -> [(Range<usize>, usize); 2] {
        let narrow = match self.words {
            (0, end) => end..self.bytes,
            (start, _) => 0..start,
        };
        [(self.words.0..self.words.1, WORD), (narrow, self.narrow)]
    }
}

/// The shape of each panel of a weight.
#[derive(Clone, Copy)]
pub struct Panel {
    pub units: Units,
    /// The rows in a panel.
    pub width: usize,
    /// The blocks in a row.
    pub blocks: usize,
}

impl Panel {
    pub fn row_bytes(self) -> usize {
        self.blocks * self.units.bytes
    }

    pub fn bytes(self) -> usize {
        self.width * self.row_bytes()
    }

    /// Makes a panel of `rows` rows that are `stride` apart. The last row fills any others.
    ///
    /// # Safety
    /// `from` holds those rows, at least one, and `to` has room for a panel apart from them.
    pub unsafe fn pack(self, to: *mut u8, from: *const u8, stride: isize, rows: usize) {
        let (width, [(words, _), (narrow, unit)]) = (self.width, self.units.parts());
        let last_quad = words.end - 4 * WORD;
        for first in (0..width).step_by(4) {
            let row = |index: usize| (first + index).min(rows - 1) as isize;
            let from: [_; 4] = std::array::from_fn(|it| from.wrapping_offset(row(it) * stride));
            for block in (0..self.blocks).map(|block| block * self.units.bytes) {
                // Rows are too short for the processor to prefetch the next four by itself.
                let ahead = from[0].wrapping_offset(4 * stride).wrapping_add(4 * block);
                prefetch_bytes(ahead, 4 * self.units.bytes);
                let from = from.map(|row| row.wrapping_add(block));
                let place = |at: usize, unit| to.wrapping_add((block + at) * width + first * unit);
                // SAFETY: each unit lies within its block, and its place within the panel.
                unsafe {
                    // Every block has four words or more, and the last four may repeat some.
                    let mut at = words.start;
                    while at < last_quad {
                        transpose_words(place(at, WORD), width * WORD, from, at);
                        at += 4 * WORD;
                    }
                    transpose_words(place(last_quad, WORD), width * WORD, from, last_quad);
                    let mut at = narrow.start;
                    while at < narrow.end {
                        match unit {
                            1 => gather::<1>(place(at, 1), from, at),
                            _ => gather::<2>(place(at, 2), from, at),
                        }
                        at += unit;
                    }
                }
            }
        }
    }

    /// Copies one row out of a panel.
    ///
    /// # Safety
    /// `from` holds a panel with such a row, and `to` has room for the row apart from it.
    pub unsafe fn unpack_row(self, to: *mut u8, from: *const u8, row: usize) {
        for block in (0..self.blocks).map(|block| block * self.units.bytes) {
            for (part, unit) in self.units.parts() {
                for at in part.step_by(unit).map(|at| block + at) {
                    let place = at * self.width + row * unit;
                    // SAFETY: the unit lies within the row, and its place within the panel.
                    unsafe { copy_nonoverlapping(from.add(place), to.add(at), unit) };
                }
            }
        }
    }

    /// Where the bytes of `plain [count, n, bytes]` lie, once each matrix is cut into panels.
    pub fn regions(self, plain: &Layout) -> Result<Vec<Region>> {
        let ([count, n], width) = ([plain.shape()[0], plain.shape()[1]], self.width);
        let (block, [across, down]) = (self.units.bytes, [0, 1].map(|it| plain.strides()[it]));
        let mut regions = Vec::new();
        for (first, panels, rows) in [(0, n / width, width), (n / width, 1, n % width)] {
            for (part, unit) in self.units.parts().into_iter().filter(|_| panels * rows > 0) {
                let shape = [count, panels, rows, self.blocks, part.len() / unit, unit];
                let start = plain.slice(1, first * width..n, 1)?.offset() + part.start;
                let [block_stride, unit_stride] = [block as isize, unit as isize];
                let strides = [
                    across,
                    down * width as isize,
                    down,
                    block_stride,
                    unit_stride,
                    1,
                ];
                let matrix = n.div_ceil(width) * self.bytes();
                let packed = [matrix, self.bytes(), unit, block * width, unit * width, 1];
                let packed_start = first * self.bytes() + part.start * width;
                regions.push(Region {
                    plain: Layout::new(&shape, &strides, start)?,
                    packed: Layout::new(&shape, &packed.map(|it| it as isize), packed_start)?,
                });
            }
        }
        Ok(regions)
    }
}

/// Puts the `N` bytes at an offset in each of four rows side by side.
///
/// # Safety
/// The rows hold those bytes, and `to` has room for them.
#[inline(always)]
unsafe fn gather<const N: usize>(to: *mut u8, rows: [*const u8; 4], at: usize) {
    // SAFETY: arrays of bytes need no alignment, and the caller promises their extents.
    unsafe { *to.cast() = rows.map(|row| *row.add(at).cast::<[u8; N]>()) }
}

/// [`gather`]s four neighbouring words, to places that are `stride` apart.
///
/// # Safety
/// As for [`gather`], for each word.
#[inline(always)]
unsafe fn transpose_words(to: *mut u8, stride: usize, rows: [*const u8; 4], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64. The loads and stores are those of four gathers, unaligned.
    unsafe {
        use std::arch::x86_64::{_MM_TRANSPOSE4_PS, _mm_loadu_ps, _mm_storeu_ps};
        let [mut a, mut b, mut c, mut d] = rows.map(|row| _mm_loadu_ps(row.add(at).cast()));
        _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        for (word, column) in [a, b, c, d].into_iter().enumerate() {
            _mm_storeu_ps(to.add(word * stride).cast(), column);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    for word in 0..4 {
        // SAFETY: the caller promises each of the four words, and its place.
        unsafe { gather::<WORD>(to.add(word * stride), rows, at + word * WORD) };
    }
}
