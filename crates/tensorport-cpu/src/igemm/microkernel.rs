//! The loops over one panel that are compiled for each level.
//!
//! A lane holds one column of the result. Each step broadcasts one word of a row of x, and multiplies
//! it with a word of every column. A word is four bytes, or two i16s where bytes could saturate.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep the sums in registers"
)]

use crate::matrix::Matrix;
use crate::simd::dot::{Dot, Words};
use crate::simd::{Level, for_dot};
use bytemuck::Zeroable;
use pulp::Simd;
use std::array::from_fn;
use tensorport_core::DType::{self, I8, I16, U8};

pub const TILE_ROWS: usize = 6;
/// The values of k that lie together in each column of a packed panel.
pub const DEPTH: usize = 4;
/// Two products of a u8 with a weight up to this size fit in an i16.
pub const SMALL: u8 = 64;
/// How many vectors wide a panel is.
const VECTORS: usize = 2;

/// A lane for each column of a panel.
type Line<D> = [Words<D>; VECTORS];

/// What a microkernel multiplies.
#[derive(Clone, Copy)]
pub struct Tiling {
    /// The columns in a panel.
    pub width: usize,
    /// The dtypes of a word's values.
    pub x: DType,
    pub weight: DType,
}

impl Tiling {
    /// What the values of a [converted](Microkernel::convert) panel exceed those of `dtype` by.
    pub fn shift(self, dtype: DType) -> i32 {
        match (dtype, self.weight) {
            (U8, I8) => -128,
            (I8, U8 | I16) => 128,
            _ => 0,
        }
    }
}

pub trait Microkernel: Send + Sync {
    fn tiling(&self) -> Tiling;

    /// Packs `k` rows of bytes as `[k / DEPTH, column, DEPTH]`. The last row fills up its group.
    ///
    /// # Safety
    /// `from` has `k` dense rows as wide as a panel, at least one, and `to` has room for the panel.
    unsafe fn pack(&self, to: *mut u8, from: Matrix, k: usize);

    /// Turns so many lines of a packed panel of `dtype` into what this kernel multiplies.
    ///
    /// # Safety
    /// `from` holds those lines, and `to` has room for their values in the tiling's dtype.
    unsafe fn convert(&self, to: *mut u8, from: *const u8, dtype: DType, lines: usize);

    /// `sums = x × panel`, where the rows of `x` are words, and adjoin.
    ///
    /// # Safety
    /// `x` has so many `rows`, and `panel` a line for each word of one. `sums` has as many dense
    /// rows of i32, as wide as a panel.
    unsafe fn multiply(&self, x: Matrix, rows: usize, panel: *const u8, sums: Matrix);
}

/// The kernel for any weights and an x of this dtype, and one for [`SMALL`] i8s if the level has a
/// faster.
pub fn microkernels(
    level: Level,
    x: DType,
) -> (Box<dyn Microkernel>, Option<Box<dyn Microkernel>>) {
    fn of<D: Dot>(dot: D, x: DType) -> (Box<dyn Microkernel>, Option<Box<dyn Microkernel>>) {
        let small: Option<Box<dyn Microkernel>> = match const { matches!(D::EXACT[0], I16) } {
            true => Some(Box::new(Specialized::<D, SMALL_WEIGHTS>(dot))),
            false => None,
        };
        match const { matches!(D::EXACT[0], U8) } && x == I8 {
            true => (Box::new(Specialized::<D, SWAPPED>(dot)), small),
            false => (Box::new(Specialized::<D, EXACT>(dot)), small),
        }
    }
    for_dot!(level, dot => of(dot, x))
}

/// The forms of a kernel. The last exchanges the operands of an instruction that multiplies u8s by
/// i8s, so that a convolution's filters, which are its x, need no conversion.
const EXACT: u8 = 0;
const SMALL_WEIGHTS: u8 = 1;
const SWAPPED: u8 = 2;

#[derive(Clone, Copy)]
struct Specialized<D, const FORM: u8>(D);

impl<D: Dot, const FORM: u8> Microkernel for Specialized<D, FORM> {
    fn tiling(&self) -> Tiling {
        Self::TILING
    }

    unsafe fn pack(&self, to: *mut u8, from: Matrix, k: usize) {
        self.0.compiled(
            #[inline(always)]
            move || {
                let width = Self::TILING.width;
                for line in 0..k.div_ceil(DEPTH) {
                    let row = |at: usize| from.typed_row::<u8>((line * DEPTH + at).min(k - 1));
                    let to = to.cast::<[u8; DEPTH]>().wrapping_add(line * width);
                    // SAFETY: each row is below `k` and as wide as a panel, and `to` has this line.
                    unsafe {
                        let rows = from_fn(|at| std::slice::from_raw_parts(row(at), width));
                        interleave(std::slice::from_raw_parts_mut(to, width), rows);
                    }
                }
            },
        );
    }

    unsafe fn convert(&self, to: *mut u8, from: *const u8, dtype: DType, lines: usize) {
        let (to, from) = (to.cast::<Line<D>>(), from.cast::<Line<D>>());
        let Self(dot) = *self;
        dot.compiled(
            #[inline(always)]
            move || {
                let simd = dot.simd();
                let flip = if Self::TILING.shift(dtype) == 0 {
                    0
                } else {
                    0x8080_8080
                };
                for at in 0..lines {
                    // SAFETY: `from` has this line, and `to` room for one of bytes or two of i16s.
                    unsafe {
                        let [left, right] = from.add(at).read_unaligned();
                        let flip = simd.splat_u32s(flip);
                        let (left, right) = (simd.xor_u32s(left, flip), simd.xor_u32s(right, flip));
                        if Self::TILING.weight == I16 {
                            let (left, right) = (spread(dot, left), spread(dot, right));
                            to.add(2 * at).write_unaligned([left[0], right[0]]);
                            to.add(2 * at + 1).write_unaligned([left[1], right[1]]);
                        } else {
                            to.add(at).write_unaligned([left, right]);
                        }
                    }
                }
            },
        );
    }

    unsafe fn multiply(&self, x: Matrix, rows: usize, panel: *const u8, sums: Matrix) {
        let mut first = 0;
        while first < rows {
            let (x, sums) = (x.at(first, 0), sums.at(first, 0));
            // SAFETY: no tile is taller than the rows that are left.
            first += unsafe {
                match rows - first {
                    1 => self.tile::<1>(x, panel.cast(), sums),
                    2 | 3 => self.tile::<2>(x, panel.cast(), sums),
                    4 | 5 | 8 => self.tile::<4>(x, panel.cast(), sums),
                    _ => self.tile::<TILE_ROWS>(x, panel.cast(), sums),
                }
            };
        }
    }
}

impl<D: Dot, const FORM: u8> Specialized<D, FORM> {
    const TILING: Tiling = {
        let [x, weight] = match FORM {
            EXACT => D::EXACT,
            SMALL_WEIGHTS => [U8, I8],
            _ => [I8, U8],
        };
        let width = VECTORS * D::LANES;
        Tiling { width, x, weight }
    };

    /// Multiplies one register tile, and gives its height.
    ///
    /// # Safety
    /// As for [`Microkernel::multiply`], with `ROWS` rows.
    #[inline(always)]
    unsafe fn tile<const ROWS: usize>(
        self,
        x: Matrix,
        panel: *const Line<D>,
        out: Matrix,
    ) -> usize {
        let Self(dot) = self;
        dot.compiled(
            #[inline(always)]
            move || {
                let mut sums = [[Words::<D>::zeroed(); VECTORS]; ROWS];
                for step in 0..x.row_stride as usize {
                    // SAFETY: the panel has a line for this step.
                    let line = unsafe { panel.add(step).read_unaligned() };
                    for row in 0..ROWS {
                        // SAFETY: this row has a word for this step.
                        let word = unsafe { x.typed_row::<u32>(row).add(step).read_unaligned() };
                        let x = dot.simd().splat_u32s(word);
                        for vector in 0..VECTORS {
                            let (sum, weights) = (&mut sums[row][vector], line[vector]);
                            *sum = match FORM {
                                SMALL_WEIGHTS => {
                                    dot.widen(*sum, dot.dot(Zeroable::zeroed(), x, weights))
                                }
                                SWAPPED => dot.exact_dot(*sum, weights, x),
                                _ => dot.exact_dot(*sum, x, weights),
                            };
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

/// The first two bytes of each word as i16s, and then the last two.
#[inline(always)]
fn spread<D: Dot>(dot: D, words: Words<D>) -> [Words<D>; 2] {
    let simd = dot.simd();
    let (even, odd) = (simd.splat_u32s(0xff), simd.splat_u32s(0x00ff_0000));
    let [one, two] = [simd.splat_u32s(8), simd.splat_u32s(16)];
    let (a, b) = (words, simd.wrapping_dyn_shl_u32s(words, one));
    let (c, d) = (
        simd.wrapping_dyn_shr_u32s(words, two),
        simd.wrapping_dyn_shr_u32s(words, one),
    );
    [
        simd.or_u32s(simd.and_u32s(a, even), simd.and_u32s(b, odd)),
        simd.or_u32s(simd.and_u32s(c, even), simd.and_u32s(d, odd)),
    ]
}

/// As an argument, `line` is known to lie apart from the rows, which lets this become shuffles.
#[inline(always)]
fn interleave(line: &mut [[u8; DEPTH]], rows: [&[u8]; DEPTH]) {
    for col in 0..line.len() {
        for at in 0..DEPTH {
            line[col][at] = rows[at][col];
        }
    }
}
