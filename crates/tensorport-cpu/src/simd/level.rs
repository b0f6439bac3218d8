//! Choosing an instruction set at run time.

use super::Isa;

/// An instruction set. Its token proves that the processor has it.
#[derive(Clone, Copy)]
pub enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Portable,
}

impl Level {
    /// The levels that this processor runs, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new()
                .filter(|_| is_x86_feature_detected!("f16c"))
                .map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new()
                .filter(|_| is_x86_feature_detected!("f16c"))
                .map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Self::Neon),
            Some(Self::Portable),
        ];
        levels.into_iter().flatten()
    }

    pub fn name(self) -> &'static str {
        for_level!(self, simd => simd.name())
    }
}

/// Evaluates `$body` with `$simd` bound to the level's token.
macro_rules! for_level {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon($simd) => $body,
            $crate::simd::Level::Portable => {
                let $simd = $crate::simd::Portable;
                $body
            }
        }
    };
}

/// Like [`for_level!`], and compiles `$body` with the level's instructions.
macro_rules! with_level {
    ($level:expr, $simd:ident => $body:expr) => {
        $crate::simd::for_level!($level, $simd => {
            $crate::simd::Isa::enter($simd, #[inline(always)] move || $body)
        })
    };
}

pub(crate) use {for_level, with_level};
