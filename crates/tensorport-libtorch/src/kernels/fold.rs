//! Reductions, scans and sorts, on the last axes.

use super::{array::Array, unsigned::ordered};
use crate::TchResult;
use tch::{Kind, Tensor};
use tensorport_core::DType;
use tensorport_core::op::ReduceOp;

/// `x` holds no halves. Naming its dtype keeps LibTorch from promoting integers.
pub(super) fn reduce(x: &Tensor, dtype: DType, op: ReduceOp, axes: usize) -> TchResult {
    let (kind, folded) = (x.f_kind()?, Vec::from_iter(-(axes as i64)..0));
    match op {
        ReduceOp::Sum => x.f_sum_dim_intlist(&folded[..], false, kind),
        ReduceOp::Product => x.f_flatten(folded[0], -1)?.f_prod_dim_int(-1, false, kind),
        ReduceOp::Max => ordered(&ordered(x, dtype)?.f_amax(folded, false)?, dtype),
        ReduceOp::Min => ordered(&ordered(x, dtype)?.f_amin(folded, false)?, dtype),
    }
}

/// The elements as numbers in their order. LibTorch finds no extreme's position among `bool`s.
fn keys(x: &Array<'_>) -> TchResult {
    match x.dtype {
        DType::Bool => x.whole()?.f_to_kind(Kind::Uint8),
        _ => ordered(&x.wide()?, x.dtype),
    }
}

pub(super) fn arg_reduce(x: &Array<'_>, largest: bool) -> TchResult {
    if largest {
        keys(x)?.f_argmax(-1, false)
    } else {
        keys(x)?.f_argmin(-1, false)
    }
}

pub(super) fn scan(x: &Array<'_>, op: ReduceOp) -> TchResult {
    let wide = x.wide()?;
    match op {
        ReduceOp::Sum => wide.f_cumsum(-1, wide.f_kind()?),
        ReduceOp::Product => wide.f_cumprod(-1, wide.f_kind()?),
        ReduceOp::Max => ordered(&ordered(&wide, x.dtype)?.f_cummax(-1)?.0, x.dtype),
        ReduceOp::Min => ordered(&ordered(&wide, x.dtype)?.f_cummin(-1)?.0, x.dtype),
    }
}

/// The values and their positions.
pub(super) fn sort(x: &Array<'_>, descending: bool) -> TchResult<(Tensor, Tensor)> {
    let positions = keys(x)?.f_argsort_stable(true, -1, descending)?;
    Ok((x.whole()?.f_gather(-1, &positions, false)?, positions))
}
