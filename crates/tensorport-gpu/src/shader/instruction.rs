//! The scalar instructions, with the meaning that [`Element`](tensorport_core::Element) gives them.
//! Halves are cast to f32 first.

use super::{Bits, float, from_number, integer, pair, to_number};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, CompareOp, UnaryOp};

#[cube]
pub(crate) fn unary(#[comptime] op: UnaryOp, a: Bits, #[comptime] dtype: DType) -> Bits {
    if dtype.is_float() {
        float::unary(op, a, dtype)
    } else {
        integer::unary(op, a, dtype)
    }
}

#[cube]
pub(crate) fn binary(#[comptime] op: BinaryOp, a: Bits, b: Bits, #[comptime] dtype: DType) -> Bits {
    if dtype.is_float() {
        float::binary(op, a, b, dtype)
    } else {
        integer::binary(op, a, b, dtype)
    }
}

#[cube]
pub(crate) fn compare(
    #[comptime] op: CompareOp,
    a: Bits,
    b: Bits,
    #[comptime] dtype: DType,
) -> bool {
    match op {
        CompareOp::Eq if dtype.is_float() => float::equal(a, b, dtype),
        CompareOp::Eq => pair::equal(a, b),
        CompareOp::Ne => !compare(CompareOp::Eq, a, b, dtype),
        CompareOp::Lt if dtype.is_float() => float::less(a, b, dtype),
        CompareOp::Lt => integer::less(a, b, dtype),
        CompareOp::Le if dtype.is_float() => {
            let below = float::less(a, b, dtype);
            let same = float::equal(a, b, dtype);
            below || same
        }
        CompareOp::Le => !integer::less(b, a, dtype),
    }
}

#[cube]
pub(crate) fn is_nan(a: Bits, #[comptime] dtype: DType) -> bool {
    if dtype.is_float() {
        float::is_nan(a, dtype)
    } else {
        false.runtime()
    }
}

/// [`unary`] on an `f32` or an `f64`.
#[cube]
pub(crate) fn apply<F: Float>(#[comptime] op: UnaryOp, number: F) -> F {
    let size = F::size().comptime();
    let dtype = comptime![if size == 8 { DType::F64 } else { DType::F32 }];
    to_number::<F>(unary(op, from_number::<F>(number, dtype), dtype), dtype)
}
