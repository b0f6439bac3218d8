//! u16, u32 and u64, whose bits are held in signed integers. Addition, multiplication and most bit
//! operations are the same for both; the rest are here.

use crate::TchResult;
use tch::{Kind, Tensor};
use tensorport_core::DType;

pub(super) fn is_held_signed(dtype: DType) -> bool {
    matches!(dtype, DType::U16 | DType::U32 | DType::U64)
}

/// The top bit alone, as the signed integer of that width.
fn top_bit(dtype: DType) -> i64 {
    -1 << (8 * dtype.bytes_for(1) - 1)
}

/// Values of any dtype, such that LibTorch puts them in their order. It is its own inverse.
pub(super) fn ordered(x: &Tensor, dtype: DType) -> TchResult {
    if is_held_signed(dtype) {
        x.f_bitwise_xor(top_bit(dtype))
    } else {
        Ok(x.shallow_clone())
    }
}

/// Integers of any dtype as i64, to which only a u64 wraps.
pub(super) fn to_i64(x: &Tensor, dtype: DType) -> TchResult {
    let wide = x.f_to_kind(Kind::Int64)?;
    match dtype {
        DType::U16 => wide.f_bitwise_and(i64::from(u16::MAX)),
        DType::U32 => wide.f_bitwise_and(i64::from(u32::MAX)),
        _ => Ok(wide),
    }
}

/// Half of `x`, which is never negative as a signed integer.
pub(super) fn halve(x: &Tensor, dtype: DType) -> TchResult {
    x.f_bitwise_right_shift_tensor_scalar(1)?
        .f_bitwise_and(!top_bit(dtype))
}

pub(super) fn shift_right(x: &Tensor, count: &Tensor, dtype: DType) -> TchResult {
    let shifted = halve(x, dtype)?.f_bitwise_right_shift(&count.f_sub_scalar(1)?)?;
    x.f_where_self(&count.f_eq(0)?, &shifted)
}

/// An exponent that gives the same powers and is not negative as a signed integer. Wrapped powers
/// of an odd base repeat with a period that divides the second bit from the top, and those of an
/// even base are 0 long before.
pub(super) fn exponent(x: &Tensor, dtype: DType) -> TchResult {
    let second_bit = -(top_bit(dtype) / 2);
    x.f_bitwise_and(!top_bit(dtype))?
        .f_bitwise_or(second_bit)?
        .f_where_self(&x.f_lt(0)?, x)
}

/// Twice the quotient of half the dividend is right or one too small. No divisor is 0.
pub(super) fn divide(dividend: &Tensor, divisor: &Tensor, dtype: DType) -> TchResult {
    // A divisor with its top bit set goes at most once into anything.
    let is_huge = divisor.f_lt(0)?;
    let half = halve(dividend, dtype)?.f_div_tensor_mode(divisor, "trunc")?;
    let guess = half.f_masked_fill(&is_huge, 0)?.f_mul_scalar(2)?;
    let rest = dividend.f_sub(&guess.f_mul(divisor)?)?;
    guess.f_add(&ordered(&rest, dtype)?.f_ge_tensor(&ordered(divisor, dtype)?)?)
}
