//! Functions of an f32 with no branch and no table, so that a loop over them vectorises.
//!
//! The polynomials are minimax fits, highest power first, unless they are called series.

use super::Isa;
use std::f32::consts::{LN_2, LOG2_E};
use tensorport_core::op::Activation;

/// Adding this rounds to a whole number, which the low bits of the sum then hold.
const ROUNDER: f32 = 12_582_912.0;
/// ln 2 in two parts. The first is short enough that its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
/// Logarithms take mantissas from √½ to √2, where their series converges fastest.
const LOWEST_MANTISSA: i32 = std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32;
/// The largest angle that [`sin`] and [`cos`] reduce accurately.
pub const MAX_ANGLE: f32 = 1e6;

/// The odd and the even powers are summed apart, which halves the chain of dependent steps.
#[inline(always)]
fn polynomial<const N: usize>(simd: impl Isa, x: f32, coefficients: [f32; N]) -> f32 {
    let mut sums = [coefficients[0], coefficients[1]];
    for at in 2..N {
        sums[at % 2] = simd.fma(sums[at % 2], x * x, coefficients[at]);
    }
    simd.fma(sums[N % 2], x, sums[(N - 1) % 2])
}

/// Clamps in the way that takes two instructions and keeps a NaN.
#[inline(always)]
fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if low > x { low } else { x };
    if high < x { high } else { x }
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

/// Two factors reach the subnormals and infinity.
#[inline(always)]
fn times_power_of_two(x: f32, exponent: i32) -> f32 {
    x * power_of_two(exponent >> 1) * power_of_two(exponent.wrapping_sub(exponent >> 1))
}

/// `(n, q)` such that `eˣ = 2ⁿ × (1 + q)`.
#[inline(always)]
fn split_exp(simd: impl Isa, x: f32) -> (i32, f32) {
    const CURVE: [f32; 5] = [0.0013882507, 0.00836658, 0.0416672, 0.16666543, 0.49999997];
    let shifted = simd.fma(x, LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = simd.fma(n, -LN_2_LOW, simd.fma(n, -LN_2_HIGH, x));
    let exponent = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    (exponent, simd.fma(r * r, polynomial(simd, r, CURVE), r))
}

#[inline(always)]
pub fn exp(simd: impl Isa, x: f32) -> f32 {
    let (n, q) = split_exp(simd, clamp(x, -104.0, 89.0));
    times_power_of_two(1.0 + q, n)
}

/// A quicker [`exp`] for `x` below 88, which gives 0 in place of a subnormal.
#[inline(always)]
pub fn exp_normal(simd: impl Isa, x: f32) -> f32 {
    let (n, q) = split_exp(simd, x);
    let scale = power_of_two(n);
    if x < -86.0 {
        0.0
    } else {
        simd.fma(q, scale, scale)
    }
}

#[inline(always)]
pub fn expm1(simd: impl Isa, x: f32) -> f32 {
    let (n, q) = split_exp(simd, clamp(x, -20.0, 89.0));
    let half_scale = power_of_two(n.wrapping_sub(1));
    if n == 0 {
        q.copysign(x)
    } else {
        2.0 * simd.fma(q, half_scale, half_scale - 0.5)
    }
}

#[inline(always)]
pub fn tanh(simd: impl Isa, x: f32) -> f32 {
    let doubled = 2.0 * x.abs();
    let (n, q) = split_exp(simd, if 20.0 < doubled { 20.0 } else { doubled });
    let scale = power_of_two(n);
    let grown = simd.fma(q, scale, scale - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

/// `(n, l)` such that `x = 2ⁿ × eˡ`, for a positive and finite `x`.
#[inline(always)]
fn split_log(simd: impl Isa, x: f32) -> (f32, f32) {
    const SERIES: [f32; 4] = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0];
    let (normal, bias) = if x < f32::MIN_POSITIVE {
        (x * 8_388_608.0, 23)
    } else {
        (x, 0)
    };
    let bits = (normal.to_bits() as i32).wrapping_sub(LOWEST_MANTISSA);
    let f = f32::from_bits(((bits & 0x7f_ffff) + LOWEST_MANTISSA) as u32) - 1.0;
    let s = f / (2.0 + f);
    let rest = simd.fma(s * s, polynomial(simd, s * s, SERIES), -f);
    (((bits >> 23) - bias) as f32, simd.fma(s, rest, f))
}

/// `ordinary`, or the logarithm of an `x` that is not positive and finite.
#[inline(always)]
fn log_or_special(x: f32, ordinary: f32) -> f32 {
    let finite = if x.to_bits() < f32::INFINITY.to_bits() {
        ordinary
    } else {
        x
    };
    let real = if x < 0.0 { f32::NAN } else { finite };
    if x == 0.0 { f32::NEG_INFINITY } else { real }
}

#[inline(always)]
pub fn log(simd: impl Isa, x: f32) -> f32 {
    let (n, l) = split_log(simd, x);
    log_or_special(x, simd.fma(n, LN_2, l))
}

#[inline(always)]
pub fn log2(simd: impl Isa, x: f32) -> f32 {
    let (n, l) = split_log(simd, x);
    log_or_special(x, simd.fma(l, LOG2_E, n))
}

#[inline(always)]
pub fn log1p(simd: impl Isa, x: f32) -> f32 {
    let sum = 1.0 + x;
    let (n, l) = split_log(simd, sum);
    let lost = (x - (sum - 1.0)) / sum;
    log_or_special(sum, simd.fma(n, LN_2, l + lost).copysign(x))
}

/// Whether [`pow`] handles these arguments.
#[inline(always)]
pub fn is_ordinary_power(base: f32, exponent: f32) -> bool {
    (f32::MIN_POSITIVE <= base.abs()) & (base.abs() <= f32::MAX) & (exponent.abs() < 4e6)
}

/// The exponent multiplies any error in the logarithm, so that is taken in f64.
#[inline(always)]
pub fn pow(simd: impl Isa, base: f32, exponent: f32) -> f32 {
    let bits = (base.abs().to_bits() as i32).wrapping_sub(LOWEST_MANTISSA);
    let mantissa = f64::from(f32::from_bits(
        ((bits & 0x7f_ffff) + LOWEST_MANTISSA) as u32,
    ));
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let (z, z2) = (s * s, s * s * (s * s));
    let series = (2.0 + z * (2.0 / 3.0))
        + z2 * ((2.0 / 5.0 + z * (2.0 / 7.0)) + z2 * (2.0 / 9.0 + z * (2.0 / 11.0)));
    let log = f64::from(exponent) * (f64::from(bits >> 23) * std::f64::consts::LN_2 + s * series);
    let rounded = log as f32;
    let (n, q) = split_exp(simd, clamp(rounded, -104.0, 89.0));
    let lost = if rounded.abs() < 104.0 {
        (log - f64::from(rounded)) as f32
    } else {
        0.0
    };
    let size = times_power_of_two(1.0 + simd.fma(lost, 1.0 + q, q), n);
    let shifted = exponent + ROUNDER;
    let signed = f32::from_bits(size.to_bits() | shifted.to_bits() << 31);
    let of_negative = if shifted - ROUNDER == exponent {
        signed
    } else {
        f32::NAN
    };
    if base < 0.0 { of_negative } else { size }
}

/// The sine of `x` plus so many quarter turns.
#[inline(always)]
fn turned_sine(simd: impl Isa, x: f32, quarters: u32) -> f32 {
    const SINE_SERIES: [f32; 4] = [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0];
    const COSINE_SERIES: [f32; 6] = [
        -1.0 / 3_628_800.0,
        1.0 / 40_320.0,
        -1.0 / 720.0,
        1.0 / 24.0,
        -0.5,
        1.0,
    ];
    const QUARTER_HIGH: f64 = 6_746_518_852.0 / 4_294_967_296.0;
    const QUARTER_LOW: f64 = 6.077_100_506_506_192e-11;
    let shifted = simd.fma(x, std::f32::consts::FRAC_2_PI, ROUNDER);
    let n = f64::from(shifted - ROUNDER);
    let r = (f64::from(x) - n * QUARTER_HIGH - n * QUARTER_LOW) as f32;
    let sine = simd
        .fma(r * r * r, polynomial(simd, r * r, SINE_SERIES), r)
        .copysign(r);
    let cosine = polynomial(simd, r * r, COSINE_SERIES);
    let quadrant = shifted.to_bits().wrapping_add(quarters);
    let value = if quadrant & 1 == 0 { sine } else { cosine };
    f32::from_bits(value.to_bits() ^ (quadrant & 2) << 30)
}

/// The sine, up to [`MAX_ANGLE`].
#[inline(always)]
pub fn sin(simd: impl Isa, x: f32) -> f32 {
    turned_sine(simd, x, 0)
}

/// The cosine, up to [`MAX_ANGLE`].
#[inline(always)]
pub fn cos(simd: impl Isa, x: f32) -> f32 {
    turned_sine(simd, x, 1)
}

#[inline(always)]
pub fn erf(simd: impl Isa, x: f32) -> f32 {
    /// `ln(erfc(x)) / x + 1`, up to 4. Without the 1, its rounding would show near 0.
    const SLOPE: [f32; 8] = [
        -4.0708735e-5,
        0.00038100648,
        -0.001251763,
        -0.00020569336,
        0.0193217,
        -0.102814406,
        -0.63661647,
        (1.0 - std::f64::consts::FRAC_2_SQRT_PI) as f32,
    ];
    let size = if 4.0 < x.abs() { 4.0 } else { x.abs() };
    let (n, q) = split_exp(simd, simd.fma(size, polynomial(simd, size, SLOPE), -size));
    let scale = power_of_two(n);
    simd.fma(q, scale, scale - 1.0).copysign(x)
}

#[inline(always)]
fn gelu(simd: impl Isa, x: f32) -> f32 {
    /// The logarithm of the normal distribution's tail, from 0 to 6.
    const TAIL: [f32; 9] = [
        -3.9228087e-7,
        6.964099e-6,
        -2.5830594e-5,
        -0.00035667518,
        0.005246696,
        -0.036629938,
        -0.31822094,
        -0.79789436,
        -LN_2 + 1.8e-7,
    ];
    let (n, q) = split_exp(simd, polynomial(simd, x.abs(), TAIL));
    let scale = power_of_two(n);
    let tail = if x.abs() < 6.0 {
        simd.fma(q, scale, scale)
    } else {
        0.0
    };
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// `x × sigmoid(gate)`.
#[inline(always)]
fn gated(simd: impl Isa, x: f32, gate: f32) -> f32 {
    let small = exp_normal(simd, -gate.abs());
    x * if gate < 0.0 { small } else { 1.0 } / (1.0 + small)
}

#[inline(always)]
pub fn activate(simd: impl Isa, activation: Activation, x: f32) -> f32 {
    const TANH_SLOPE: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
    match activation {
        Activation::Relu if x < 0.0 => 0.0,
        Activation::Relu => x,
        Activation::Gelu => gelu(simd, x),
        Activation::GeluTanh => gated(
            simd,
            x,
            x * simd.fma(x * x, 0.044715 * TANH_SLOPE, TANH_SLOPE),
        ),
        Activation::Silu => gated(simd, x, x),
    }
}

#[cfg(test)]
mod tests {
    use crate::{block, memory::Ptr, simd::Level};
    use tensorport_core::op::{Activation, BinaryOp, UnaryOp};
    use tensorport_core::{DType, Element};

    /// Floats of every sign and exponent, and the special ones.
    fn samples() -> Vec<f32> {
        let special = [
            0.0,
            1.0,
            f32::INFINITY,
            f32::MAX,
            f32::MIN_POSITIVE,
            88.72,
            88.73,
            103.9,
        ];
        let spread = (0..u32::MAX).step_by(8191).map(f32::from_bits);
        spread.chain(special).chain(special.map(|x| -x)).collect()
    }

    fn ptr(values: &mut [f32]) -> Ptr {
        Ptr::new(values.as_mut_ptr(), DType::F32)
    }

    /// The error in units of the last place of `scale`.
    fn ulps(found: f32, exact: f64, scale: f64) -> f64 {
        if found.to_bits() == (exact as f32).to_bits() || found.is_nan() && exact.is_nan() {
            return 0.0;
        }
        let scale = (scale.abs() as f32).min(f32::MAX.next_down());
        let error = (f64::from(found) - exact).abs() / f64::from(scale.next_up() - scale);
        if error > 0.0 { error } else { f64::INFINITY }
    }

    fn worst(errors: impl Iterator<Item = (f64, f32)>) -> (f64, f32) {
        errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
    }

    #[test]
    fn functions_are_within_three_ulps() {
        use UnaryOp::*;
        let (mut inputs, mut outputs, mut failures) = (samples(), samples(), Vec::new());
        for level in Level::available() {
            for op in [Exp, Expm1, Log, Log1p, Log2, Sin, Cos, Tanh, Erf] {
                // SAFETY: the vectors are distinct and equally long.
                unsafe {
                    block::unary(level, op, ptr(&mut outputs), ptr(&mut inputs), inputs.len())
                };
                let (error, at) = worst(inputs.iter().zip(&outputs).map(|(&x, &found)| {
                    let exact = f64::from(x).unary(op);
                    (ulps(found, exact, exact), x)
                }));
                if error > 3.0 {
                    failures.push(format!("{} {op:?}({at:e}): {error:.2} ULP", level.name()));
                }
            }
        }
        assert!(failures.is_empty(), "{failures:#?}");
    }

    #[test]
    fn powers_are_within_three_ulps() {
        let (mut bases, mut outputs) = (samples(), samples());
        let choices = [
            2.0,
            3.0,
            -1.0,
            0.5,
            -7.25,
            0.0,
            19.0,
            250.0,
            1e-3,
            1e7,
            f32::NAN,
        ];
        let mut exponents: Vec<_> = choices.into_iter().cycle().take(bases.len()).collect();
        for level in Level::available() {
            let [out, left, right] = [&mut outputs, &mut bases, &mut exponents].map(|v| ptr(v));
            // SAFETY: the vectors are distinct and equally long.
            unsafe { block::binary(level, BinaryOp::Pow, out, left, right, bases.len()) };
            for ((&base, &exponent), &found) in bases.iter().zip(&exponents).zip(&outputs) {
                let exact = f64::from(base).powf(exponent.into());
                // A signalling NaN to the power 0 is 1 or NaN, as the C library sees fit.
                let is_close = ulps(found, exact, exact) <= 3.0 || base.is_nan() && exponent == 0.0;
                assert!(
                    is_close,
                    "{}: {base:e} ^ {exponent} is {found:e}",
                    level.name()
                );
            }
        }
    }

    #[test]
    fn activations_are_within_three_ulps_of_their_input() {
        let exact = |activation, x: f64| match activation {
            Activation::Relu => x.binary(BinaryOp::Max, 0.0),
            Activation::Gelu => x / 2.0 * (1.0 + (x / 2f64.sqrt()).unary(UnaryOp::Erf)),
            Activation::GeluTanh => {
                let slope = std::f64::consts::FRAC_2_PI.sqrt();
                x / 2.0 * (1.0 + (slope * (x + 0.044715 * x.powi(3))).tanh())
            }
            Activation::Silu => x / (1.0 + (-x).exp()),
        };
        let (inputs, mut failures) = (samples(), Vec::new());
        for level in Level::available() {
            for op in [
                Activation::Relu,
                Activation::Gelu,
                Activation::GeluTanh,
                Activation::Silu,
            ] {
                let mut values = inputs.clone();
                // SAFETY: the length is the vector's.
                unsafe { block::activate(level, op, ptr(&mut values), inputs.len()) };
                let pairs = inputs.iter().zip(&values);
                let (error, at) = worst(
                    pairs.map(|(&x, &found)| (ulps(found, exact(op, x.into()), x.into()), x)),
                );
                if error > 3.0 {
                    failures.push(format!("{} {op:?}({at:e}): {error:.2} ULP", level.name()));
                }
            }
        }
        assert!(failures.is_empty(), "{failures:#?}");
    }
}
