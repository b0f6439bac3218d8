//! Between [`Bits`] and the language's own number types.

use super::{Bits, half, pair, word, wrap};
use cubecl::prelude::*;
use tensorport_core::DType;

#[cube]
pub(crate) fn to_size(value: Bits) -> usize {
    if usize::size().comptime() == 8usize {
        usize::cast_from(pair::join(value))
    } else {
        usize::cast_from(value.low)
    }
}

/// A size as a `u64`.
#[cube]
pub(crate) fn from_size(size: usize) -> Bits {
    if usize::size().comptime() == 8usize {
        pair::halves(u64::cast_from(size))
    } else {
        word(u32::cast_from(size))
    }
}

/// A value as one of the language's own types, by that language's cast.
#[cube]
pub(crate) fn to_number<E: CubePrimitive>(value: Bits, #[comptime] dtype: DType) -> E {
    match dtype {
        DType::F16 | DType::BF16 => E::cast_from(half::widen(value.low, dtype)),
        DType::F32 => E::cast_from(f32::reinterpret(value.low)),
        DType::F64 => E::cast_from(f64::reinterpret(pair::join(value))),
        DType::I64 => E::cast_from(i64::reinterpret(pair::join(value))),
        DType::U64 => E::cast_from(pair::join(value)),
        DType::I8 | DType::I16 | DType::I32 => E::cast_from(i32::reinterpret(value.low)),
        _ => E::cast_from(value.low),
    }
}

/// The reverse of [`to_number`]. It rounds to a half, and wraps to a narrow integer.
#[cube]
pub(crate) fn from_number<E: CubePrimitive>(number: E, #[comptime] dtype: DType) -> Bits {
    match dtype {
        DType::F16 | DType::BF16 => word(half::narrow(f32::cast_from(number), dtype)),
        DType::F32 => word(u32::reinterpret(f32::cast_from(number))),
        DType::F64 => pair::halves(u64::reinterpret(f64::cast_from(number))),
        DType::I64 | DType::U64 => pair::halves(u64::cast_from(number)),
        _ => wrap(u32::cast_from(number), dtype),
    }
}
