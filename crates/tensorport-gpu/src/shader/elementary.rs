//! The functions of f32 for WGSL, from bits to bits.
//!
//! WGSL leaves their results open at zero, infinity and NaN, lacks some, and allows others errors
//! in the fourth digit. So special values are settled on the bits, and only `exp`, `sqrt` and
//! division come from the driver, within the ranges where it is held to a few units of error.

use super::{Bits, SIGN, choose, opaque, pair, word};
use cubecl::prelude::*;
use std::f32::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, LOG10_E, PI};
use tensorport_core::op::UnaryOp;

const SIZE: u32 = !SIGN;
const DIGITS: u32 = 0x007f_ffff;
const ONE: u32 = 0x3f80_0000;
const INFINITY: u32 = 0x7f80_0000;
const NAN: u32 = 0x7fc0_0000;
/// From here on every float is a whole number.
const WHOLE: u32 = 0x4b00_0000;

/// The binary digits of 2/π, after a word of zeros.
const TWO_OVER_PI: [u32; 8] = [
    0, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab,
];

/// A power series, by the coefficient of each term.
type Series = fn(i32) -> f64;

fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// `(eˣ - 1) / x`.
const EXPM1: Series = |n| 1.0 / factorial(n + 1);
/// `atanh(x) / x`, in x². With the sign of x² turned, `atan(x) / x`.
const ATANH: Series = |n| 1.0 / f64::from(2 * n + 1);
/// `sin(x) / x`, in -x².
const SIN: Series = |n| 1.0 / factorial(2 * n + 1);
/// `cos(x)`, in -x².
const COS: Series = |n| 1.0 / factorial(2 * n);
/// `erf(x) / x`, in -x².
const ERF: Series = |n| std::f64::consts::FRAC_2_SQRT_PI / factorial(n) / f64::from(2 * n + 1);
/// `erfc(x) × exp(x²) / t`, in `t = 1 / (1 + 0.3275911 x)`: Abramowitz and Stegun, 7.1.26.
const ERFC: Series = |n| {
    [
        0.254829592,
        -0.284496736,
        1.421413741,
        -1.453152027,
        1.061405429,
    ][n as usize]
};

#[cube]
fn sum(#[comptime] series: Series, #[comptime] terms: i32, x: f32) -> f32 {
    let mut total = comptime![series(terms - 1) as f32].runtime();
    #[unroll]
    for done in 1..terms {
        total = fma(total, x, comptime![series(terms - 1 - done) as f32]);
    }
    total
}

#[cube]
fn number(bits: u32) -> f32 {
    f32::reinterpret(bits)
}

#[cube]
fn bits(number: f32) -> u32 {
    u32::reinterpret(number)
}

#[cube]
fn is_nan(x: u32) -> bool {
    (x & SIZE) > INFINITY
}

#[cube]
pub(super) fn unary(#[comptime] op: UnaryOp, x: u32) -> u32 {
    let result = match op {
        UnaryOp::Floor => keep_whole(x, number(x).floor()),
        UnaryOp::Ceil => keep_whole(x, number(x).ceil()),
        UnaryOp::Round => keep_whole(x, number(x).round()),
        UnaryOp::Trunc => keep_whole(x, number(x).trunc()),
        UnaryOp::Sqrt => square_root(x),
        UnaryOp::Exp => exp(x),
        UnaryOp::Expm1 => expm1(x),
        UnaryOp::Log => logarithm(x, LN_2, 1.0f32),
        UnaryOp::Log2 => logarithm(x, 1.0f32, LOG2_E),
        UnaryOp::Log10 => logarithm(x, std::f32::consts::LOG10_2, LOG10_E),
        UnaryOp::Log1p => log1p(x),
        UnaryOp::Sin => sine(x & SIZE, 0u32) ^ (x & SIGN),
        UnaryOp::Cos => sine(x & SIZE, 1u32),
        UnaryOp::Tanh => tanh(x & SIZE) | (x & SIGN),
        UnaryOp::Erf => erf(x & SIZE) | (x & SIGN),
        UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not => x,
    };
    select(is_nan(x), x, result)
}

#[cube]
fn keep_whole(x: u32, rounded: f32) -> u32 {
    select((x & SIZE) >= WHOLE, x, bits(rounded) | (x & SIGN))
}

#[cube]
fn square_root(x: u32) -> u32 {
    let root = select(x >= SIGN, NAN, bits(number(x).sqrt()));
    select((x & SIZE) == 0u32 || x == INFINITY, x, root)
}

#[cube]
fn exp(x: u32) -> u32 {
    let overflows = x < SIGN && x > comptime![88.72283f32.to_bits()];
    let vanishes = x > comptime![(-104.0f32).to_bits()];
    select(
        overflows,
        INFINITY,
        select(vanishes, 0u32, bits(number(x).exp())),
    )
}

#[cube]
fn expm1(x: u32) -> u32 {
    let near = bits(number(x) * sum(EXPM1, 11i32, number(x)));
    let power = exp(x);
    select(
        (x & SIZE) < ONE,
        near,
        select(power == INFINITY, power, bits(number(power) - 1.0f32)),
    )
}

/// Of a size.
#[cube]
fn tanh(x: u32) -> u32 {
    let limit = comptime![10.0f32.to_bits()];
    let grown = number(expm1(bits(2.0f32 * number(x.min(limit)))));
    select(x >= limit, ONE, bits(grown / (grown + 2.0f32)).min(ONE))
}

/// Of a size.
#[cube]
fn erf(x: u32) -> u32 {
    let size = number(x.min(comptime![5.0f32.to_bits()]));
    let square = size * size;
    let near = size * sum(ERF, 11i32, -square);
    let t = 1.0f32 / fma(size, 0.3275911f32, 1.0f32);
    let far = 1.0f32 - t * sum(ERFC, 5i32, t) * (-square).exp();
    bits(select(x < ONE, near, far))
}

/// `ln(1 + x)`, for `1 + x` between √½ and √2.
#[cube]
fn log_near_one(x: f32) -> f32 {
    let twice = x / fma(x, 0.5f32, 1.0f32);
    twice * sum(ATANH, 5i32, 0.25f32 * twice * twice)
}

/// A logarithm as `twos × ln 2 + rest`.
#[derive(CubeType)]
struct Logarithm {
    twos: f32,
    rest: f32,
}

/// Of a size that is finite and not 0.
#[cube]
fn split_logarithm(x: u32) -> Logarithm {
    let denormal = x.leading_zeros().max(8u32) - 8u32;
    let root_half = comptime![std::f32::consts::FRAC_1_SQRT_2.to_bits()];
    let moved = (x << denormal) + (ONE - root_half);
    Logarithm {
        twos: f32::cast_from(moved >> 23u32) - f32::cast_from(denormal + 127u32),
        rest: log_near_one(number((moved & DIGITS) + root_half) - 1.0f32),
    }
}

/// To the base in which 2 and e have these logarithms.
#[cube]
fn logarithm(x: u32, of_two: f32, of_e: f32) -> u32 {
    let parts = split_logarithm(x & SIZE);
    let finite = bits(fma(parts.twos, of_two, parts.rest * of_e));
    let positive = select(x == INFINITY, x, finite);
    select(
        (x & SIZE) == 0u32,
        SIGN | INFINITY,
        select(x >= SIGN, NAN, positive),
    )
}

#[cube]
fn log1p(x: u32) -> u32 {
    let far = logarithm(
        select(x == INFINITY, x, bits(number(x) + 1.0f32)),
        LN_2,
        1.0f32,
    );
    select(
        (x & SIZE) < comptime![0.29f32.to_bits()],
        bits(log_near_one(number(x))),
        far,
    )
}

/// 32 digits of 2/π, from the bit at `start` on, which is below 224.
#[cube]
fn digits_of_two_over_pi(start: u32) -> u32 {
    let mut window = word(0u32);
    #[unroll]
    for at in 0..7usize {
        let here = Bits {
            low: comptime![TWO_OVER_PI[at + 1]],
            high: comptime![TWO_OVER_PI[at]],
        };
        window = choose((start >> 5u32) == comptime![at as u32], here, window);
    }
    let moved = pair::shift_left(window, start & 31u32);
    moved.high
}

/// The sine of a size plus `quarters` right angles.
///
/// Whole turns are removed with integers, exactly at any size, and whether or not `fma` is fused.
#[cube]
fn sine(x: u32, quarters: u32) -> u32 {
    let mut quadrant = quarters;
    let mut rest = number(x);
    if x > comptime![FRAC_PI_4.to_bits()] {
        let digits = (x & DIGITS) | (DIGITS + 1u32);
        let start = (x >> 23u32) - 120u32;
        let high = digits_of_two_over_pi(start);
        let middle = Bits {
            low: digits_of_two_over_pi(start + 32u32),
            high,
        };
        let low = super::pair::high_product(digits, digits_of_two_over_pi(start + 64u32));
        let turn = pair::add(pair::multiply(word(digits), middle), word(low));
        quadrant += (turn.high + (1u32 << 29u32)) >> 30u32;
        let within = pair::shift_left(turn, 2u32);
        let unit = comptime![2f32.powi(-32)];
        let coarse = f32::cast_from(i32::reinterpret(within.high));
        rest = fma(f32::cast_from(within.low), unit, coarse) * (unit * FRAC_PI_2);
    }
    let square = -(rest * rest);
    let even = (quadrant & 1u32) == 0u32;
    let wave = select(even, rest * sum(SIN, 5i32, square), sum(COS, 6i32, square));
    select(
        x == INFINITY,
        NAN,
        bits(wave) ^ ((quadrant & 2u32) << 30u32),
    )
}

#[cube]
pub(super) fn divide(a: u32, b: u32) -> u32 {
    let top = a & SIZE;
    let bottom = b & SIZE;
    // A driver multiplies by the reciprocal, which would vanish for a huge divisor.
    let scale = select(bottom >= 0x7e00_0000u32, 0.125f32, 1.0f32);
    let dividend = number(top) * scale;
    let divisor = number(bottom) * scale;
    let rough = dividend / divisor;
    // For the same reason it may miss the nearest float, which decides a later rounding's ties.
    let residual = fma(-rough, divisor, dividend);
    let finer = fma(residual, 1.0f32 / divisor, rough);
    let is_nearer = bits(fma(-finer, divisor, dividend)) & SIZE < bits(residual) & SIZE;
    let finite = bits(select(is_nearer, finer, rough));
    let infinite = top == INFINITY || bottom == 0u32;
    let zero = top == 0u32 || bottom == INFINITY;
    let size = select(infinite, INFINITY, select(zero, 0u32, finite));
    let undefined = (infinite && zero) || top > INFINITY || bottom > INFINITY;
    select(undefined, NAN, size | ((a ^ b) & SIGN))
}

/// A size's digits, with the leading one that a normal number leaves out.
#[cube]
fn digits_of(size: u32) -> u32 {
    select(size > DIGITS, (size & DIGITS) | (DIGITS + 1u32), size)
}

/// C's `fmod`, by long division of the digits.
#[cube]
pub(super) fn remainder(a: u32, b: u32) -> u32 {
    let top = a & SIZE;
    let bottom = b & SIZE;
    let divisor = digits_of(bottom).max(1u32);
    let last = (bottom >> 23u32).max(1u32);
    let mut exponent = (top >> 23u32).max(1u32);
    let mut rest = digits_of(top) % divisor;
    while exponent > last {
        let step = (exponent - last).min(8u32);
        rest = (rest << step) % divisor;
        exponent -= step;
    }
    let spare = (rest.leading_zeros() - 8u32).min(last - 1u32);
    let size = select(
        rest == 0u32,
        0u32,
        (rest << spare) + ((last - 1u32 - spare) << 23u32),
    );
    let undefined = top >= INFINITY || bottom > INFINITY || bottom == 0u32;
    select(undefined, NAN, select(top < bottom, a, size | (a & SIGN)))
}

/// `2ⁿ`, for a whole `n` from -126 to 127.
#[cube]
fn two_to(n: f32) -> f32 {
    number(u32::cast_from(n + 127.0f32) << 23u32)
}

/// A size that is finite and not 0, to a finite power.
#[cube]
fn finite_power(size: u32, exponent: u32) -> u32 {
    let parts = split_logarithm(size);
    // Twelve digits times `twos` is exact, so the large part of the product adds no error.
    let head = number(exponent & 0xffff_f000u32);
    let large = head * parts.twos;
    let small = fma(
        number(exponent) - head,
        parts.twos,
        number(exponent) * parts.rest * LOG2_E,
    );
    let twos = (number(exponent) * fma(parts.rest, LOG2_E, parts.twos)).clamp(-200.0f32, 200.0f32);
    let whole = twos.round();
    let rest = (number(opaque(bits(large - whole))) + small) * LN_2;
    let half = (0.5f32 * whole).floor();
    let first = bits(fma(rest, sum(EXPM1, 8i32, rest), 1.0f32) * two_to(half));
    let result = bits(number(opaque(first)) * two_to(whole - half));
    select(
        twos > 129.0f32,
        INFINITY,
        select(twos < -151.0f32, 0u32, result),
    )
}

/// A size to a whole power below 16, which multiplications give exactly if it can be held.
#[cube]
fn small_power(size: u32, exponent: u32) -> u32 {
    let mut result = 1.0f32;
    let mut square = number(size);
    #[unroll]
    for bit in 0..4u32 {
        result = select(((exponent >> bit) & 1u32) == 1u32, result * square, result);
        square *= square;
    }
    bits(result)
}

/// C's `pow`.
#[cube]
pub(super) fn power(base: u32, exponent: u32) -> u32 {
    let size = base & SIZE;
    let count = exponent & SIZE;
    let truncated = u32::cast_from(number(count.min(WHOLE + (1u32 << 23u32))));
    let returns = bits(f32::cast_from(truncated)) == count;
    let whole = count >= WHOLE || returns;
    let odd = whole && (truncated & 1u32) == 1u32;

    let small = whole && exponent < SIGN && truncated < 16u32;
    let finite = select(
        small,
        small_power(size, truncated),
        finite_power(size, exponent),
    );
    let grows = (size > ONE && exponent < SIGN) || (size < ONE && exponent >= SIGN);
    let extreme = size == 0u32 || size == INFINITY || count == INFINITY;
    let result = select(
        size == ONE,
        ONE,
        select(extreme, select(grows, INFINITY, 0u32), finite),
    );

    let complex = base > SIGN && size < INFINITY && !whole;
    let undefined = complex || size > INFINITY || count > INFINITY;
    let signed = select(undefined, NAN, result | select(odd, base & SIGN, 0u32));
    select(base == ONE || count == 0u32, ONE, signed)
}

/// C's `atan2`.
#[cube]
pub(super) fn angle(y: u32, x: u32) -> u32 {
    let rise = y & SIZE;
    let run = x & SIZE;
    let level = select(rise == 0u32, 0u32, ONE);
    let slope = number(select(
        rise == run,
        level,
        divide(rise.min(run), rise.max(run)),
    ));
    let steep = slope > 0.414f32;
    let t = select(steep, (slope - 1.0f32) / (slope + 1.0f32), slope);
    let eighth = fma(
        t,
        sum(ATANH, 9i32, -(t * t)),
        select(steep, FRAC_PI_4, 0.0f32),
    );
    let quarter = select(rise > run, FRAC_PI_2 - eighth, eighth);
    let half = select(x >= SIGN, PI - quarter, quarter);
    select(
        rise > INFINITY || run > INFINITY,
        NAN,
        bits(half) | (y & SIGN),
    )
}
