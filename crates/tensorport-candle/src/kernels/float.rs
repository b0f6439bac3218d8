//! The instructions on f32 and f64. Those that candle lacks, or means otherwise, are formulas in
//! those that it has.

use super::value::{both, constant, either, is_nan, replace, widest};
use candle_core::{Result, Tensor, bail};
use std::f64::consts::{FRAC_PI_2, LN_2, LN_10, PI};
use tensorport_core::op::{BinaryOp, UnaryOp};

pub(super) fn unary(op: UnaryOp, x: &Tensor) -> Result<Tensor> {
    match op {
        UnaryOp::Neg => x.neg(),
        UnaryOp::Abs => x.abs(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => round_ties_even(x),
        UnaryOp::Trunc => x.lt(0.0)?.where_cond(&x.ceil()?, &x.floor()?),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Expm1 => expm1(x),
        UnaryOp::Log => x.log(),
        UnaryOp::Log1p => log1p(x),
        UnaryOp::Log2 => log_to_base(x, LN_2),
        UnaryOp::Log10 => log_to_base(x, LN_10),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Erf => x.erf(),
        UnaryOp::Not => bail!("floats have no {op:?}"),
    }
}

pub(super) fn binary(op: BinaryOp, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    // candle's own `minimum` and `maximum` drop a NaN.
    let right_if = |wins: Tensor| either(&wins, &is_nan(right)?)?.where_cond(right, left);
    match op {
        BinaryOp::Add => left + right,
        BinaryOp::Sub => left - right,
        BinaryOp::Mul => left * right,
        BinaryOp::Div => left / right,
        BinaryOp::Rem => fmod(&widest(left)?, &widest(right)?)?.to_dtype(left.dtype()),
        BinaryOp::Pow => pow(&widest(left)?, &widest(right)?)?.to_dtype(left.dtype()),
        BinaryOp::Min => right_if(right.lt(left)?),
        BinaryOp::Max => right_if(right.gt(left)?),
        BinaryOp::Atan2 => atan2(left, right),
        _ => bail!("floats have no {op:?}"),
    }
}

fn is_infinite(x: &Tensor) -> Result<Tensor> {
    x.abs()?.eq(f64::INFINITY)
}

/// Whether the sign bit is set, which for -0 only its reciprocal shows.
fn has_sign(x: &Tensor) -> Result<Tensor> {
    either(&x.lt(0.0)?, &x.recip()?.lt(0.0)?)
}

fn negate_where(mask: &Tensor, x: &Tensor) -> Result<Tensor> {
    mask.where_cond(&x.neg()?, x)
}

/// candle rounds a half away from zero.
fn round_ties_even(x: &Tensor) -> Result<Tensor> {
    let (away, even) = (x.round()?, ((x * 0.5)?.round()? * 2.0)?);
    (&away - x)?.abs()?.eq(0.5)?.where_cond(&even, &away)
}

/// Near zero, `x / ln(eˣ)` undoes the rounding of `eˣ`.
fn expm1(x: &Tensor) -> Result<Tensor> {
    let power = x.exp()?;
    let plain = (&power - 1.0)?;
    let mended = plain
        .eq(0.0)?
        .where_cond(x, &(&plain * (x / power.log()?)?)?)?;
    x.abs()?.lt(1.0)?.where_cond(&mended, &plain)
}

/// Near zero, `x / ((1 + x) - 1)` undoes the rounding of `1 + x`.
fn log1p(x: &Tensor) -> Result<Tensor> {
    let sum = (x + 1.0)?;
    let (plain, kept) = (sum.log()?, (&sum - 1.0)?);
    let mended = kept.eq(0.0)?.where_cond(x, &(&plain * (x / &kept)?)?)?;
    x.lt(1.0)?.where_cond(&mended, &plain)
}

/// In f64, so that an f32 power of the base gives a whole number.
fn log_to_base(x: &Tensor, ln_base: f64) -> Result<Tensor> {
    let natural = widest(x)?.log()?;
    (&natural / constant(&natural, ln_base)?)?.to_dtype(x.dtype())
}

/// C's `pow`, of f32 values held in f64. candle's `pow` is NaN for any negative base.
fn pow(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let size = (base.abs()?.log()? * exponent)?.exp()?;
    let is_whole = exponent.floor()?.eq(exponent)?;
    let half = (exponent * 0.5)?;
    let is_odd = both(&is_whole, &half.floor()?.ne(&half)?)?;
    let signed = negate_where(&both(&is_odd, &has_sign(base)?)?, &size)?;

    let is_finite_negative = both(&base.lt(0.0)?, &base.gt(f64::NEG_INFINITY)?)?;
    let real = replace(
        &signed,
        &both(&is_finite_negative, &is_whole.eq(0u8)?)?,
        f64::NAN,
    )?;
    let never_moves = both(&base.eq(-1.0)?, &is_infinite(exponent)?)?;
    replace(
        &real,
        &either(&either(&base.eq(1.0)?, &exponent.eq(0.0)?)?, &never_moves)?,
        1.0,
    )
}

/// C's `fmod`, of f32 values held in f64, by long division.
fn fmod(dividend: &Tensor, divisor: &Tensor) -> Result<Tensor> {
    /// A digit times a 24-bit divisor is exact in f64.
    const DIGIT_BITS: i32 = 27;
    /// No quotient of two f32 has more than 277 bits.
    const DIGITS: i32 = 11;

    let (size, mut rest) = (divisor.abs()?, dividend.abs()?);
    for digit in (0..DIGITS).rev() {
        let unit = (&size * 2f64.powi(digit * DIGIT_BITS))?;
        rest = (&rest - ((&rest / &unit)?.floor()? * &unit)?)?;
    }
    // The division gives NaN for an infinite divisor.
    dividend
        .abs()?
        .lt(&size)?
        .where_cond(dividend, &negate_where(&dividend.lt(0.0)?, &rest)?)
}

/// C's `atan2`, from the angle in the first eighth of the circle.
fn atan2(y: &Tensor, x: &Tensor) -> Result<Tensor> {
    let (height, width) = (y.abs()?, x.abs()?);
    let is_steep = height.gt(&width)?;
    let (short, long) = (
        is_steep.where_cond(&width, &height)?,
        is_steep.where_cond(&height, &width)?,
    );
    let slope = replace(&(&short / &long)?, &short.eq(&long)?, 1.0)?;
    let angle = atan(&replace(
        &slope,
        &both(&short.eq(0.0)?, &long.eq(0.0)?)?,
        0.0,
    )?)?;
    let angle = is_steep.where_cond(&angle.affine(-1.0, FRAC_PI_2)?, &angle)?;
    let angle = has_sign(x)?.where_cond(&angle.affine(-1.0, PI)?, &angle)?;
    negate_where(&has_sign(y)?, &angle)
}

/// For slopes from 0 to 1. The first guess is within 0.005, and each step cubes the error.
fn atan(slope: &Tensor) -> Result<Tensor> {
    let mut angle = (slope / slope.sqr()?.affine(0.28, 1.0)?)?;
    for _ in 0..2 {
        let (sin, cos) = (angle.sin()?, angle.cos()?);
        let tan_of_error = (((slope * &cos)? - &sin)? / ((slope * &sin)? + &cos)?)?;
        angle = (angle + tan_of_error)?;
    }
    Ok(angle)
}
