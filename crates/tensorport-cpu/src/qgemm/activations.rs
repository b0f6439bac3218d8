//! Rounding the activations to 8 bits.

use super::arithmetic::Arithmetic;
use crate::simd::Isa;
use bytemuck::{cast, cast_slice, pod_read_unaligned};

/// How many neighbouring activations share a scale.
pub const RUN: usize = 32;
/// Adding 1.5 × 2²³ rounds a float to an integer, and leaves that in its lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// Some activations as `scale × codes`, with the sums that their groups of weights need.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Run {
    /// Four i8s in each word.
    pub codes: [u32; RUN / 4],
    /// It is not finite if any activation is not, which carries that into every result.
    pub scale: f32,
    /// For each group, the sum of its codes times minus the weights' zero point.
    pub corrections: [i32; 2],
    /// For each group, the sum of its rounded activations, which the weights' minimum multiplies.
    pub sums: [f32; 2],
}

/// Rounds a row, and gives each run to `store` with its number.
#[inline(always)]
pub fn round<I: Isa>(simd: I, x: &[f32], arithmetic: Arithmetic, store: impl Fn(usize, Run)) {
    // Each stage is one long chain of dependent steps, which only a batch of runs can overlap.
    const BATCH: usize = 16;
    for (batch, runs) in x.as_chunks::<RUN>().0.chunks(BATCH).enumerate() {
        let (mut scales, mut factors) = ([0.0; BATCH], [0.0; BATCH]);
        for (scale, run) in scales.iter_mut().zip(runs) {
            *scale = largest_magnitude(simd, run);
        }
        for (scale, factor) in scales.iter_mut().zip(&mut factors) {
            *scale /= 127.0;
            // A subnormal scale may have no finite reciprocal, so such activations shrink.
            *factor = scale.max(f32::MIN_POSITIVE).recip();
        }
        for (at, run) in runs.iter().enumerate() {
            store(
                batch * BATCH + at,
                Run::new(simd, run, [scales[at], factors[at]], arithmetic),
            );
        }
    }
}

/// A NaN counts as infinite.
#[inline(always)]
fn largest_magnitude<I: Isa>(simd: I, x: &[f32; RUN]) -> f32 {
    // As integers, magnitudes keep their order, and NaN is the largest.
    let mut most = simd.splat_u32s(0);
    for lanes in x.chunks_exact(I::F32_LANES) {
        let magnitudes = simd.abs_f32s(pod_read_unaligned(cast_slice(lanes)));
        most = simd.max_u32s(most, cast(magnitudes));
    }
    let most = simd.min_u32s(most, simd.splat_u32s(f32::INFINITY.to_bits()));
    simd.reduce_max_f32s(cast(most))
}

impl Run {
    #[inline(always)]
    fn new<I: Isa>(
        simd: I,
        x: &[f32; RUN],
        [scale, factor]: [f32; 2],
        arithmetic: Arithmetic,
    ) -> Self {
        let (factor, rounder) = (simd.splat_f32s(factor), simd.splat_f32s(ROUNDER));
        let (mut rounded, mut halves) = ([0u32; RUN], [simd.splat_f32s(0.0); 2]);
        for first in (0..RUN).step_by(I::F32_LANES) {
            let lanes = first..first + I::F32_LANES;
            let x = pod_read_unaligned(cast_slice(&x[lanes.clone()]));
            let (sums, half) = (
                simd.fma_f32s(x, factor, rounder),
                &mut halves[2 * first / RUN],
            );
            rounded[lanes].copy_from_slice(cast_slice(&[sums]));
            *half = simd.add_f32s(*half, simd.sub_f32s(sums, rounder));
        }
        let mut codes = [0u8; RUN];
        for at in 0..RUN {
            codes[at] = rounded[at] as u8;
        }
        let sums = match arithmetic.group {
            RUN => [
                simd.reduce_sum_f32s(simd.add_f32s(halves[0], halves[1])),
                0.0,
            ],
            _ => [
                simd.reduce_sum_f32s(halves[0]),
                simd.reduce_sum_f32s(halves[1]),
            ],
        };
        let correction = |sum: f32| {
            let sum = (sum + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
            sum.wrapping_mul(-arithmetic.zero)
        };
        Self {
            codes: cast(codes),
            scale,
            corrections: [correction(sums[0]), correction(sums[1])],
            sums: [scale * sums[0], scale * sums[1]],
        }
    }
}
