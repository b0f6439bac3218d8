//! NEON's widening multiplications, and the `sdot` of its dot-product extension. Both multiply i8s.

use super::{Dot, Floats, Words};
use bytemuck::cast;
use pulp::aarch64::Neon;
use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

impl Dot for Neon {
    type Isa = Self;
    const SUMS_PAIRS: bool = true;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn dot(self, sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        let (codes, x) = (cast(codes), cast(x));
        // SAFETY: the token proves NEON.
        cast(unsafe {
            let low = vmull_s8(vget_low_s8(codes), vget_low_s8(x));
            vaddq_s16(cast(sums), vpaddq_s16(low, vmull_high_s8(codes, x)))
        })
    }

    /// Two products of -128 would overflow an i16, so each is widened by itself.
    #[inline(always)]
    fn exact_dot(self, totals: Words<Self>, a: Words<Self>, b: Words<Self>) -> Words<Self> {
        let (a, b) = (cast(a), cast(b));
        // SAFETY: the token proves NEON.
        cast(unsafe {
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
            let high = vpaddlq_s16(vmull_high_s8(a, b));
            vaddq_s32(cast(totals), vpaddq_s32(low, high))
        })
    }

    #[inline(always)]
    fn widen(self, totals: Words<Self>, sums: Words<Self>) -> Words<Self> {
        // SAFETY: the token proves NEON.
        cast(unsafe { vpadalq_s16(cast(totals), cast(sums)) })
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], indices: Words<Self>) -> Words<Self> {
        // SAFETY: the token proves NEON.
        cast(unsafe { vqtbl1q_u8(cast(table), cast(indices)) })
    }

    #[inline(always)]
    fn to_floats(self, integers: Words<Self>) -> Floats<Self> {
        // SAFETY: the token proves NEON.
        cast(unsafe { vcvtq_f32_s32(cast(integers)) })
    }
}

/// Proves that the processor has `sdot`.
#[derive(Clone, Copy)]
pub struct DotProd(Neon);

impl DotProd {
    pub fn detect(simd: Neon) -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(simd))
    }
}

/// `vdotq_s32`, which stable Rust lacks.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the function's feature has this instruction, which touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Dot for DotProd {
    type Isa = Neon;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn compiled<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn dotprod<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves the feature.
        unsafe { dotprod(body) }
    }

    #[inline(always)]
    fn dot(self, sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        // SAFETY: the token proves the feature.
        cast(unsafe { sdot(cast(sums), cast(codes), cast(x)) })
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], indices: Words<Self>) -> Words<Self> {
        self.0.lookup(table, indices)
    }

    #[inline(always)]
    fn to_floats(self, integers: Words<Self>) -> Floats<Self> {
        self.0.to_floats(integers)
    }
}
