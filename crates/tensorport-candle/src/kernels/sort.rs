//! Sorting rows, on the CPU. On a GPU candle's sort is not stable.

use super::array::Array;
use super::value;
use candle_core::{Result, Tensor};

/// The sorted elements and their positions.
pub(super) fn sort(input: &Array<'_>, descending: bool) -> Result<(Tensor, Tensor)> {
    let last = input.layout.rank() - 1;
    let keys = input.wide_values()?.contiguous()?;
    let order_of = |keys: &Tensor| keys.arg_sort_last_dim(!descending);
    let order = if input.dtype.is_float() {
        // candle's comparison has no place for a NaN, so a second sort moves those to their end.
        let rows = keys.reshape(((), input.shape()[last]))?;
        let is_nan = value::is_nan(&rows)?;
        let by_number = order_of(&value::replace(&rows, &is_nan, 0.0)?)?;
        by_number
            .gather(&order_of(&is_nan.gather(&by_number, 1)?)?, 1)?
            .reshape(keys.shape())?
    } else {
        order_of(&keys)?
    };
    Ok((input.stored()?.contiguous()?.gather(&order, last)?, order))
}
