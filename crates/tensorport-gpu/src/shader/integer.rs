//! The instructions on integers and `bool`. All work is unsigned, so that overflow is defined, and
//! no divisor of 0 or shift by a word's width reaches the device.

use super::{Bits, ONES, SIGN, choose, is_pair, pair, shift_signed, word, wrap};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, UnaryOp};

/// The same number in 64 bits.
#[cube]
pub(super) fn extend(value: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime![dtype.is_signed() && !is_pair(dtype)] {
        Bits {
            low: value.low,
            high: shift_signed(value.low, 31u32),
        }
    } else {
        value
    }
}

/// The value of `dtype` that has the low bits of a 64-bit one.
#[cube]
pub(super) fn truncate(value: Bits, #[comptime] dtype: DType) -> Bits {
    if comptime![is_pair(dtype)] {
        value
    } else {
        wrap(value.low, dtype)
    }
}

#[cube]
pub(super) fn is_negative(value: Bits, #[comptime] dtype: DType) -> bool {
    if comptime![!dtype.is_signed()] {
        false.runtime()
    } else if comptime![is_pair(dtype)] {
        pair::is_negative(value)
    } else {
        value.low >= SIGN
    }
}

/// The absolute value, as an unsigned number.
#[cube]
pub(super) fn magnitude(value: Bits, #[comptime] dtype: DType) -> Bits {
    let negative = is_negative(value, dtype);
    if comptime![is_pair(dtype)] {
        pair::negate_if(negative, value)
    } else {
        word(select(negative, 0u32 - value.low, value.low))
    }
}

#[cube]
pub(super) fn less(a: Bits, b: Bits, #[comptime] dtype: DType) -> bool {
    if comptime![is_pair(dtype)] {
        pair::less(a, b, comptime![dtype.is_signed()])
    } else if comptime![dtype.is_signed()] {
        i32::reinterpret(a.low) < i32::reinterpret(b.low)
    } else {
        a.low < b.low
    }
}

#[cube]
pub(super) fn unary(#[comptime] op: UnaryOp, a: Bits, #[comptime] dtype: DType) -> Bits {
    match op {
        UnaryOp::Neg => binary(BinaryOp::Sub, word(0u32), a, dtype),
        UnaryOp::Abs => truncate(magnitude(a, dtype), dtype),
        UnaryOp::Not if dtype == DType::Bool => word(a.low ^ 1u32),
        UnaryOp::Not => truncate(
            Bits {
                low: !a.low,
                high: !a.high,
            },
            dtype,
        ),
        _ => a,
    }
}

#[cube]
pub(super) fn binary(#[comptime] op: BinaryOp, a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let wide = comptime![is_pair(dtype)];
    match op {
        BinaryOp::Add if wide => pair::add(a, b),
        BinaryOp::Add => wrap(a.low + b.low, dtype),
        BinaryOp::Sub if wide => pair::subtract(a, b),
        BinaryOp::Sub => wrap(a.low - b.low, dtype),
        BinaryOp::Mul if wide => pair::multiply(a, b),
        BinaryOp::Mul => wrap(a.low * b.low, dtype),
        BinaryOp::Div => divide(a, b, dtype, false),
        BinaryOp::Rem => divide(a, b, dtype, true),
        BinaryOp::Pow => power(a, b, dtype),
        BinaryOp::Min => choose(less(b, a, dtype), b, a),
        BinaryOp::Max => choose(less(a, b, dtype), b, a),
        BinaryOp::And => Bits {
            low: a.low & b.low,
            high: a.high & b.high,
        },
        BinaryOp::Or => Bits {
            low: a.low | b.low,
            high: a.high | b.high,
        },
        BinaryOp::Xor => Bits {
            low: a.low ^ b.low,
            high: a.high ^ b.high,
        },
        BinaryOp::Shl => shift(a, b, dtype, true),
        BinaryOp::Shr => shift(a, b, dtype, false),
        BinaryOp::Atan2 => a,
    }
}

#[cube]
fn divide(a: Bits, b: Bits, #[comptime] dtype: DType, #[comptime] remainder: bool) -> Bits {
    let by_zero = pair::is_zero(b);
    let dividend = magnitude(a, dtype);
    let divisor = choose(by_zero, word(1u32), magnitude(b, dtype));
    let unsigned = if comptime![is_pair(dtype)] {
        pair::divide(dividend, divisor, remainder)
    } else if remainder {
        word(dividend.low % divisor.low)
    } else {
        word(dividend.low / divisor.low)
    };
    let signs = if remainder {
        a
    } else {
        binary(BinaryOp::Xor, a, b, dtype)
    };
    let signed = pair::negate_if(is_negative(signs, dtype), unsigned);
    choose(by_zero, word(0u32), truncate(signed, dtype))
}

#[cube]
fn power(base: Bits, exponent: Bits, #[comptime] dtype: DType) -> Bits {
    let mut result = word(1u32);
    let mut square = base;
    let mut rest = magnitude(exponent, dtype);
    while (rest.low | rest.high) != 0u32 {
        let odd = (rest.low & 1u32) == 1u32;
        result = choose(odd, binary(BinaryOp::Mul, result, square, dtype), result);
        square = binary(BinaryOp::Mul, square, square, dtype);
        rest = Bits {
            low: (rest.low >> 1u32) | (rest.high << 31u32),
            high: rest.high >> 1u32,
        };
    }
    let inverse = is_negative(exponent, dtype);
    let unit = pair::equal(magnitude(base, dtype), word(1u32));
    choose(inverse && !unit, word(0u32), result)
}

/// A narrow type needs no limit of its own: beyond it, all of its bits have left the word.
#[cube]
fn shift(a: Bits, b: Bits, #[comptime] dtype: DType, #[comptime] left: bool) -> Bits {
    let last = comptime![if is_pair(dtype) { 63u32 } else { 31u32 }];
    let signed = comptime![dtype.is_signed()];
    let within = b.high == 0u32 && b.low <= last;
    let count = select(within, b.low, ONES) & last;
    let shifted = match comptime![(is_pair(dtype), left)] {
        (true, true) => pair::shift_left(a, count),
        (true, false) => pair::shift_right(a, count, signed),
        (false, true) => wrap(a.low << count, dtype),
        (false, false) if signed => word(shift_signed(a.low, count)),
        (false, false) => word(a.low >> count),
    };
    if comptime![signed && !left] {
        shifted
    } else {
        choose(within, shifted, word(0u32))
    }
}
