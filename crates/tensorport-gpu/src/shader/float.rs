//! The instructions on f32 and f64. Signs, NaN and order are read from the bits, which needs no
//! f64 on the device and no faith in its compiler.

use super::{Bits, SIGN, call, choose, elementary, from_number, is_wgsl, pair};
use super::{to_number, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, UnaryOp};

#[cube]
pub(super) fn abs(value: Bits, #[comptime] dtype: DType) -> Bits {
    match dtype {
        DType::F64 => Bits {
            low: value.low,
            high: value.high & !SIGN,
        },
        _ => word(value.low & !SIGN),
    }
}

#[cube]
pub(super) fn has_sign(value: Bits, #[comptime] dtype: DType) -> bool {
    if comptime![dtype == DType::F64] {
        value.high >= SIGN
    } else {
        value.low >= SIGN
    }
}

#[cube]
pub(super) fn is_nan(value: Bits, #[comptime] dtype: DType) -> bool {
    let size = abs(value, dtype);
    match dtype {
        DType::F64 => pair::less(
            Bits {
                low: 0u32,
                high: 0x7ff0_0000u32,
            },
            size,
            false,
        ),
        _ => size.low > 0x7f80_0000u32,
    }
}

/// A signed integer that is ordered as an f64 is, and is the same for both zeros.
#[cube]
fn rank(value: Bits) -> Bits {
    pair::negate_if(has_sign(value, DType::F64), abs(value, DType::F64))
}

#[cube]
fn both_numbers(a: Bits, b: Bits, #[comptime] dtype: DType) -> bool {
    let first = is_nan(a, dtype);
    let second = is_nan(b, dtype);
    !first && !second
}

#[cube]
pub(super) fn less(a: Bits, b: Bits, #[comptime] dtype: DType) -> bool {
    let below = match dtype {
        DType::F64 => pair::less(rank(a), rank(b), true),
        _ => f32::reinterpret(a.low) < f32::reinterpret(b.low),
    };
    let careful = is_wgsl().comptime() || dtype == DType::F64;
    if careful {
        let numbers = both_numbers(a, b, dtype);
        below && numbers
    } else {
        below
    }
}

#[cube]
pub(super) fn equal(a: Bits, b: Bits, #[comptime] dtype: DType) -> bool {
    let same = pair::equal(a, b);
    let zeros = pair::is_zero(abs(
        Bits {
            low: a.low | b.low,
            high: a.high | b.high,
        },
        dtype,
    ));
    let nan = is_nan(a, dtype);
    (same && !nan) || zeros
}

#[cube]
pub(super) fn unary(#[comptime] op: UnaryOp, a: Bits, #[comptime] dtype: DType) -> Bits {
    let wgsl = is_wgsl().comptime();
    match op {
        UnaryOp::Neg if dtype == DType::F64 => Bits {
            low: a.low,
            high: a.high ^ SIGN,
        },
        UnaryOp::Neg => word(a.low ^ SIGN),
        UnaryOp::Abs => abs(a, dtype),
        _ if wgsl => word(elementary::unary(op, a.low)),
        _ if dtype == DType::F64 => library_unary::<f64>(op, a, dtype),
        _ => library_unary::<f32>(op, a, dtype),
    }
}

#[cube]
pub(super) fn binary(#[comptime] op: BinaryOp, a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let wgsl = is_wgsl().comptime();
    match op {
        BinaryOp::Min => pick(less(b, a, dtype), a, b, dtype),
        BinaryOp::Max => pick(less(a, b, dtype), a, b, dtype),
        BinaryOp::Div if wgsl => word(elementary::divide(a.low, b.low)),
        BinaryOp::Rem if wgsl => word(elementary::remainder(a.low, b.low)),
        BinaryOp::Pow if wgsl => word(elementary::power(a.low, b.low)),
        BinaryOp::Atan2 if wgsl => word(elementary::angle(a.low, b.low)),
        _ if dtype == DType::F64 => library_binary::<f64>(op, a, b, dtype),
        _ => library_binary::<f32>(op, a, b, dtype),
    }
}

/// `b` if it is better or NaN, else `a`.
#[cube]
fn pick(better: bool, a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    let nan = is_nan(b, dtype);
    choose(better || nan, b, a)
}

fn name_in_c(op: UnaryOp) -> &'static str {
    match op {
        UnaryOp::Round => "rint",
        same => same.into(),
    }
}

#[cube]
fn library_unary<F: Float>(#[comptime] op: UnaryOp, a: Bits, #[comptime] dtype: DType) -> Bits {
    from_number::<F>(
        call::<F, F>(comptime![name_in_c(op)], to_number::<F>(a, dtype)),
        dtype,
    )
}

#[cube]
fn library_binary<F: Float>(
    #[comptime] op: BinaryOp,
    a: Bits,
    b: Bits,
    #[comptime] dtype: DType,
) -> Bits {
    let left = to_number::<F>(a, dtype);
    let right = to_number::<F>(b, dtype);
    let result = match op {
        BinaryOp::Add => left + right,
        BinaryOp::Sub => left - right,
        BinaryOp::Mul => left * right,
        BinaryOp::Div => left / right,
        BinaryOp::Rem => left % right,
        BinaryOp::Pow => left.powf(right),
        BinaryOp::Atan2 => left.atan2(right),
        _ => left,
    };
    from_number::<F>(result, dtype)
}
