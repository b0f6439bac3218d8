//! The loops over one panel that are compiled for each level.
//!
//! A lane holds one column of the result. Each step broadcasts one word of a row of x, and multiplies
//! it with a word of every column. A word is four bytes, or two i16s where bytes would saturate.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep the sums in registers"
)]

use crate::matrix::Matrix;
use crate::simd::dot::{Dot, Words};
use crate::simd::{Level, for_dot};
use bytemuck::Zeroable;
use pulp::Simd;
use tensorport_core::DType;

pub const TILE_ROWS: usize = 6;
/// How many vectors wide a panel is.
const VECTORS: usize = 2;

/// A lane for each column of a panel.
type Line<D> = [Words<D>; VECTORS];

/// What a level multiplies.
#[derive(Clone, Copy)]
pub struct Tiling {
    /// The columns in a panel.
    pub width: usize,
    /// The values of k in a word.
    pub depth: usize,
    /// The dtypes of a word's values.
    pub x: DType,
    pub weight: DType,
}

pub trait Microkernel: Send + Sync {
    fn tiling(&self) -> Tiling;

    /// Packs `k` rows of bytes as `[step, column, depth]`. The last row fills up the last step.
    ///
    /// # Safety
    /// `from` has `k` dense rows as wide as a panel, at least one, and `to` has room for the steps.
    unsafe fn interleave(&self, to: *mut u8, from: Matrix, k: usize);

    /// `sums = x × panel`, over so many steps.
    ///
    /// # Safety
    /// `x` has `rows` dense rows of a word for each step, and `panel` a line for each. `sums` has as
    /// many dense rows of i32, as wide as a panel.
    unsafe fn multiply(&self, x: Matrix, rows: usize, panel: *const u8, steps: usize, sums: Matrix);
}

pub fn microkernel(level: Level) -> Box<dyn Microkernel> {
    for_dot!(level, dot => Box::new(Specialized(dot)))
}

#[derive(Clone, Copy)]
struct Specialized<D>(D);

impl<D: Dot> Microkernel for Specialized<D> {
    fn tiling(&self) -> Tiling {
        Self::TILING
    }

    unsafe fn interleave(&self, to: *mut u8, from: Matrix, k: usize) {
        // SAFETY: each arm has the caller's arguments, and the size of this level's steps.
        self.0.compiled(
            #[inline(always)]
            move || unsafe {
                match Self::TILING.depth {
                    2 => Self::interleave_by::<2>(to.cast(), from, k),
                    _ => Self::interleave_by::<4>(to.cast(), from, k),
                }
            },
        );
    }

    unsafe fn multiply(
        &self,
        x: Matrix,
        rows: usize,
        panel: *const u8,
        steps: usize,
        sums: Matrix,
    ) {
        let mut first = 0;
        while first < rows {
            let (x, sums) = (x.at(first, 0), sums.at(first, 0));
            // SAFETY: no tile is taller than the rows that are left.
            first += unsafe {
                match rows - first {
                    1 => self.tile::<1>(x, panel.cast(), steps, sums),
                    2 | 3 => self.tile::<2>(x, panel.cast(), steps, sums),
                    4 | 5 | 8 => self.tile::<4>(x, panel.cast(), steps, sums),
                    _ => self.tile::<TILE_ROWS>(x, panel.cast(), steps, sums),
                }
            };
        }
    }
}

impl<D: Dot> Specialized<D> {
    const TILING: Tiling = Tiling {
        width: VECTORS * D::LANES,
        depth: 4 / D::EXACT[0].bytes_for(1),
        x: D::EXACT[0],
        weight: D::EXACT[1],
    };

    /// # Safety
    /// As for [`Microkernel::interleave`].
    #[inline(always)]
    unsafe fn interleave_by<const DEPTH: usize>(to: *mut [u8; DEPTH], from: Matrix, k: usize) {
        let width = Self::TILING.width;
        for step in 0..k.div_ceil(DEPTH) {
            // SAFETY: each row is below `k` and as wide as a panel, and `to` has room for this step.
            let (rows, line) = unsafe {
                let row = |at: usize| from.typed_row::<u8>((step * DEPTH + at).min(k - 1));
                let rows: [_; DEPTH] =
                    std::array::from_fn(|at| std::slice::from_raw_parts(row(at), width));
                (
                    rows,
                    std::slice::from_raw_parts_mut(to.add(step * width), width),
                )
            };
            interleave_line(line, rows);
        }
    }

    /// Multiplies one register tile, and gives its height.
    ///
    /// # Safety
    /// As for [`Microkernel::multiply`], with `ROWS` rows.
    #[inline(always)]
    unsafe fn tile<const ROWS: usize>(
        self,
        x: Matrix,
        panel: *const Line<D>,
        steps: usize,
        out: Matrix,
    ) -> usize {
        let Self(dot) = self;
        dot.compiled(
            #[inline(always)]
            move || {
                let mut sums = [[Words::<D>::zeroed(); VECTORS]; ROWS];
                for step in 0..steps {
                    // SAFETY: the panel has a line for this step.
                    let line = unsafe { panel.add(step).read_unaligned() };
                    for row in 0..ROWS {
                        // SAFETY: this row has a word for this step.
                        let word = unsafe { x.typed_row::<u32>(row).add(step).read() };
                        let (x, sums) = (dot.simd().splat_u32s(word), &mut sums[row]);
                        for vector in 0..VECTORS {
                            sums[vector] = dot.exact_dot(sums[vector], x, line[vector]);
                        }
                    }
                }
                for row in 0..ROWS {
                    let place = out.typed_row::<i32>(row).cast::<Line<D>>();
                    // SAFETY: this row has room for a panel's width.
                    unsafe { place.write_unaligned(sums[row]) };
                }
            },
        );
        ROWS
    }
}

/// As an argument, `line` is known to lie apart from the rows, which lets this become shuffles.
#[inline(always)]
fn interleave_line<const DEPTH: usize>(line: &mut [[u8; DEPTH]], rows: [&[u8]; DEPTH]) {
    for col in 0..line.len() {
        for at in 0..DEPTH {
            line[col][at] = rows[at][col];
        }
    }
}
