//! Choosing an instruction set at run time.

#[cfg(target_arch = "aarch64")]
use {super::dot::DotProd, pulp::aarch64::Neon};
#[cfg(target_arch = "x86_64")]
use {
    super::dot::Vnni,
    pulp::x86::{V3, V4},
};

/// An instruction set, and its extension for dot products of bytes if that is used. Their tokens
/// prove that the processor has them.
#[derive(Clone, Copy)]
pub enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(V4, Option<Vnni<V4>>),
    #[cfg(target_arch = "x86_64")]
    Avx2(V3, Option<Vnni<V3>>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon, Option<DotProd>),
    Portable,
}

impl Level {
    /// The levels that this processor runs, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let levels = {
            let has_f16c = is_x86_feature_detected!("f16c");
            let v4 = V4::try_new().filter(|_| has_f16c);
            let v3 = V3::try_new().filter(|_| has_f16c);
            [
                v4.and_then(|it| Some(Self::Avx512(it, Some(Vnni::<V4>::detect(it)?)))),
                v4.map(|it| Self::Avx512(it, None)),
                v3.and_then(|it| Some(Self::Avx2(it, Some(Vnni::<V3>::detect(it)?)))),
                v3.map(|it| Self::Avx2(it, None)),
            ]
        };
        #[cfg(target_arch = "aarch64")]
        let levels = [
            Neon::try_new().and_then(|it| Some(Self::Neon(it, Some(DotProd::detect(it)?)))),
            Neon::try_new().map(|it| Self::Neon(it, None)),
        ];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let levels: [Option<Self>; 0] = [];
        levels.into_iter().flatten().chain([Self::Portable])
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_, vnni) => vnni.map_or("avx512", |_| "avx512-vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, vnni) => vnni.map_or("avx2", |_| "avx-vnni"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_, dotprod) => dotprod.map_or("neon", |_| "neon-dotprod"),
            Self::Portable => "portable",
        }
    }
}

/// Evaluates `$body` with `$simd` bound to the level's token.
macro_rules! for_level {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512($simd, _) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2($simd, _) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon($simd, _) => $body,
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

/// Evaluates `$body` with `$dot` bound to the level's [`Dot`](super::dot::Dot).
macro_rules! for_dot {
    ($level:expr, $dot:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512(_, Some($dot)) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2(_, Some($dot)) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon(_, Some($dot)) => $body,
            level => $crate::simd::for_level!(level, $dot => $body),
        }
    };
}

pub(crate) use {for_dot, for_level, with_level};
