//! Casts by Rust's rules. LibTorch's own leave a float that is out of range undefined.

use super::unsigned;
use crate::TchResult;
use crate::memory::carrier;
use tch::{Kind, Tensor};
use tensorport_core::{DType, Scalar};

/// LibTorch rounds to a half between some steps, and on a GPU may accumulate in one.
pub(super) fn widen_half(x: &Tensor) -> TchResult {
    match x.f_kind()? {
        Kind::Half | Kind::BFloat16 => x.f_to_kind(Kind::Float),
        _ => Ok(x.shallow_clone()),
    }
}

pub(super) fn cast(x: &Tensor, from: DType, to: DType) -> TchResult {
    let wide_kind = carrier(to.compute_dtype(), x.device());
    let x = widen_half(x)?;
    let wide = match (from, to) {
        (_, DType::Bool) => x.f_ne(0)?,
        (_, DType::U64) if from.is_float() => saturate_to_u64(&x)?,
        _ if from.is_float() && to.is_integer() => saturate(&x, to)?,
        (DType::U64, _) if to.is_float() => u64_to_float(&x, wide_kind)?,
        _ if unsigned::is_held_signed(from) => unsigned::to_i64(&x, from)?,
        _ => x,
    };
    wide.f_to_kind(wide_kind)?
        .f_to_kind(carrier(to, wide.device()))
}

/// Floats as i64 in the range of `to`.
fn saturate(x: &Tensor, to: DType) -> TchResult {
    let limit = |infinity: f64| Scalar::from(infinity).cast(to).get::<i64>();
    let (lowest, highest) = (limit(f64::NEG_INFINITY), limit(f64::INFINITY));
    // The highest integer may be no float, but the power of two above it is.
    let is_over = x.f_ge(highest as f64 + 1.0)?;
    let inside = x.f_masked_fill(&is_over.f_logical_or(&x.f_isnan()?)?, 0)?;
    inside
        .f_clamp_min(lowest as f64)?
        .f_to_kind(Kind::Int64)?
        .f_masked_fill(&is_over, highest)
}

fn saturate_to_u64(x: &Tensor) -> TchResult {
    let top_bit = 2f64.powi(63);
    let upper = saturate(&x.f_sub_scalar(top_bit)?, DType::I64)?.f_bitwise_xor(i64::MIN)?;
    upper.f_where_self(&x.f_ge(top_bit)?, &saturate(x, DType::I64)?.f_clamp_min(0)?)
}

fn u64_to_float(x: &Tensor, kind: Kind) -> TchResult {
    // The half keeps the lost bit, so that it rounds as the whole would.
    let half = unsigned::halve(x, DType::U64)?.f_bitwise_or_tensor(&x.f_bitwise_and(1)?)?;
    half.f_to_kind(kind)?
        .f_mul_scalar(2)?
        .f_where_self(&x.f_lt(0)?, &x.f_to_kind(kind)?)
}
