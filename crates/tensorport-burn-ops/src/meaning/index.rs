//! Indices of any integer dtype, and indices that address several axes at once.

use super::position_dtype;
use tensorport_runtime::{DType, Error, ReduceOp, Result, Tensor};

/// The dtype of positions in the integers `x`: its own, as in Burn, unless that is too narrow.
pub fn dtype_for(x: &Tensor) -> DType {
    if x.dtype().bytes_for(1) < 4 {
        DType::I32
    } else {
        x.dtype()
    }
}

/// The indices in a dtype that the runtime takes.
pub fn usable(indices: &Tensor) -> Result<Tensor> {
    indices.to_dtype(if indices.dtype() == DType::U64 {
        DType::I64
    } else {
        dtype_for(indices)
    })
}

/// Writes `values` at `indices` along `axis`, or combines them with what is there.
pub fn scatter(
    x: Tensor,
    axis: usize,
    indices: &Tensor,
    values: &Tensor,
    combine: Option<ReduceOp>,
) -> Result<Tensor> {
    match combine {
        Some(op) => x.scatter_reduce(axis, &usable(indices)?, values, op),
        None => x.scatter(axis, &usable(indices)?, values),
    }
}

/// As [`scatter`], where a vector of `indices` addresses whole slices.
pub fn select_assign(
    x: Tensor,
    axis: usize,
    indices: &Tensor,
    values: &Tensor,
    combine: Option<ReduceOp>,
) -> Result<Tensor> {
    x.size(axis)?;
    let (mut column, mut shape) = (vec![1; x.rank()], x.shape().to_vec());
    (column[axis], shape[axis]) = (indices.numel(), indices.numel());
    if values.shape() != shape {
        let rule = "the values must have one slice for each index";
        return Err(Error::shape_mismatch(
            "select_assign",
            &shape,
            values.shape(),
            rule,
        ));
    }
    let spread = usable(indices)?.reshape(column)?.broadcast_to(shape)?;
    scatter(x, axis, &spread, values, combine)
}

/// The slices of `x` that the tuples on the last axis of `indices` address.
pub fn gather_nd(x: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let (rows, positions) = as_rows("gather_nd", x, indices)?;
    let shape = [
        &indices.shape()[..indices.rank() - 1],
        &x.shape()[indices.size(-1)?..],
    ]
    .concat();
    // Burn has no tensors of rank 0.
    rows.index_select(0, &positions)?
        .reshape(if shape.is_empty() { vec![1] } else { shape })
}

/// As [`scatter`], where the tuples on the last axis of `indices` address slices.
pub fn scatter_nd(
    x: Tensor,
    indices: &Tensor,
    values: &Tensor,
    combine: Option<ReduceOp>,
) -> Result<Tensor> {
    let ((rows, positions), shape) = (as_rows("scatter_nd", &x, indices)?, x.shape().to_vec());
    // So that `rows` can be updated in place.
    drop(x);
    let values = values.reshape([positions.numel(), rows.size(1)?])?;
    let positions = positions.unsqueeze(1)?.broadcast_to(values.shape())?;
    scatter(rows, 0, &positions, &values, combine)?.reshape(shape)
}

/// `x` as a matrix, and the row that each tuple on the last axis of `indices` stands for.
fn as_rows(op: &'static str, x: &Tensor, indices: &Tensor) -> Result<(Tensor, Tensor)> {
    let Some((addressed, rest)) = x.shape().split_at_checked(indices.size(-1)?) else {
        return Err(Error::shape_mismatch(
            op,
            x.shape(),
            indices.shape(),
            "an index has too many parts",
        ));
    };
    let rows = x.reshape([addressed.iter().product::<usize>(), rest.iter().product()])?;
    let dtype = match dtype_for(indices) {
        DType::I32 => position_dtype(rows.size(0)?),
        _ => DType::I64,
    };
    let tuples = &indices.shape()[..indices.rank() - 1];
    let mut positions = Tensor::zeros(tuples, dtype, x.device())?;
    for (part, &size) in indices.to_dtype(dtype)?.unbind(-1)?.iter().zip(addressed) {
        // A part that is out of range must be an error, and not reach a neighbouring row.
        let stray = part
            .lt(0)?
            .logical_or(part.ge(size as u64)?)?
            .logical_or(positions.lt(0)?)?;
        positions = positions
            .mul(size as u64)?
            .add(part)?
            .masked_fill(&stray, -1)?;
    }
    Ok((rows, positions.flatten(0, -1)?))
}
