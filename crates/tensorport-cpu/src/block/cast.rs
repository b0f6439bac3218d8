//! Converting a block from one dtype to another.

use super::map;
use crate::simd::{Float, Isa, Level, with_level};
use crate::{axes::chunks, memory::Ptr};
use half::{bf16, f16};
use std::mem::MaybeUninit;
use tensorport_core::{DType, Element, with_element};

/// Converts `len` elements as [`Element::cast`] does, or copies them if the dtypes are the same.
///
/// # Safety
/// Both hold `len` elements and do not overlap, and `from` is written.
pub unsafe fn cast(level: Level, to: Ptr, from: Ptr, len: usize) {
    use DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8, U32};
    macro_rules! vectorised {
        ($From:ty, $To:ty) => {
            with_level!(level, _simd => cast_as::<$From, $To>(to, from, len))
        };
    }
    // SAFETY: each arm names the types of its two dtypes, and touches `len` elements of each.
    unsafe {
        match (from.dtype, to.dtype) {
            (old, new) if old == new => {
                to.cast::<u8>()
                    .copy_from_nonoverlapping(from.cast(), old.bytes_for(len));
            }
            (F16, F32) => with_level!(level, simd => widen::<_, f16>(simd, to, from, len)),
            (BF16, F32) => with_level!(level, simd => widen::<_, bf16>(simd, to, from, len)),
            (F32, F16) => with_level!(level, simd => narrow_to_f16(simd, to, from, len)),
            (F32, BF16) => with_level!(level, _simd => map(to.cast(), from.cast(), len, to_bf16)),
            (F16 | BF16, _) | (_, F16 | BF16) => through::<f32>(level, to, from, len),
            (Bool, F32) => vectorised!(bool, f32),
            (U8, F32) => vectorised!(u8, f32),
            (I8, F32) => vectorised!(i8, f32),
            (F32, U8) => {
                with_level!(level, _simd => map(to.cast(), from.cast(), len, to_byte::<0>))
            }
            (F32, I8) => {
                with_level!(level, _simd => map(to.cast(), from.cast(), len, to_byte::<-128>))
            }
            (I32, F32) => vectorised!(i32, f32),
            (U32, F32) => vectorised!(u32, f32),
            (I64, U32) => vectorised!(i64, u32),
            (F32, F64) => vectorised!(f32, f64),
            (F64, F32) => vectorised!(f64, f32),
            _ => with_element!(from.dtype, From => cast_from::<From>(to, from, len), _ => ()),
        }
    }
}

/// # Safety
/// As for [`cast`].
#[inline(never)]
unsafe fn cast_from<From: Element>(to: Ptr, from: Ptr, len: usize) {
    if const { !From::DTYPE.is_half() } {
        // SAFETY: `From` and `To` are the types of the two dtypes, and `len` is unchanged.
        unsafe { with_element!(to.dtype, To => cast_as::<From, To>(to, from, len), _ => ()) }
    }
}

/// # Safety
/// As for [`cast`], with dtypes of these types, which are no halves.
#[inline(always)]
unsafe fn cast_as<From: Element, To: Element>(to: Ptr, from: Ptr, len: usize) {
    if const { !To::DTYPE.is_half() } {
        // SAFETY: the pointers are cast to the types of their dtypes, and hold `len` of them.
        unsafe { map(to.cast::<To>(), from.cast::<From>(), len, From::cast) }
    }
}

/// # Safety
/// As for [`cast`].
unsafe fn through<Middle: Element>(level: Level, to: Ptr, from: Ptr, len: usize) {
    const CHUNK: usize = 512;
    let mut room = MaybeUninit::<[Middle; CHUNK]>::uninit();
    let middle = Ptr::new(room.as_mut_ptr(), Middle::DTYPE);
    for chunk in chunks(len, CHUNK) {
        // SAFETY: the chunk lies within both blocks, and fits `room`.
        unsafe {
            cast(level, middle, from.skip(chunk.start), chunk.len());
            cast(level, to.skip(chunk.start), middle, chunk.len());
        }
    }
}

/// # Safety
/// As for [`cast`], from `T` to f32.
#[inline(always)]
unsafe fn widen<I: Isa, T: Float>(simd: I, to: Ptr, from: Ptr, len: usize) {
    let (to, from, whole) = (to.cast::<f32>(), from.cast::<T>(), len - len % I::F32_LANES);
    // SAFETY: the vectors and the rest cover `len` elements exactly.
    unsafe {
        for at in (0..whole).step_by(I::F32_LANES) {
            to.add(at)
                .cast::<I::f32s>()
                .write_unaligned(T::load(simd, from.add(at)));
        }
        map(to.add(whole), from.add(whole), len - whole, T::widen);
    }
}

/// # Safety
/// As for [`cast`], from f32 to f16.
#[inline(always)]
unsafe fn narrow_to_f16<I: Isa>(simd: I, to: Ptr, from: Ptr, len: usize) {
    let (to, from, whole) = (
        to.cast::<f16>(),
        from.cast::<f32>(),
        len - len % I::F32_LANES,
    );
    // SAFETY: the vectors and the rest cover `len` elements exactly.
    unsafe {
        for at in (0..whole).step_by(I::F32_LANES) {
            simd.store_f16s(to.add(at), f32::load(simd, from.add(at)));
        }
        map(to.add(whole), from.add(whole), len - whole, f16::from_f32);
    }
}

/// Rounds to the nearest, and a half to even, with no branch.
#[inline(always)]
fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() {
        bits | 0x40_0000
    } else {
        rounded
    } >> 16) as u16
}

/// The byte of the nearest integer toward zero among the 256 from `LEAST`. Unlike `as`, it vectorises.
#[inline(always)]
fn to_byte<const LEAST: i32>(value: f32) -> u8 {
    let number = if value.is_nan() { 0.0 } else { value };
    // SAFETY: it is no NaN, and is clamped to a range that i32 holds.
    unsafe {
        number
            .clamp(LEAST as f32, (LEAST + 255) as f32)
            .to_int_unchecked::<i32>() as u8
    }
}
