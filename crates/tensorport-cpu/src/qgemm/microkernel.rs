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
use super::panels::WORD;
use crate::simd::Isa;
use crate::simd::dot::{Dot, Floats, Words};
use bytemuck::Zeroable;
use pulp::Simd;
use tensorport_core::quant::{BlockLayout, Meaning};

/// How many vectors wide a panel is.
pub const VECTORS: usize = 2;

/// What the microkernel needs to know of a format, at some level.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    /// How many weights share a scale: a run, or half of one.
    pub group: usize,
    /// What decoding adds to each code, to suit the instruction.
    pub zero: i32,
    /// How many steps a sum can take before it must be widened. With 1, codes are i8s and
    /// `zero` is 0.
    pub chain: usize,
    pub has_min: bool,
}

impl Arithmetic {
    pub const fn of<D: Dot>(layout: BlockLayout) -> Self {
        let [low, high] = layout.codes.packing.locate(0);
        let all_ones = (1 << (low.width + high.width)) - 1;
        let (least, most) = match layout.codes.meaning {
            Meaning::ZeroPoint(zero) => (-(zero as i32), all_ones - zero as i32),
            Meaning::Table(table) => bounds(table),
            _ => (-128, 127),
        };
        // Each step adds two products to an i16.
        let room = (i16::MAX as i32 / (2 * 127 * (most - least))) as usize;
        let (steps, is_wide) = (layout.group / WORD, room < 2);
        let zero = if is_wide && !D::UNSIGNED { 0 } else { -least };
        let chain = match room {
            _ if !D::SUMS_PAIRS || room >= steps => steps,
            _ if is_wide => 1,
            _ => 1 << room.ilog2(),
        };
        Self {
            group: layout.group,
            zero,
            chain,
            has_min: layout.min.is_some(),
        }
    }
}

const fn bounds(table: &[i8; 16]) -> (i32, i32) {
    let (mut least, mut most, mut at) = (0, 0, 0);
    while at < table.len() {
        let entry = table[at] as i32;
        least = if entry < least { entry } else { least };
        most = if entry > most { entry } else { most };
        at += 1;
    }
    (least, most)
}

/// One group of weights in each column of a panel. A weight is `scale × (code - zero) + min`.
pub trait Group<D: Dot>: Copy {
    /// A quarter of the group's length.
    const STEPS: usize;
    /// As in [`Arithmetic`].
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
