//! AVX2 and AVX-512. [`Level`](super::Level) offers them only where F16C is present too.

use super::Isa;
use bytemuck::cast;
use half::{bf16, f16};
use pulp::x86::{V3, V4};
use std::arch::x86_64::*;

impl Isa for V3 {
    const TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves these features.
        unsafe { avx2(body) }
    }

    #[inline(always)]
    fn round_f32s(self, values: Self::f32s) -> Self::f32s {
        cast(
            self.avx
                ._mm256_round_ps::<_MM_FROUND_TO_NEAREST_INT>(cast(values)),
        )
    }

    #[inline(always)]
    fn even_words(self, low: [u32; 8], high: [u32; 8]) -> [u32; 8] {
        let pairs = self.avx._mm256_shuffle_ps::<0xd8>(cast(low), cast(high));
        cast(self.avx2._mm256_permute4x64_pd::<0xd8>(cast(pairs)))
    }

    #[inline(always)]
    unsafe fn load_f16s(self, from: *const f16) -> Self::f32s {
        // SAFETY: the token proves the features, and the caller promises 8 elements.
        cast(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn load_bf16s(self, from: *const bf16) -> Self::f32s {
        // SAFETY: the token proves the features, and the caller promises 8 elements.
        unsafe {
            cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(
                _mm_loadu_si128(from.cast()),
            )))
        }
    }

    #[inline(always)]
    unsafe fn store_f16s(self, to: *mut f16, values: Self::f32s) {
        // SAFETY: the token proves the features, and the caller promises room for 8 elements.
        unsafe {
            _mm_storeu_si128(
                to.cast(),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values)),
            );
        }
    }

    #[inline(always)]
    unsafe fn transpose(self, to: *mut u32, to_stride: isize, from: *const u32, stride: isize) {
        // SAFETY: the token proves the features, and the caller promises both blocks.
        unsafe {
            for half in [0, 4] {
                // Loading rows `i` and `i + 4` side by side leaves no shuffle across lanes.
                let mut rows = [_mm256_setzero_ps(); 4];
                for (index, row) in rows.iter_mut().enumerate() {
                    let low = from.offset(index as isize * stride + half).cast::<f32>();
                    *row = _mm256_loadu2_m128(low.offset(4 * stride), low);
                }
                let [a, b, c, d] = rows;
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let columns = [
                    _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
                for (index, &column) in columns.iter().enumerate() {
                    _mm256_storeu_ps(
                        to.offset((half + index as isize) * to_stride).cast(),
                        column,
                    );
                }
            }
        }
    }
}

impl Isa for V4 {
    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl")]
        #[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves these features.
        unsafe { avx512(body) }
    }

    #[inline(always)]
    fn round_f32s(self, values: Self::f32s) -> Self::f32s {
        cast(
            self.avx512f
                ._mm512_roundscale_ps::<_MM_FROUND_TO_NEAREST_INT>(cast(values)),
        )
    }

    #[inline(always)]
    fn even_words(self, low: [u32; 8], high: [u32; 8]) -> [u32; 8] {
        Isa::even_words(*self, low, high)
    }

    #[inline(always)]
    unsafe fn load_f16s(self, from: *const f16) -> Self::f32s {
        // SAFETY: the token proves the features, and the caller promises 16 elements.
        cast(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) })
    }

    #[inline(always)]
    unsafe fn load_bf16s(self, from: *const bf16) -> Self::f32s {
        // SAFETY: the token proves the features, and the caller promises 16 elements.
        unsafe {
            cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(
                _mm256_loadu_si256(from.cast()),
            )))
        }
    }

    #[inline(always)]
    unsafe fn store_f16s(self, to: *mut f16, values: Self::f32s) {
        // SAFETY: the token proves the features, and the caller promises room for 16 elements.
        unsafe {
            let halves = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(values));
            _mm256_storeu_si256(to.cast(), halves);
        }
    }

    #[inline(always)]
    unsafe fn transpose(self, to: *mut u32, to_stride: isize, from: *const u32, stride: isize) {
        // SAFETY: AVX-512's token proves AVX2 too, whose transpose touches the same 8 × 8 words.
        unsafe { Isa::transpose(*self, to, to_stride, from, stride) }
    }

    #[inline(always)]
    unsafe fn transpose_16(self, to: *mut u32, to_stride: isize, from: *const u32, stride: isize) {
        // SAFETY: the token proves the features, and the caller promises both blocks.
        unsafe {
            // Each four rows are transposed within 128-bit lanes, and then the lanes themselves.
            let mut fours = [[_mm512_setzero_ps(); 4]; 4];
            for (index, four) in fours.iter_mut().enumerate() {
                let row = |at: usize| from.offset((4 * index + at) as isize * stride).cast();
                let (a, b) = (_mm512_loadu_ps(row(0)), _mm512_loadu_ps(row(1)));
                let (c, d) = (_mm512_loadu_ps(row(2)), _mm512_loadu_ps(row(3)));
                let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                *four = [
                    _mm512_shuffle_ps::<0x44>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0xee>(ab_low, cd_low),
                    _mm512_shuffle_ps::<0x44>(ab_high, cd_high),
                    _mm512_shuffle_ps::<0xee>(ab_high, cd_high),
                ];
            }
            for index in [0, 1, 2, 3] {
                let (a, b, c, d) = (
                    fours[0][index],
                    fours[1][index],
                    fours[2][index],
                    fours[3][index],
                );
                let ab_even = _mm512_shuffle_f32x4::<0x88>(a, b);
                let ab_odd = _mm512_shuffle_f32x4::<0xdd>(a, b);
                let cd_even = _mm512_shuffle_f32x4::<0x88>(c, d);
                let cd_odd = _mm512_shuffle_f32x4::<0xdd>(c, d);
                let row = |lane: usize| to.offset((4 * lane + index) as isize * to_stride).cast();
                _mm512_storeu_ps(row(0), _mm512_shuffle_f32x4::<0x88>(ab_even, cd_even));
                _mm512_storeu_ps(row(1), _mm512_shuffle_f32x4::<0x88>(ab_odd, cd_odd));
                _mm512_storeu_ps(row(2), _mm512_shuffle_f32x4::<0xdd>(ab_even, cd_even));
                _mm512_storeu_ps(row(3), _mm512_shuffle_f32x4::<0xdd>(ab_odd, cd_odd));
            }
        }
    }
}
