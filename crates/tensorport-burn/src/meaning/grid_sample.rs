//! Sampling images at a grid of points, with PyTorch's meaning, which Burn follows.

use super::pixels::{Pixels, neighbours};
use super::resize::CUBIC;
use super::{sizes, widened};
use burn_backend::ops::{GridSampleOptions, GridSamplePaddingMode, InterpolateMode};
use tensorport_runtime::{Error, Result, Tensor};

const OP: &str = "grid_sample_2d";

/// `grid` is `[n, rows, columns, 2]`: each point's x and y, from -1 to 1 across the image.
pub(crate) fn sample(x: &Tensor, grid: &Tensor, options: &GridSampleOptions) -> Result<Tensor> {
    let shape @ [n, channels, rows, columns] = sizes(OP, x)?;
    let [_, grid_rows, grid_columns, _] = sizes(OP, grid)?;
    if grid.shape() != [n, grid_rows, grid_columns, 2] {
        return Err(Error::shape_mismatch(
            OP,
            x.shape(),
            grid.shape(),
            "each image needs a grid of pairs",
        ));
    }
    let points = widened(grid)?.reshape([n, 1, grid_rows * grid_columns, 2])?;
    let across = taps(&points.select(3, 0)?, columns, options)?;
    let images = widened(x)?.flatten(2, 3)?;
    let mut sum = Tensor::zeros([], images.dtype(), x.device())?;
    for (row, row_share) in taps(&points.select(3, 1)?, rows, options)? {
        for (column, column_share) in &across {
            let values = Pixels::new(shape, &row, column)?.read(&images)?;
            sum = sum.add(values.mul(row_share.mul(column_share)?)?)?;
        }
    }
    sum.to_dtype(x.dtype())?
        .reshape([n, channels, grid_rows, grid_columns])
}

/// The whole coordinates that each point takes along an axis of `size`, and their weights.
fn taps(point: &Tensor, size: usize, how: &GridSampleOptions) -> Result<Vec<(Tensor, Tensor)>> {
    let last = size as f64 - 1.0;
    let (start, span) = if how.align_corners {
        (0.0, last)
    } else {
        (-0.5, size as f64)
    };
    let at = point.add(1)?.mul(span / 2.0)?.add(start)?;
    let padded = |at: &Tensor| match how.padding_mode {
        GridSamplePaddingMode::Zeros => Ok(at.clone()),
        GridSamplePaddingMode::Reflection if span > 0.0 => {
            let from_far_edge = at.sub(start)?.remainder(2.0 * span)?.sub(span)?.abs()?;
            from_far_edge.rsub(start + span)?.clamp(0, last)
        }
        _ => at.clamp(0, last),
    };
    match how.mode {
        InterpolateMode::Nearest => Ok(vec![(padded(&at)?.round()?, at.ones_like()?)]),
        InterpolateMode::Bilinear => Ok(neighbours(&padded(&at)?)?.into()),
        InterpolateMode::Bicubic => {
            let tap = |(step, terms): (i32, [f64; 4])| {
                let whole = at.floor()?.add(step)?;
                let away = whole.sub(&at)?.abs()?;
                let horner = |sum: Tensor, &term| sum.mul(&away)?.add(term);
                Ok((
                    padded(&whole)?,
                    terms[1..]
                        .iter()
                        .try_fold(at.full_like(terms[0])?, horner)?,
                ))
            };
            (-1..)
                .zip([CUBIC[1], CUBIC[0], CUBIC[0], CUBIC[1]])
                .map(tap)
                .collect()
        }
        InterpolateMode::Lanczos3 => {
            Err(Error::invalid_argument(OP, "Lanczos3 is only for resizing"))
        }
    }
}
