//! Reading and writing images at computed coordinates, where some lie outside.

use super::position_dtype;
use tensorport_runtime::{Result, Tensor};

/// Some pixels of each image in `[n, channels, rows, columns]`, the same in every channel.
pub(super) struct Pixels {
    /// `[n, channels, count]`, in row-major order, and 0 for a pixel outside.
    positions: Tensor,
    outside: Tensor,
}

impl Pixels {
    /// `row` and `column` are whole floats of `[n, 1, count]`.
    pub(super) fn new(images: [usize; 4], row: &Tensor, column: &Tensor) -> Result<Self> {
        let [n, channels, rows, columns] = images;
        let within = |at: &Tensor, size: usize| at.ge(0)?.logical_and(at.lt(size as u64)?);
        let outside = within(row, rows)?
            .logical_and(within(column, columns)?)?
            .logical_not()?;
        let dtype = position_dtype(rows * columns);
        let positions = row
            .to_dtype(dtype)?
            .mul(columns as u64)?
            .add(column.to_dtype(dtype)?)?;
        let positions = positions.masked_fill(&outside, 0)?;
        Ok(Self {
            positions: positions.broadcast_to([n, channels, row.size(2)?])?,
            outside,
        })
    }

    /// Their values in `[n, channels, rows × columns]`, or 0 outside.
    pub(super) fn read(&self, images: &Tensor) -> Result<Tensor> {
        images
            .gather(2, &self.positions)?
            .masked_fill(&self.outside, 0)
    }

    /// Adds `values` to those that are inside `[n, channels, rows × columns]`.
    pub(super) fn add(&self, images: Tensor, values: &Tensor) -> Result<Tensor> {
        images.scatter_add(2, &self.positions, &values.masked_fill(&self.outside, 0)?)
    }
}

/// The whole coordinates on each side of `at`, each with its share in linear interpolation.
pub(super) fn neighbours(at: &Tensor) -> Result<[(Tensor, Tensor); 2]> {
    let low = at.floor()?;
    let (high, share) = (low.add(1)?, at.sub(&low)?);
    Ok([(low, share.rsub(1)?), (high, share)])
}
