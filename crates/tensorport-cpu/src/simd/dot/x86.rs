//! `vpmaddubsw` on AVX2 and AVX-512, and VNNI's `vpdpbusd`. Both multiply u8s by i8s.
//! The first saturates, so exact sums without VNNI take i16s and `vpmaddwd`.

use super::{Dot, Floats, Words};
use bytemuck::cast;
use pulp::x86::{V3, V4};
use std::arch::{asm, x86_64::*};
use tensorport_core::DType;

/// Defines an identity that the compiler cannot see through. Without it, the compiler reorders a
/// register tile's integer additions, and spills most of their terms.
macro_rules! opaque {
    ($name:ident, $Isa:ty, $Vector:ty, $feature:literal, $register:ident) => {
        #[inline(always)]
        fn $name(_: $Isa, vector: $Vector) -> Words<$Isa> {
            #[inline]
            #[target_feature(enable = $feature)]
            fn opaque(mut vector: $Vector) -> $Vector {
                // SAFETY: there is no instruction.
                unsafe {
                    asm!(
                        "/* {} */",
                        inout($register) vector,
                        options(nomem, nostack, preserves_flags),
                    );
                }
                vector
            }
            // SAFETY: the token proves the feature.
            cast(unsafe { opaque(vector) })
        }
    };
}

opaque!(opaque_256, V3, __m256i, "avx", ymm_reg);
opaque!(opaque_512, V4, __m512i, "avx512f", zmm_reg);

impl Dot for V3 {
    type Isa = Self;
    const SUMS_PAIRS: bool = true;
    const EXACT: [DType; 2] = [DType::I16; 2];

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn dot(self, sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        let products = self.avx2._mm256_maddubs_epi16(cast(codes), cast(x));
        opaque_256(self, self.avx2._mm256_add_epi16(cast(sums), products))
    }

    #[inline(always)]
    fn signed_dot(self, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        let x = self.avx2._mm256_sign_epi8(cast(x), cast(codes));
        let magnitudes = self.avx2._mm256_abs_epi8(cast(codes));
        cast(self.avx2._mm256_maddubs_epi16(magnitudes, x))
    }

    #[inline(always)]
    fn widen(self, totals: Words<Self>, sums: Words<Self>) -> Words<Self> {
        self.exact_dot(totals, sums, cast([1i16; 16]))
    }

    #[inline(always)]
    fn exact_dot(self, totals: Words<Self>, a: Words<Self>, b: Words<Self>) -> Words<Self> {
        let sums = self.avx2._mm256_madd_epi16(cast(a), cast(b));
        opaque_256(self, self.avx2._mm256_add_epi32(cast(totals), sums))
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], indices: Words<Self>) -> Words<Self> {
        cast(
            self.avx2
                ._mm256_shuffle_epi8(cast([table; 2]), cast(indices)),
        )
    }

    #[inline(always)]
    fn to_floats(self, integers: Words<Self>) -> Floats<Self> {
        cast(self.avx._mm256_cvtepi32_ps(cast(integers)))
    }
}

impl Dot for V4 {
    type Isa = Self;
    const SUMS_PAIRS: bool = true;
    const EXACT: [DType; 2] = [DType::I16; 2];

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn dot(self, sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        let products = self.avx512bw._mm512_maddubs_epi16(cast(codes), cast(x));
        opaque_512(self, self.avx512bw._mm512_add_epi16(cast(sums), products))
    }

    #[inline(always)]
    fn signed_dot(self, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        let (bw, codes, x) = (self.avx512bw, cast(codes), cast(x));
        let x = bw._mm512_mask_sub_epi8(x, bw._mm512_movepi8_mask(codes), cast([0u8; 64]), x);
        cast(bw._mm512_maddubs_epi16(bw._mm512_abs_epi8(codes), x))
    }

    #[inline(always)]
    fn widen(self, totals: Words<Self>, sums: Words<Self>) -> Words<Self> {
        self.exact_dot(totals, sums, cast([1i16; 32]))
    }

    #[inline(always)]
    fn exact_dot(self, totals: Words<Self>, a: Words<Self>, b: Words<Self>) -> Words<Self> {
        let sums = self.avx512bw._mm512_madd_epi16(cast(a), cast(b));
        opaque_512(self, self.avx512f._mm512_add_epi32(cast(totals), sums))
    }

    #[inline(always)]
    fn lookup(self, table: [u8; 16], indices: Words<Self>) -> Words<Self> {
        let tables = cast([table; 4]);
        cast(self.avx512bw._mm512_shuffle_epi8(tables, cast(indices)))
    }

    #[inline(always)]
    fn to_floats(self, integers: Words<Self>) -> Floats<Self> {
        cast(self.avx512f._mm512_cvtepi32_ps(cast(integers)))
    }
}

/// Proves that the processor has VNNI for the vectors of `I`.
#[derive(Clone, Copy)]
pub struct Vnni<I>(I);

macro_rules! vnni {
    ($Isa:ty, $feature:tt, $others:literal, $dpbusd:ident) => {
        impl Vnni<$Isa> {
            pub fn detect(simd: $Isa) -> Option<Self> {
                is_x86_feature_detected!($feature).then_some(Self(simd))
            }
        }

        impl Dot for Vnni<$Isa> {
            type Isa = $Isa;
            const UNSIGNED: bool = true;
            const EXACT: [DType; 2] = [DType::U8, DType::I8];

            #[inline(always)]
            fn simd(self) -> $Isa {
                self.0
            }

            #[inline(always)]
            fn compiled<R>(self, body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = $feature, enable = $others)]
                fn vnni<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: the token proves these features.
                unsafe { vnni(body) }
            }

            #[inline(always)]
            fn dot(self, sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
                // SAFETY: the token proves VNNI.
                cast(unsafe { $dpbusd(cast(sums), cast(codes), cast(x)) })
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
    };
}

vnni!(V3, "avxvnni", "avx2,fma,f16c", _mm256_dpbusd_avx_epi32);
vnni!(
    V4,
    "avx512vnni",
    "avx512bw,avx512dq,avx512vl",
    _mm512_dpbusd_epi32
);
