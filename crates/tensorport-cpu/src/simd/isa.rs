//! The vector operations that kernels are written in, and the floats that they can load.

use bytemuck::Zeroable;
use half::{bf16, f16};

/// The instructions that work on any processor, in vectors of 128 bits.
pub use pulp::Scalar128b as Portable;

/// What the kernels need of an instruction set, beyond [`pulp::Simd`].
pub trait Isa: pulp::Simd {
    /// Whether the processor fuses a multiplication with an addition.
    const FUSED: bool = true;
    /// How many vectors wide the GEMM microkernel's tile can be and still fit the registers.
    const TILE_VECTORS: usize;

    /// Calls `body` in a function of its own, compiled with these instructions.
    #[inline(never)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    /// `a × b + c`, in the fastest way.
    #[inline(always)]
    fn fma(self, a: f32, b: f32, c: f32) -> f32 {
        if Self::FUSED {
            a.mul_add(b, c)
        } else {
            a * b + c
        }
    }

    /// [`fma`](Self::fma) on vectors.
    #[inline(always)]
    fn fma_f32s(self, a: Self::f32s, b: Self::f32s, c: Self::f32s) -> Self::f32s {
        if Self::FUSED {
            self.mul_add_f32s(a, b, c)
        } else {
            self.add_f32s(self.mul_f32s(a, b), c)
        }
    }

    /// Rounds to whole numbers, with ties to even.
    #[inline(always)]
    fn round_f32s(self, values: Self::f32s) -> Self::f32s {
        let mut vector = [values];
        for value in bytemuck::cast_slice_mut::<_, f32>(&mut vector) {
            *value = value.round_ties_even();
        }
        vector[0]
    }

    /// Every second word of two vectors, of which `high` starts with the last word of `low`.
    #[inline(always)]
    fn even_words(self, low: [u32; 8], high: [u32; 8]) -> [u32; 8] {
        [
            low[0], low[2], low[4], low[6], high[1], high[3], high[5], high[7],
        ]
    }

    /// # Safety
    /// `from` points to one element for each lane.
    #[inline(always)]
    unsafe fn load_f16s(self, from: *const f16) -> Self::f32s {
        // SAFETY: `from` has an element for each lane, which is all that `load_each` reads.
        unsafe { load_each(self, from, widen_f16) }
    }

    /// # Safety
    /// `from` points to one element for each lane.
    #[inline(always)]
    unsafe fn load_bf16s(self, from: *const bf16) -> Self::f32s {
        // SAFETY: `from` has an element for each lane, which is all that `load_each` reads.
        unsafe { load_each(self, from, Float::widen) }
    }

    /// # Safety
    /// `to` has room for one element for each lane.
    #[inline(always)]
    unsafe fn store_f16s(self, to: *mut f16, values: Self::f32s) {
        for (lane, &value) in bytemuck::cast_slice(&[values]).iter().enumerate() {
            // SAFETY: `lane` is below the number of lanes, for which `to` has room.
            unsafe { to.add(lane).write(f16::from_f32(value)) };
        }
    }

    /// Transposes 8 × 8 words.
    ///
    /// # Safety
    /// Both point to 8 rows of 8 words, a stride apart, and do not overlap.
    #[inline(always)]
    unsafe fn transpose(self, to: *mut u32, to_stride: isize, from: *const u32, stride: isize) {
        for row in 0..8 {
            for col in 0..8 {
                // SAFETY: both indices are below 8, so the words lie within the two blocks.
                unsafe { *to.offset(row * to_stride + col) = *from.offset(col * stride + row) };
            }
        }
    }

    /// Transposes 16 × 16 words, which are whole cache lines on both sides.
    ///
    /// # Safety
    /// Both point to 16 rows of 16 words, a stride apart, and do not overlap.
    #[inline(always)]
    unsafe fn transpose_16(self, to: *mut u32, to_stride: isize, from: *const u32, stride: isize) {
        for (row, col) in [(0, 0), (0, 8), (8, 0), (8, 8)] {
            // SAFETY: each quarter lies within the two blocks.
            unsafe {
                let to = to.offset(row * to_stride + col);
                self.transpose(to, to_stride, from.offset(col * stride + row), stride);
            }
        }
    }
}

impl Isa for Portable {
    const FUSED: bool = false;
    const TILE_VECTORS: usize = 2;
}

/// NEON is part of every AArch64 target, so the defaults already use it.
#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {
    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    unsafe fn load_f16s(self, from: *const f16) -> Self::f32s {
        use std::arch::aarch64::{float16x4_t, vcvt_f32_f16};
        // SAFETY: the token proves NEON, and the caller promises 4 elements.
        bytemuck::cast(unsafe { vcvt_f32_f16(from.cast::<float16x4_t>().read_unaligned()) })
    }
}

/// # Safety
/// `from` points to one element for each lane.
#[inline(always)]
unsafe fn load_each<I: Isa, T: Copy>(_: I, from: *const T, widen: impl Fn(T) -> f32) -> I::f32s {
    let mut vector = [I::f32s::zeroed()];
    for (lane, value) in bytemuck::cast_slice_mut(&mut vector).iter_mut().enumerate() {
        // SAFETY: `lane` is below the number of lanes, and `from` has an element for each.
        *value = widen(unsafe { *from.add(lane) });
    }
    vector[0]
}

/// A conversion with no branch, so that it vectorises.
#[inline(always)]
fn widen_f16(value: f16) -> f32 {
    const REBIAS: u32 = (127 - 15) << 23;
    let bits = u32::from(value.to_bits());
    let magnitude = bits & 0x7fff;
    let normal = (magnitude << 13)
        + if magnitude >= 0x7c00 {
            2 * REBIAS
        } else {
            REBIAS
        };
    let subnormal = (magnitude as i32 as f32 / 16_777_216.0).to_bits();
    f32::from_bits(if magnitude < 0x400 { subnormal } else { normal } | (bits & 0x8000) << 16)
}

/// A type that is computed as f32.
pub trait Float: Copy {
    fn widen(self) -> f32;

    /// # Safety
    /// `from` points to one element for each lane.
    unsafe fn load<I: Isa>(simd: I, from: *const Self) -> I::f32s;
}

impl Float for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    unsafe fn load<I: Isa>(_: I, from: *const Self) -> I::f32s {
        // SAFETY: a vector is one f32 for each lane, and the read needs no alignment.
        unsafe { from.cast::<I::f32s>().read_unaligned() }
    }
}

impl Float for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        widen_f16(self)
    }

    #[inline(always)]
    unsafe fn load<I: Isa>(simd: I, from: *const Self) -> I::f32s {
        // SAFETY: `from` has an f16 for each lane.
        unsafe { simd.load_f16s(from) }
    }
}

impl Float for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    unsafe fn load<I: Isa>(simd: I, from: *const Self) -> I::f32s {
        // SAFETY: `from` has a bf16 for each lane.
        unsafe { simd.load_bf16s(from) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_widens_exactly() {
        for value in (0..=u16::MAX).map(f16::from_bits) {
            let (found, expected) = (widen_f16(value), value.to_f32());
            assert!(found.to_bits() == expected.to_bits() || found.is_nan() && value.is_nan());
        }
    }
}
