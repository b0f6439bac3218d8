//! The dot-product microkernel: some rows of activations times one group of a panel.
//!
//! A lane holds one column of the result. Each step broadcasts four activations of a row, and
//! multiplies them with four codes of every column. The group's integer sums are exact, and are
//! scaled and added in the order of k, so GEMV and GEMM give the same bits.

#![allow(
    clippy::needless_range_loop,
    reason = "constant ranges keep the sums in registers"
)]

use super::activations::Run;
use crate::simd::Isa;
use crate::simd::dot::{Dot, Floats, Words};
use bytemuck::Zeroable;
use pulp::Simd;

/// How many vectors wide a panel is.
pub const VECTORS: usize = 2;

/// One group of weights in each column of a panel. A weight is `scale × (code - zero) + min`.
pub trait Group<D: Dot>: Copy {
    /// A quarter of the group's length.
    const STEPS: usize;
    /// As in [`Arithmetic`](super::arithmetic::Arithmetic).
    const CHAIN: usize;

    fn has_min(self) -> bool;
    /// Codes `4 × step..4 × step + 4` of each column.
    fn codes(self, step: usize, vector: usize) -> Words<D>;
    fn scales(self, vector: usize) -> Floats<D>;
    fn mins(self, vector: usize) -> Floats<D>;
}

/// Repeats `$body` with `$index` from 0 to below `$count`, a constant of at most 16.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; $index < $count => $body)
    };
    ($($at:literal)*; $index:ident < $count:expr => $body:expr) => {
        $(if const { $at < $count } {
            let $index: usize = $at;
            $body
        })*
    };
}
pub(super) use unrolled;

/// Adds the products of `weights` with group `part` of each row's run to `sums`.
#[inline(always)]
pub fn accumulate<D: Dot, G: Group<D>, const ROWS: usize>(
    dot: D,
    (x, part): (&[Run; ROWS], usize),
    weights: G,
    sums: &mut [[Floats<D>; VECTORS]; ROWS],
) {
    let simd = dot.simd();
    let mut partials = [[Words::<D>::zeroed(); VECTORS]; ROWS];
    let mut totals = partials;
    unrolled!(step < G::STEPS => {
        let codes = [weights.codes(step, 0), weights.codes(step, 1)];
        for row in 0..ROWS {
            let correction = simd.splat_u32s(x[row].corrections[part] as u32);
            let x = simd.splat_u32s(x[row].codes[part * G::STEPS + step]);
            for vector in 0..VECTORS {
                let (partial, total) = (&mut partials[row][vector], &mut totals[row][vector]);
                if !D::SUMS_PAIRS {
                    *total = dot.dot(if step == 0 { correction } else { *total }, codes[vector], x);
                } else if G::CHAIN == 1 {
                    *total = dot.widen(*total, dot.signed_dot(codes[vector], x));
                } else {
                    *partial = dot.dot(*partial, codes[vector], x);
                    if (step + 1).is_multiple_of(G::CHAIN) {
                        let so_far = if step < G::CHAIN { correction } else { *total };
                        (*total, *partial) = (dot.widen(so_far, *partial), Zeroable::zeroed());
                    }
                }
            }
        }
    });
    let scales = [weights.scales(0), weights.scales(1)];
    for row in 0..ROWS {
        for vector in 0..VECTORS {
            let scale = simd.mul_f32s(scales[vector], simd.splat_f32s(x[row].scale));
            let sum = &mut sums[row][vector];
            *sum = simd.fma_f32s(dot.to_floats(totals[row][vector]), scale, *sum);
            if weights.has_min() {
                let x = simd.splat_f32s(x[row].sums[part]);
                *sum = simd.fma_f32s(weights.mins(vector), x, *sum);
            }
        }
    }
}
