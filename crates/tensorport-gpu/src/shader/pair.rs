//! 64-bit integers as pairs of words, which is how every GPU holds them.

use super::{Bits, SIGN, choose, shift_signed, target, word};
use cubecl::prelude::*;

/// Only where the language has the type.
#[cube]
pub(super) fn join(value: Bits) -> u64 {
    (u64::cast_from(value.high) << 32u64) | u64::cast_from(value.low)
}

#[cube]
pub(super) fn halves(whole: u64) -> Bits {
    Bits {
        low: u32::cast_from(whole),
        high: u32::cast_from(whole >> 32u64),
    }
}

#[cube]
pub(super) fn is_zero(value: Bits) -> bool {
    (value.low | value.high) == 0u32
}

#[cube]
pub(super) fn is_negative(value: Bits) -> bool {
    value.high >= SIGN
}

#[cube]
pub(super) fn equal(a: Bits, b: Bits) -> bool {
    a.low == b.low && a.high == b.high
}

#[cube]
pub(super) fn less(a: Bits, b: Bits, #[comptime] signed: bool) -> bool {
    let flip = comptime![if signed { SIGN } else { 0 }];
    (a.high ^ flip) < (b.high ^ flip) || (a.high == b.high && a.low < b.low)
}

#[cube]
pub(super) fn add(a: Bits, b: Bits) -> Bits {
    let low = a.low + b.low;
    Bits {
        low,
        high: a.high + b.high + select(low < a.low, 1u32, 0u32),
    }
}

#[cube]
pub(super) fn subtract(a: Bits, b: Bits) -> Bits {
    Bits {
        low: a.low - b.low,
        high: a.high - b.high - select(a.low < b.low, 1u32, 0u32),
    }
}

#[cube]
pub(super) fn negate_if(condition: bool, value: Bits) -> Bits {
    choose(condition, subtract(word(0u32), value), value)
}

/// The high word of a product. In C++, CubeCL's own takes that of x × 1 for x.
#[cube]
pub(super) fn high_product(a: u32, b: u32) -> u32 {
    let device = target().comptime();
    if comptime![device.has_int64()] {
        u32::cast_from((u64::cast_from(a) * u64::cast_from(b)) >> 32u64)
    } else {
        a.mul_hi(b)
    }
}

#[cube]
pub(super) fn multiply(a: Bits, b: Bits) -> Bits {
    Bits {
        low: a.low * b.low,
        high: high_product(a.low, b.low) + a.low * b.high + a.high * b.low,
    }
}

/// Shifts by less than 64.
#[cube]
pub(super) fn shift_left(value: Bits, count: u32) -> Bits {
    let within = count & 31u32;
    let low = value.low << within;
    // In two steps, because a shift by 32 is undefined.
    let carried = (value.low >> 1u32) >> (31u32 - within);
    let near = Bits {
        low,
        high: (value.high << within) | carried,
    };
    choose(
        count < 32u32,
        near,
        Bits {
            low: 0u32,
            high: low,
        },
    )
}

/// Shifts by less than 64.
#[cube]
pub(super) fn shift_right(value: Bits, count: u32, #[comptime] signed: bool) -> Bits {
    let within = count & 31u32;
    let high = if signed {
        shift_signed(value.high, within)
    } else {
        value.high >> within
    };
    let fill = if signed {
        shift_signed(value.high, 31u32)
    } else {
        0u32.runtime()
    };
    let carried = (value.high << 1u32) << (31u32 - within);
    let near = Bits {
        low: (value.low >> within) | carried,
        high,
    };
    choose(
        count < 32u32,
        near,
        Bits {
            low: high,
            high: fill,
        },
    )
}

/// The unsigned quotient, or the remainder. `b` is not 0.
#[cube]
pub(super) fn divide(a: Bits, b: Bits, #[comptime] remainder: bool) -> Bits {
    let device = target().comptime();
    if comptime![device.has_int64()] {
        halves(if remainder {
            join(a) % join(b)
        } else {
            join(a) / join(b)
        })
    } else {
        // The dividend's bits leave at the top of `quotient` as the quotient's enter at the bottom.
        let mut quotient = a;
        let mut rest = word(0u32);
        if (a.high | b.high) == 0u32 {
            quotient = word(a.low / b.low);
            rest = word(a.low % b.low);
        } else {
            for _bit in 0u32..64u32 {
                let overflows = rest.high >= SIGN;
                let doubled = add(add(rest, rest), word(quotient.high >> 31u32));
                let short = less(doubled, b, false);
                let goes = overflows || !short;
                rest = choose(goes, subtract(doubled, b), doubled);
                quotient = add(add(quotient, quotient), word(select(goes, 1u32, 0u32)));
            }
        }
        if remainder { rest } else { quotient }
    }
}
