//! The scalar instructions, with tensorport's meaning where PyTorch's is another.

use super::unsigned::{self, is_held_signed, ordered};
use crate::TchResult;
use tch::Tensor;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, CompareOp, UnaryOp};

pub(super) fn unary(op: UnaryOp, dtype: DType, x: &Tensor) -> TchResult {
    match op {
        UnaryOp::Neg => x.f_neg(),
        UnaryOp::Abs if !dtype.is_signed() => Ok(x.shallow_clone()),
        UnaryOp::Abs => x.f_abs(),
        UnaryOp::Not => x.f_bitwise_not(),
        UnaryOp::Floor => x.f_floor(),
        UnaryOp::Ceil => x.f_ceil(),
        UnaryOp::Round => x.f_round(),
        UnaryOp::Trunc => x.f_trunc(),
        UnaryOp::Sqrt => x.f_sqrt(),
        UnaryOp::Exp => x.f_exp(),
        UnaryOp::Expm1 => x.f_expm1(),
        UnaryOp::Log => x.f_log(),
        UnaryOp::Log1p => x.f_log1p(),
        UnaryOp::Log2 => x.f_log2(),
        UnaryOp::Log10 => x.f_log10(),
        UnaryOp::Sin => x.f_sin(),
        UnaryOp::Cos => x.f_cos(),
        UnaryOp::Tanh => x.f_tanh(),
        UnaryOp::Erf => x.f_erf(),
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType, left: &Tensor, right: &Tensor) -> TchResult {
    let in_order = |pick: fn(&Tensor, &Tensor) -> TchResult| {
        ordered(
            &pick(&ordered(left, dtype)?, &ordered(right, dtype)?)?,
            dtype,
        )
    };
    match op {
        BinaryOp::Add => left.f_add(right),
        BinaryOp::Sub => left.f_sub(right),
        BinaryOp::Mul => left.f_mul(right),
        BinaryOp::Div if dtype.is_float() => left.f_div(right),
        BinaryOp::Div => divide(dtype, left, right),
        BinaryOp::Rem if dtype.is_float() => fmod(dtype, left, right),
        BinaryOp::Rem => {
            let rest = left.f_sub(&divide(dtype, left, right)?.f_mul(right)?)?;
            rest.f_masked_fill(&right.f_eq(0)?, 0)
        }
        BinaryOp::Pow if is_held_signed(dtype) => left.f_pow(&unsigned::exponent(right, dtype)?),
        BinaryOp::Pow => left.f_pow(right),
        BinaryOp::Min => in_order(Tensor::f_minimum),
        BinaryOp::Max => in_order(Tensor::f_maximum),
        BinaryOp::Atan2 => left.f_atan2(right),
        BinaryOp::And => left.f_bitwise_and_tensor(right),
        BinaryOp::Or => left.f_bitwise_or_tensor(right),
        BinaryOp::Xor => left.f_bitwise_xor_tensor(right),
        BinaryOp::Shl => left.f_bitwise_left_shift(right),
        BinaryOp::Shr if is_held_signed(dtype) => unsigned::shift_right(left, right, dtype),
        BinaryOp::Shr => left.f_bitwise_right_shift(right),
    }
}

pub(super) fn compare(op: CompareOp, dtype: DType, left: &Tensor, right: &Tensor) -> TchResult {
    match op {
        CompareOp::Eq => left.f_eq_tensor(right),
        CompareOp::Ne => left.f_ne_tensor(right),
        CompareOp::Lt => ordered(left, dtype)?.f_lt_tensor(&ordered(right, dtype)?),
        CompareOp::Le => ordered(left, dtype)?.f_le_tensor(&ordered(right, dtype)?),
    }
}

/// LibTorch throws on a zero divisor, and the processor traps on the lowest value by -1.
fn divide(dtype: DType, dividend: &Tensor, divisor: &Tensor) -> TchResult {
    let is_zero = divisor.f_eq(0)?;
    let divisor = divisor.f_masked_fill(&is_zero, 1)?;
    let quotient = if is_held_signed(dtype) {
        unsigned::divide(dividend, &divisor, dtype)?
    } else if dtype.is_signed() {
        let negates = divisor.f_eq(-1)?;
        let plain = dividend.f_div_tensor_mode(&divisor.f_masked_fill(&negates, 1)?, "trunc")?;
        dividend.f_neg()?.f_where_self(&negates, &plain)?
    } else {
        dividend.f_div_tensor_mode(&divisor, "trunc")?
    };
    quotient.f_masked_fill(&is_zero, 0)
}

/// LibTorch's vector `fmod` gives NaN when the quotient overflows, so the dividend is first reduced
/// by two large multiples of the divisor. One that overflows leaves it as it is.
fn fmod(dtype: DType, dividend: &Tensor, divisor: &Tensor) -> TchResult {
    let step = 2f64.powi(if dtype == DType::F64 { 700 } else { 100 });
    let large = divisor.f_mul_scalar(step)?;
    let larger = large.f_mul_scalar(step)?;
    dividend
        .f_fmod_tensor(&larger)?
        .f_fmod_tensor(&large)?
        .f_fmod_tensor(divisor)
}
