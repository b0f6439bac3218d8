//! Gathers and scatters. candle sees each operand as `[before, axis, after]`.

use super::array::{Array, Failure};
use super::{map, value};
use candle_core::{DType as CandleDType, Result, Tensor};
use tensorport_core::op::ReduceOp;
use tensorport_core::{DType, Error};

/// The distinct indices, all in range. candle itself takes the largest index to mean "skip", and
/// on a GPU does not survive a bad one.
pub(super) fn checked(
    op: &'static str,
    indices: &Array<'_>,
    size: usize,
    status: Option<&Tensor>,
) -> std::result::Result<Tensor, Failure> {
    let distinct = indices.distinct_values()?;
    let mut list = distinct.reshape(distinct.elem_count())?;
    let is_bad = value::either(&list.lt(0i64)?, &list.ge(size as i64)?)?;
    let any_bad = is_bad.max_keepdim(0)?;
    if let Some(status) = status {
        let flag = any_bad
            .to_dtype(CandleDType::U32)?
            .maximum(&status.narrow(0, 0, 1)?)?;
        status.slice_set(&flag, 0, 0)?;
        list = value::replace(&list, &is_bad, 0i64)?;
    } else if any_bad.to_vec1::<u8>()? != [0] {
        let first = is_bad.argmax(0)?.to_scalar::<u32>()?;
        return Err(
            Error::index_out_of_range(op, list.get(first as usize)?.to_scalar()?, size).into(),
        );
    }
    Ok(list.reshape(distinct.shape())?)
}

fn around(x: &Tensor, axis: usize) -> Result<Tensor> {
    let count = |sizes: &[usize]| sizes.iter().product::<usize>();
    x.reshape((
        count(&x.dims()[..axis]),
        x.dims()[axis],
        count(&x.dims()[axis + 1..]),
    ))
}

pub(super) fn gather(
    source: &Array<'_>,
    indices: &Tensor,
    axis: usize,
    shape: &[usize],
) -> Result<Tensor> {
    let source = around(&source.stored()?, axis)?;
    let picks_rows = indices.elem_count() == shape[axis] && indices.dims()[axis] == shape[axis];
    match picks_rows {
        true => source.index_select(&indices.reshape(shape[axis])?, 1),
        false => source.gather(&around(&indices.broadcast_as(shape)?, axis)?, 1),
    }
}

/// candle walks the axis in order on every device, so the last assignment wins and sums repeat.
pub(super) fn scatter(
    output: &Array<'_>,
    source: &Array<'_>,
    indices: &Tensor,
    axis: usize,
    combine: Option<ReduceOp>,
    unique: bool,
) -> Result<()> {
    let whole = output
        .flat
        .narrow(0, 0, output.layout.numel())?
        .reshape(output.shape())?;
    let (target, dtype) = (around(&whole, axis)?, output.dtype);
    let indices = around(&indices.broadcast_as(source.shape())?, axis)?;
    let Some(op) = combine else {
        return target.scatter_set(&indices, &around(&source.stored()?, axis)?, 1);
    };
    let updates = around(&source.wide_values()?, axis)?;
    if op == ReduceOp::Sum && matches!(dtype, DType::F32 | DType::F64) {
        return target.scatter_add_set(&indices, &updates, 1);
    }
    let (indices, updates) = if unique {
        (indices, updates)
    } else {
        reduce_segments(&indices, &updates, op, dtype)?
    };
    let current = value::widen_half(&value::load(&target.gather(&indices, 1)?, dtype)?)?;
    let totals = map::binary(op.binary(), dtype, &current, &updates)?;
    target.scatter_set(&indices, &totals.to_dtype(target.dtype())?, 1)
}

/// Sorts the updates by index and reduces each run of equal indices, so that its last holds the
/// total.
fn reduce_segments(
    indices: &Tensor,
    updates: &Tensor,
    op: ReduceOp,
    dtype: DType,
) -> Result<(Tensor, Tensor)> {
    let swap_axes = |x: &Tensor| x.t()?.contiguous();
    let (indices, length) = (swap_axes(indices)?, updates.dim(1)?);
    let order = indices.arg_sort_last_dim(true)?;
    let (indices, totals) = (
        indices.gather(&order, 2)?,
        swap_axes(updates)?.gather(&order, 2)?,
    );
    // Each pass doubles how far back an element has seen.
    for reach in (0..usize::BITS)
        .map(|pass| 1 << pass)
        .take_while(|&reach| reach < length)
    {
        let earlier = |x: &Tensor| x.narrow(2, 0, length - reach);
        let later = |x: &Tensor| x.narrow(2, reach, length - reach);
        let combined = map::binary(op.binary(), dtype, &earlier(&totals)?, &later(&totals)?)?;
        let is_same_run = earlier(&indices)?.eq(&later(&indices)?)?;
        totals.slice_set(
            &is_same_run.where_cond(&combined, &later(&totals)?)?,
            2,
            reach,
        )?;
    }
    Ok((swap_axes(&indices)?, swap_axes(&totals)?))
}
