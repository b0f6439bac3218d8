//! Reducing the last axes.

use super::array::Array;
use super::{integer, map, value};
use candle_core::{Result, Tensor};
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, ReduceOp};

/// candle's CPU adds terms one after another, which stays accurate for only so many.
const BLOCK: usize = 64;

pub(super) fn reduce(input: &Array<'_>, op: ReduceOp, rows: usize) -> Result<Tensor> {
    let dtype = input.dtype;
    let x = input
        .wide_values()?
        .reshape((rows, input.layout.numel() / rows))?;
    match op {
        ReduceOp::Sum => sum(x, dtype),
        // Partial products may leave the range of f32 though the whole does not.
        ReduceOp::Product if dtype.is_float() => {
            product(value::widest(&x)?, dtype)?.to_dtype(x.dtype())
        }
        ReduceOp::Product => product(x, dtype),
        ReduceOp::Max => with_nans(x.max(1)?, &x),
        ReduceOp::Min => with_nans(x.min(1)?, &x),
    }
}

fn sum(mut x: Tensor, dtype: DType) -> Result<Tensor> {
    while let (rows, length @ 2..) = x.dims2()? {
        let (block, blocks) = (length.min(BLOCK), length.div_ceil(BLOCK));
        let terms = x.pad_with_zeros(1, 0, blocks * block - length)?;
        let terms = terms.reshape((rows, blocks, block))?;
        x = match dtype.is_float() {
            true => terms.sum(2)?,
            false => integer::wrapping_sum(&terms, dtype, |terms| terms.sum(2))?,
        };
    }
    Ok(x)
}

/// candle has no product, so each pass multiplies one half of a row by the other.
fn product(mut x: Tensor, dtype: DType) -> Result<Tensor> {
    while let (_, length @ 2..) = x.dims2()? {
        let half = length / 2;
        let (first, second) = (x.narrow(1, 0, half)?, x.narrow(1, half, half)?);
        let paired = map::binary(BinaryOp::Mul, dtype, &first, &second)?;
        x = match length % 2 {
            0 => paired,
            _ => Tensor::cat(&[paired, x.narrow(1, length - 1, 1)?.contiguous()?], 1)?,
        };
    }
    Ok(x)
}

/// candle's extremes pass over a NaN.
fn with_nans(extremes: Tensor, x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_int() {
        return Ok(extremes);
    }
    value::replace(&extremes, &value::is_nan(x)?.max(1)?, f64::NAN)
}
