//! Rounding the activations to 8 bits.

use crate::simd::Isa;

/// How many neighbouring activations share a scale.
pub const RUN: usize = 32;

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

impl Run {
    #[inline(always)]
    pub fn new<I: Isa>(simd: I, x: &[f32; RUN], group: usize, zero: i32) -> Self {
        /// Adding 1.5 × 2²³ rounds a float to an integer, and leaves that in its lowest bits.
        const ROUNDER: f32 = 12_582_912.0;
        // As integers, magnitudes keep their order, and NaN is the largest.
        let largest = x.iter().fold(0, |most, x| most.max(x.abs().to_bits()));
        let scale = f32::from_bits(largest) / 127.0;
        // A subnormal scale has no finite reciprocal, so such activations round to zero.
        let factor = if scale.is_normal() {
            scale.recip()
        } else {
            0.0
        };
        let (mut codes, mut halves) = ([0i8; RUN], [0i32; 2]);
        let mut integers = [0i32; RUN];
        for at in 0..RUN {
            let rounded = simd.fma(x[at], factor, ROUNDER).to_bits();
            integers[at] = rounded.wrapping_sub(ROUNDER.to_bits()) as i32;
            codes[at] = integers[at] as i8;
        }
        for (sum, half) in halves.iter_mut().zip(integers.as_chunks::<{ RUN / 2 }>().0) {
            *sum = half.iter().fold(0, |sum, &code| sum.wrapping_add(code));
        }
        let sums = match group {
            RUN => [halves[0] + halves[1], 0],
            _ => halves,
        };
        Self {
            codes: bytemuck::cast(codes),
            scale,
            corrections: [-zero * sums[0], -zero * sums[1]],
            sums: [scale * sums[0] as f32, scale * sums[1] as f32],
        }
    }
}
