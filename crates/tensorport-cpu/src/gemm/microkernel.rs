//! The GEMM microkernel: a register tile of up to 6 rows by 4 vectors, updated by outer products.
//!
//! Each step of k loads one row of an rhs panel, broadcasts an lhs element for each row of the
//! tile, and accumulates with FMAs. The tile is written once, at the end.

use crate::memory::CACHE_LINE;
use crate::simd::{Isa, prefetch};
use bytemuck::{Pod, Zeroable};
use pulp::Simd;
use std::hint::black_box;

/// The most rows in a tile (BLIS's MR).
pub const TILE_ROWS: usize = 6;

/// How many rows ahead of its use a panel is prefetched.
const PREFETCH_DISTANCE: usize = 6;

/// Arithmetic on vectors of one type.
pub trait Lanes: Copy {
    type Simd: Isa;
    type Element: Copy;
    type Vector: Pod;

    fn simd(self) -> Self::Simd;
    fn splat(self, value: Self::Element) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;

    /// ReLU, which only a GEMM in f32 applies.
    #[inline(always)]
    fn rectify(self, a: Self::Vector) -> Self::Vector {
        let simd = self.simd();
        let (values, zeros) = (bytemuck::cast(a), simd.splat_f32s(0.0));
        bytemuck::cast(simd.select_f32s(simd.less_than_f32s(values, zeros), zeros, values))
    }
}

macro_rules! lanes {
    ($Name:ident, $Element:ty, $Vector:ident, $splat:ident, $add:ident, $mul:ident, $fused:ident) => {
        #[derive(Clone, Copy)]
        pub struct $Name<I>(pub I);

        impl<I: Isa> Lanes for $Name<I> {
            type Simd = I;
            type Element = $Element;
            type Vector = I::$Vector;

            #[inline(always)]
            fn simd(self) -> I {
                self.0
            }
            #[inline(always)]
            fn splat(self, value: $Element) -> I::$Vector {
                self.0.$splat(value)
            }
            #[inline(always)]
            fn add(self, a: I::$Vector, b: I::$Vector) -> I::$Vector {
                self.0.$add(a, b)
            }
            #[inline(always)]
            fn mul_add(self, a: I::$Vector, b: I::$Vector, c: I::$Vector) -> I::$Vector {
                if I::FUSED {
                    self.0.$fused(a, b, c)
                } else {
                    self.add(self.0.$mul(a, b), c)
                }
            }
        }
    };
}

lanes!(
    Singles,
    f32,
    f32s,
    splat_f32s,
    add_f32s,
    mul_f32s,
    mul_add_f32s
);
lanes!(
    Doubles,
    f64,
    f64s,
    splat_f64s,
    add_f64s,
    mul_f64s,
    mul_add_f64s
);

/// Wrapping integers, in vectors as wide as the portable ones.
#[derive(Clone, Copy)]
pub struct Integers;

impl Lanes for Integers {
    type Simd = crate::simd::Portable;
    type Element = i64;
    type Vector = [i64; 2];

    fn simd(self) -> Self::Simd {
        crate::simd::Portable
    }
    #[inline(always)]
    fn splat(self, value: i64) -> [i64; 2] {
        [value; 2]
    }
    #[inline(always)]
    fn add(self, a: [i64; 2], b: [i64; 2]) -> [i64; 2] {
        [a[0].wrapping_add(b[0]), a[1].wrapping_add(b[1])]
    }
    #[inline(always)]
    fn mul_add(self, a: [i64; 2], b: [i64; 2], c: [i64; 2]) -> [i64; 2] {
        self.add([a[0].wrapping_mul(b[0]), a[1].wrapping_mul(b[1])], c)
    }
}

/// The start of a matrix with dense rows, and the elements from one row to the next.
pub type Pitched = (*mut u8, isize);

/// `out = lhs × rhs + addend + shortcut`.
#[derive(Clone, Copy)]
pub struct Microkernel {
    pub lhs: Pitched,
    pub rhs: Pitched,
    /// It may be `out` itself.
    pub addend: Option<Pitched>,
    /// Whether the addend has one element for each row.
    pub splats_addend: bool,
    pub shortcut: Option<Pitched>,
    /// Whether ReLU follows.
    pub rectifies: bool,
    pub out: Pitched,
    pub k: usize,
    pub ahead: Ahead,
}

/// Two runs of memory to prefetch into L2 meanwhile.
#[derive(Clone, Copy)]
pub struct Ahead {
    pub start: *const u8,
    /// The bytes to advance at each step.
    pub advance: usize,
    /// The bytes from one run to the other.
    pub gap: isize,
    /// How many such pairs take turns, each two gaps after the last. Only 512-bit tiles are so wide
    /// that a row of them needs more than one.
    pub pairs: usize,
    /// The steps in a turn. All turns together cover k.
    pub turn: usize,
}

impl Microkernel {
    /// # Safety
    /// The matrices hold `L`'s elements: `rows × k`, `k × vectors` and `rows × vectors`,
    /// where `rows` and `vectors` are at least 1, and at most what a tile can have.
    #[inline]
    pub unsafe fn run<L: Lanes>(&self, lanes: L, rows: usize, vectors: usize) {
        // SAFETY: each arm takes the same number of vectors as the matrices hold.
        unsafe {
            match vectors {
                4 if const { L::Simd::TILE_VECTORS >= 4 } => self.run_rows::<L, 4>(lanes, rows),
                3 if const { L::Simd::TILE_VECTORS >= 3 } => self.run_rows::<L, 3>(lanes, rows),
                2 => self.run_rows::<L, 2>(lanes, rows),
                _ => self.run_rows::<L, 1>(lanes, rows),
            }
        }
    }

    #[inline]
    unsafe fn run_rows<L: Lanes, const VECTORS: usize>(&self, lanes: L, rows: usize) {
        macro_rules! with_rows {
            ($($pattern:pat => $rows:expr),*) => {
                match rows {
                    $($pattern => lanes.simd().enter(
                        #[inline(always)]
                        // SAFETY: `ROWS` and `VECTORS` are the tile's size, which the matrices
                        // hold.
                        move || unsafe { self.compute::<L, { $rows }, VECTORS>(lanes) },
                    ),)*
                }
            };
        }
        with_rows!(1 => 1, 2 => 2, 3 => 3, 4 => 4, 5 => 5, _ => TILE_ROWS);
    }

    #[inline(always)]
    #[allow(
        clippy::needless_range_loop,
        reason = "constant ranges keep the sums in registers"
    )]
    unsafe fn compute<L: Lanes, const ROWS: usize, const VECTORS: usize>(&self, lanes: L) {
        let Self {
            lhs,
            rhs,
            addend,
            out,
            k,
            splats_addend,
            shortcut,
            rectifies,
            ahead:
                Ahead {
                    start: mut ahead,
                    advance,
                    gap,
                    pairs,
                    turn,
                },
        } = *self;
        let row_of = |(start, pitch): Pitched, row: usize| {
            start
                .cast::<L::Element>()
                .wrapping_offset(row as isize * pitch)
        };
        // Hidden, each row's address gets a register, and is not derived anew at every step.
        let lhs_rows: [_; ROWS] = black_box(std::array::from_fn(|row| row_of(lhs, row)));
        let mut sums = [[L::Vector::zeroed(); VECTORS]; ROWS];
        // SAFETY: every access is within the sizes that `run` was promised.
        unsafe {
            macro_rules! step {
                ($at:expr) => {
                    let mut b = [L::Vector::zeroed(); VECTORS];
                    for col in 0..VECTORS {
                        b[col] = row_of(rhs, $at)
                            .cast::<L::Vector>()
                            .add(col)
                            .read_unaligned();
                    }
                    for row in 0..ROWS {
                        let a = lanes.splat(*lhs_rows[row].add($at));
                        for col in 0..VECTORS {
                            sums[row][col] = lanes.mul_add(a, b[col], sums[row][col]);
                        }
                    }
                };
            }
            // Prefetches go first in the loop: among the steps, they make the compiler spill sums.
            if size_of::<L::Vector>() == CACHE_LINE {
                let mut at = 0;
                for pair in 0..pairs {
                    let mut ahead = ahead.wrapping_offset(2 * pair as isize * gap);
                    let end = k.min(at + turn);
                    while at < end {
                        // A line for each vector is more than the hardware's prefetcher keeps up with.
                        for col in 0..VECTORS {
                            prefetch::<true>(
                                row_of(rhs, at + PREFETCH_DISTANCE)
                                    .cast::<L::Vector>()
                                    .wrapping_add(col),
                            );
                        }
                        prefetch::<false>(ahead);
                        prefetch::<false>(ahead.wrapping_offset(gap));
                        ahead = ahead.wrapping_add(advance);
                        step!(at);
                        at += 1;
                    }
                }
            } else {
                for pair in 0..k / 2 {
                    prefetch::<false>(ahead);
                    prefetch::<false>(ahead.wrapping_offset(gap));
                    ahead = ahead.wrapping_add(2 * advance);
                    step!(2 * pair);
                    step!(2 * pair + 1);
                }
                if k % 2 == 1 {
                    step!(k - 1);
                }
            }
            macro_rules! update {
                (|$sum:ident, $row:pat_param, $col:pat_param| $new:expr) => {
                    for row in 0..ROWS {
                        for col in 0..VECTORS {
                            let ($sum, $row, $col) = (sums[row][col], row, col);
                            sums[row][col] = $new;
                        }
                    }
                };
            }
            let term = |terms, row, col| row_of(terms, row).cast::<L::Vector>().add(col);
            if let (Some(addend), true) = (addend, splats_addend) {
                update!(|sum, row, _| lanes.add(sum, lanes.splat(*row_of(addend, row))));
            } else if let Some(addend) = addend {
                update!(|sum, row, col| lanes.add(sum, term(addend, row, col).read_unaligned()));
            }
            if let Some(shortcut) = shortcut {
                update!(|sum, row, col| lanes.add(sum, term(shortcut, row, col).read_unaligned()));
            }
            if rectifies {
                update!(|sum, _, _| lanes.rectify(sum));
            }
            for row in 0..ROWS {
                for col in 0..VECTORS {
                    row_of(out, row)
                        .cast::<L::Vector>()
                        .add(col)
                        .write_unaligned(sums[row][col]);
                }
            }
        }
    }
}
