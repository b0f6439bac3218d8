//! Wrapping arithmetic on integers that are held in i64.
//!
//! candle's CPU kernels panic on a division by zero, and in a debug build on an overflow, so no
//! step here may cause either. Narrow integers have room to spare; an i64 is cut into two words.

use super::value::{WORD, constant, either, low_word, replace, wrap};
use candle_core::{DType as CandleDType, Result, Tensor, bail};
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, UnaryOp};

/// The signed high word and the unsigned low one.
fn split(x: &Tensor) -> Result<(Tensor, Tensor)> {
    let low = low_word(x)?;
    Ok((((x - &low)? / constant(x, WORD)?)?, low))
}

/// `high × 2³² + low`, wrapped. Either may be wider than a word.
fn join(high: &Tensor, low: &Tensor) -> Result<Tensor> {
    let (carry, low) = split(low)?;
    (wrap(&(high + carry)?, DType::I32)? * constant(&low, WORD)?)? + low
}

/// Applies `sum`, which adds up fewer than 2³¹ elements of its argument for each result.
pub(super) fn wrapping_sum(
    x: &Tensor,
    dtype: DType,
    sum: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if dtype != DType::I64 {
        return wrap(&sum(x)?, dtype);
    }
    let (high, low) = split(x)?;
    join(&sum(&high)?, &sum(&low)?)
}

pub(super) fn unary(op: UnaryOp, dtype: DType, x: &Tensor) -> Result<Tensor> {
    match op {
        UnaryOp::Neg => negate(dtype, x),
        UnaryOp::Abs => x.lt(0i64)?.where_cond(&negate(dtype, x)?, x),
        UnaryOp::Not => wrap(&(constant(x, -1i64)? - x)?, dtype),
        _ => bail!("integers have no {op:?}"),
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    match op {
        BinaryOp::Add => by_words(Tensor::add, dtype, left, right),
        BinaryOp::Sub => by_words(Tensor::sub, dtype, left, right),
        BinaryOp::Mul => multiply(dtype, left, right),
        BinaryOp::Div => {
            let quotient = replace(&(left / harmless(right)?)?, &right.eq(0i64)?, 0i64)?;
            right
                .eq(-1i64)?
                .where_cond(&negate(dtype, left)?, &quotient)
        }
        BinaryOp::Rem => {
            let divisor = harmless(right)?;
            left - ((left / &divisor)? * &divisor)?
        }
        BinaryOp::Min => left.minimum(right),
        BinaryOp::Max => left.maximum(right),
        _ => bail!("candle has no {op:?} of integers"),
    }
}

/// 1 in place of the divisors that can fail: 0, and -1, by which the lowest value overflows.
fn harmless(divisor: &Tensor) -> Result<Tensor> {
    replace(
        divisor,
        &either(&divisor.eq(0i64)?, &divisor.eq(-1i64)?)?,
        1i64,
    )
}

fn negate(dtype: DType, x: &Tensor) -> Result<Tensor> {
    by_words(Tensor::sub, dtype, &constant(x, 0i64)?, x)
}

/// Adds or subtracts.
fn by_words(
    op: fn(&Tensor, &Tensor) -> Result<Tensor>,
    dtype: DType,
    left: &Tensor,
    right: &Tensor,
) -> Result<Tensor> {
    if dtype != DType::I64 {
        return wrap(&op(left, right)?, dtype);
    }
    let ((left_high, left_low), (right_high, right_low)) = (split(left)?, split(right)?);
    join(&op(&left_high, &right_high)?, &op(&left_low, &right_low)?)
}

fn multiply(dtype: DType, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    // The product of two signed words fits in an i64; that of two unsigned ones may not.
    let (left_low, right_low) = (wrap(left, DType::I32)?, wrap(right, DType::I32)?);
    let low = (&left_low * &right_low)?;
    if dtype != DType::I64 {
        return wrap(&low, dtype);
    }
    // A low word that is read as negative has borrowed from the high one.
    let high_word = |x: &Tensor, low: &Tensor| {
        wrap(
            &(split(x)?.0 + low.lt(0i64)?.to_dtype(CandleDType::I64)?)?,
            DType::I32,
        )
    };
    let left_cross = low_word(&(high_word(left, &left_low)? * &right_low)?)?;
    let right_cross = low_word(&(high_word(right, &right_low)? * &left_low)?)?;
    join(&(left_cross + right_cross)?, &low)
}
