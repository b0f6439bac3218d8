//! Arg-reductions, scans and sorting, along the last axis.

use crate::formula::{Expr, index_dtype};
use crate::ops::{map, map_reduce};
use crate::{DType, ReduceOp, Result, Tensor};

/// The lowest position that holds the extreme. If that is NaN, only a NaN qualifies.
pub(super) fn arg_reduce(x: &Tensor, largest: bool) -> Result<Tensor> {
    let (last, size) = (&[x.rank() - 1], x.size(-1)?);
    let extreme = x.reduce(
        if largest {
            ReduceOp::Max
        } else {
            ReduceOp::Min
        },
        last,
        x.dtype(),
    )?;
    let positions = Tensor::iota(size, index_dtype(size), x.device())?;
    let args = [
        x.into(),
        (&extreme).into(),
        (&positions).into(),
        positions.number(size as u64),
    ];
    let first = map_reduce(ReduceOp::Min, last, &args, positions.dtype(), |x| {
        (x[0].eq(x[1]) | x[0].is_nan()).select(x[2], x[3])
    })?;
    first.to_dtype(DType::I64)?.squeeze(-1)
}

/// Doubles, with each pass, how far back every element has seen.
pub(super) fn scan(x: &Tensor, op: ReduceOp) -> Result<Tensor> {
    let size = x.size(-1)?;
    let mut running = x.to_dtype(x.dtype().compute_dtype())?;
    for reach in (0..usize::BITS)
        .map(|pass| 1 << pass)
        .take_while(|&reach| reach < size)
    {
        let (earlier, later) = (
            running.slice(-1, ..size - reach, 1)?,
            running.slice(-1, reach.., 1)?,
        );
        let combined = match op {
            ReduceOp::Sum => earlier.add(later),
            ReduceOp::Product => earlier.mul(later),
            ReduceOp::Max => earlier.maximum(later),
            ReduceOp::Min => earlier.minimum(later),
        }?;
        drop(earlier);
        running = running.slice_scatter(&combined, -1, reach.., 1)?;
    }
    running.to_dtype(x.dtype())
}

/// A bitonic network, in which an element's partner is a flip away. Positions break ties, and
/// keep the padding up to a power of two at the end.
pub(super) fn sort(x: &Tensor, descending: bool) -> Result<[Tensor; 2]> {
    let size = x.size(-1)?;
    let (rows, padded) = (x.numel() / size, size.next_power_of_two());
    let places = Tensor::iota(padded, index_dtype(padded), x.device())?;
    let values = x.reshaped(&[rows, size])?.pad(&[(0, padded - size)], 0)?;
    let mut pair = [values, places.broadcast_to([rows, padded])?];

    for stage in 0..padded.ilog2() {
        for step in (0..=stage).rev() {
            // The first step of a stage mirrors each block, and the others swap its halves.
            let (shape, flipped): (_, &[usize]) = (
                [rows, padded >> (step + 1), 2, 1 << step],
                if step == stage { &[2, 3] } else { &[2] },
            );
            let [values, positions] = [pair[0].reshaped(&shape)?, pair[1].reshaped(&shape)?];
            let (other_values, other_positions) = (values.flip(flipped)?, positions.flip(flipped)?);
            let (theirs, ours) = if descending {
                (&values, &other_values)
            } else {
                (&other_values, &values)
            };
            let half = places.narrow(0, 0, 2)?.unsqueeze(1)?;
            let args = [theirs, ours, &other_positions, &positions, &half].map(Into::into);
            let swap = map(
                &[&args[..], &[places.number(size as u64)]].concat(),
                DType::Bool,
                |x| {
                    let (before, after) = (is_below(x[0], x[1]), is_below(x[1], x[0]));
                    let values_decide = (before | after) & x[2].lt(x[5]) & x[3].lt(x[5]);
                    values_decide.select(before, x[2].lt(x[3])) ^ x[4].ne(0)
                },
            )?;
            pair = [
                swap.where_cond(&other_values, &values)?,
                swap.where_cond(&other_positions, &positions)?,
            ];
        }
    }
    let unpad = |tensor: &Tensor| {
        tensor
            .reshaped(&[rows, padded])?
            .narrow(1, 0, size)?
            .reshaped(x.shape())
    };
    Ok([unpad(&pair[0])?, unpad(&pair[1])?.to_dtype(DType::I64)?])
}

/// `<`, with NaN as the largest value.
fn is_below<'a>(left: Expr<'a>, right: Expr<'a>) -> Expr<'a> {
    left.lt(right) | (right.is_nan() & !left.is_nan())
}
