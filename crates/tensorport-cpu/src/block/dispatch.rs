//! Turning a dtype or an op, known at run time, into a loop that is compiled for it.

/// Evaluates `$body` with `$T` as the type of `$dtype`, which is no half. The common types are
/// compiled for every level, and the others once, to keep the build short.
macro_rules! with_number {
    ($level:expr, $dtype:expr, $T:ident => $body:expr) => {
        $crate::block::with_number!(@arms $level, $dtype, $T, $body,
            [Bool bool, U32 u32, I32 i32, I64 i64, F32 f32, F64 f64],
            [U8 u8, U16 u16, U64 u64, I8 i8, I16 i16])
    };
    (@arms $level:expr, $dtype:expr, $T:ident, $body:expr,
        [$($common:ident $Common:ty),*], [$($rare:ident $Rare:ty),*]) => {
        match $dtype {
            $(tensorport_core::DType::$common => {
                type $T = $Common;
                $crate::simd::with_level!($level, _simd => $body)
            })*
            $(tensorport_core::DType::$rare => {
                type $T = $Rare;
                $crate::simd::Isa::enter($crate::simd::Portable, move || $body)
            })*
            other => debug_assert!(false, "{other} has no arithmetic of its own"),
        }
    };
}

/// Evaluates `$body` with `$T` as the unsigned integer of `$width` bytes.
macro_rules! with_word {
    ($width:expr, $T:ident => $body:expr) => {
        $crate::block::with_word!(@arms $width, $T, $body, 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    (@arms $width:expr, $T:ident, $body:expr, $($bytes:pat => $Word:ty),*) => {
        match $width {
            $($bytes => {
                type $T = $Word;
                $body
            })*
        }
    };
}

/// Evaluates `$body` with the constant `$OP` equal to `$op`, so that each op has its own loop.
macro_rules! with_constant {
    ($op:expr, $Enum:ident::{$($variant:ident),*}, $OP:ident => $body:expr) => {
        match $op {
            $($Enum::$variant => {
                const $OP: $Enum = $Enum::$variant;
                $body
            })*
        }
    };
}

pub(crate) use {with_constant, with_number, with_word};

/// `out[i] = apply(input[i])`.
///
/// # Safety
/// Both hold `len` elements, and `input` is written.
#[inline(always)]
pub(super) unsafe fn map<A: Copy, T>(
    out: *mut T,
    input: *const A,
    len: usize,
    apply: impl Fn(A) -> T,
) {
    for at in 0..len {
        // SAFETY: `at` is below `len`, which both blocks hold.
        unsafe { out.add(at).write(apply(*input.add(at))) };
    }
}

/// `out[i] = apply(left[i], right[i])`.
///
/// # Safety
/// All hold `len` elements, and `left` and `right` are written.
#[inline(always)]
pub(super) unsafe fn zip<A: Copy, B: Copy, T>(
    out: *mut T,
    (left, right): (*const A, *const B),
    len: usize,
    apply: impl Fn(A, B) -> T,
) {
    for at in 0..len {
        // SAFETY: `at` is below `len`, which all three blocks hold.
        unsafe { out.add(at).write(apply(*left.add(at), *right.add(at))) };
    }
}

/// `out[i] = value(i)`, two at a time: two chains of dependent steps keep the processor busier.
///
/// # Safety
/// `out` has room for `len` elements.
#[inline(always)]
pub unsafe fn two_chains(out: *mut f32, len: usize, value: impl Fn(usize) -> f32) {
    let half = len / 64 * 32;
    // SAFETY: every index is below `len`, since `2 × half` is at most that.
    unsafe {
        for at in 0..half {
            let (first, second) = (value(at), value(half + at));
            out.add(at).write(first);
            out.add(half + at).write(second);
        }
        for at in 2 * half..len {
            out.add(at).write(value(at));
        }
    }
}
