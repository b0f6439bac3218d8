//! Conversions between dtypes, with the meaning of Rust's `as`.

use super::{Bits, ONES, choose, constant, float, from_number, half, integer, is_pair, pair};
use super::{to_number, truth, word};
use cubecl::prelude::*;
use tensorport_core::{DType, Scalar};

/// To or from f64, only where the device has it.
#[cube]
pub(crate) fn cast(value: Bits, #[comptime] from: DType, #[comptime] to: DType) -> Bits {
    match comptime![(from, to)] {
        _ if from == to => value,
        _ if from.is_half() => cast(
            word(u32::reinterpret(half::widen(value.low, from))),
            DType::F32,
            to,
        ),
        _ if to.is_half() => {
            let single = cast(value, from, DType::F32);
            word(half::narrow(f32::reinterpret(single.low), to))
        }
        (_, DType::Bool) if from.is_float() => truth(!pair::is_zero(float::abs(value, from))),
        (_, DType::Bool) => truth(!pair::is_zero(value)),
        (_, DType::F64) => from_number::<f64>(to_number::<f64>(value, from), to),
        (DType::I64 | DType::U64, DType::F32) => pair_to_single(value, from),
        (_, DType::F32) => from_number::<f32>(to_number::<f32>(value, from), to),
        _ if from.is_float() => float_to_integer(value, from, to),
        _ => integer::truncate(integer::extend(value, from), to),
    }
}

#[cube]
fn pair_to_single(value: Bits, #[comptime] from: DType) -> Bits {
    let size = integer::magnitude(value, from);
    let dropped = 32u32 - size.high.leading_zeros();
    let top = pair::shift_right(size, dropped, false);
    // One low bit stands for all that were dropped, so that there is a single rounding.
    let exact = pair::equal(pair::shift_left(top, dropped), size);
    let rounded = u32::reinterpret(f32::cast_from(top.low | select(exact, 0u32, 1u32)));
    let sign = select(integer::is_negative(value, from), 1u32 << 31u32, 0u32);
    word((rounded + (dropped << 23u32)) | sign)
}

/// The whole part of a float that is not negative, or all ones if it is too large for `to`'s words.
#[cube]
fn whole_part(size: Bits, #[comptime] from: DType, #[comptime] to: DType) -> Bits {
    let all = Bits {
        low: ONES,
        high: ONES,
    };
    if comptime![from == DType::F64] {
        let small = size.high < comptime![(1023u32 + 64) << 20];
        let number = to_number::<f64>(choose(small, size, word(0u32)), from);
        choose(small, pair::halves(u64::cast_from(number)), all)
    } else if comptime![is_pair(to)] {
        let exponent = size.low >> 23u32;
        let digits = (size.low & 0x7f_ffffu32) | 0x80_0000u32;
        let large = pair::shift_left(word(digits), (exponent - 150u32) & 63u32);
        let small = word(digits >> (150u32 - exponent).min(31u32));
        choose(
            exponent >= 127u32 + 64u32,
            all,
            choose(exponent >= 150u32, large, small),
        )
    } else {
        let small = size.low < comptime![(127u32 + 32) << 23];
        word(select(
            small,
            u32::cast_from(f32::reinterpret(select(small, size.low, 0u32))),
            ONES,
        ))
    }
}

#[cube]
fn float_to_integer(value: Bits, #[comptime] from: DType, #[comptime] to: DType) -> Bits {
    let size = whole_part(float::abs(value, from), from, to);
    let negative = float::has_sign(value, from);
    let most = constant(comptime![Scalar::from(f64::INFINITY).cast(to)]);
    let least = comptime![
        Scalar::from(f64::NEG_INFINITY)
            .cast(to)
            .get::<i64>()
            .unsigned_abs()
    ];
    let limit = choose(negative, constant(comptime![Scalar::from(least)]), most);
    let clamped = choose(pair::less(size, limit, false), size, limit);
    let whole = integer::truncate(pair::negate_if(negative, clamped), to);
    choose(float::is_nan(value, from), word(0u32), whole)
}
