//! Unsigned integers that are ordered as values are, so that comparing needs no other dtype.

use crate::shader::{Bits, ONES, SIGN, choose, is_pair};
use cubecl::prelude::*;
use tensorport_core::DType;

/// The dtype of the keys of `dtype`.
pub(super) fn key_dtype(dtype: DType) -> DType {
    if is_pair(dtype) {
        DType::U64
    } else {
        DType::U32
    }
}

/// The first 32 bits of an infinity.
fn infinity(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => 0x7c00_0000,
        DType::F64 => 0x7ff0_0000,
        _ => 0x7f80_0000,
    }
}

/// The key of `value`, reversed if `flip` is all ones rather than 0. Both zeros have one key. Every
/// NaN has `nan` in each word, which is 0 to come first and all ones to come last.
#[cube]
pub(super) fn key_of(value: Bits, flip: u32, nan: u32, #[comptime] dtype: DType) -> Bits {
    let pair = comptime![is_pair(dtype)];
    let spare = comptime![32u32.saturating_sub(8 * dtype.bytes_for(1) as u32)];
    let mut top = if pair { value.high } else { value.low << spare };
    let mut rest = if pair { value.low } else { 0u32.runtime() };
    let mut is_nan = false;
    if dtype.is_float() {
        let size = top & !SIGN;
        let infinite = comptime![infinity(dtype)];
        is_nan = size > infinite || (size == infinite && rest != 0u32);
        let negative = top >= SIGN && (size | rest) != 0u32;
        top = select(negative, top ^ ONES, top | SIGN);
        rest = select(negative, rest ^ ONES, rest);
    } else if dtype.is_signed() {
        top ^= SIGN;
    }
    let key = choose(
        is_nan,
        Bits {
            low: nan,
            high: nan,
        },
        Bits {
            low: rest ^ flip,
            high: top ^ flip,
        },
    );
    if pair {
        key
    } else {
        Bits {
            low: key.high,
            high: 0u32,
        }
    }
}

/// A key that comes before no other.
#[cube]
pub(super) fn last_key(#[comptime] dtype: DType) -> Bits {
    Bits {
        low: ONES,
        high: comptime![if is_pair(dtype) { ONES } else { 0 }],
    }
}

#[cube]
pub(super) fn precedes(a: Bits, b: Bits) -> bool {
    a.high < b.high || (a.high == b.high && a.low < b.low)
}
