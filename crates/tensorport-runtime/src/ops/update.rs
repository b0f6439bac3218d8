//! Copies, into a new tensor or into part of the caller's own.

use super::view::bounded;
use crate::dispatch::update;
use crate::{Error, Layout, Result, Tensor};
use std::ops::RangeBounds;
use std::slice;
use tensorport_core::Op;

impl Tensor {
    /// The same values side by side in row-major order, copied only if they are not already.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// The same values, contiguous in storage of their own.
    pub fn copy(&self) -> Result<Self> {
        let target =
            Self::unfilled(self.shape(), self.dtype(), self.device(), slice::from_ref(self))?;
        target.write(self, |whole| Ok(whole.clone()))
    }

    /// Contiguous from the start of a buffer.
    pub(crate) fn dense(&self) -> Result<Self> {
        if self.layout.is_dense() { Ok(self.clone()) } else { self.copy() }
    }

    /// Replaces every value with that of `source`, which is broadcast to this shape. It does not
    /// wait, and reuses this tensor's memory if nothing else holds it.
    pub fn copy_from(self, source: &Self) -> Result<Self> {
        self.expect_like("copy_from", source)?;
        self.write(source, |whole| Ok(whole.clone()))
    }

    /// Replaces the part that `ranges` select on the first axes with `source`, which is broadcast
    /// to it. It works in place if nothing else holds this tensor.
    ///
    /// ```
    /// # use tensorport_ndarray as _;
    /// # use tensorport_runtime::*;
    /// # let device = Device::auto()?;
    /// let one = Tensor::ones([], DType::I32, &device)?;
    /// let x = Tensor::zeros([2, 3], DType::I32, &device)?.slice_assign(&[1..2, 0..2], &one)?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 0, 0, 1, 1, 0]);
    /// # Ok::<(), tensorport_runtime::Error>(())
    /// ```
    pub fn slice_assign(self, ranges: &[impl RangeBounds<usize>], source: &Self) -> Result<Self> {
        self.expect_like("slice_assign", source)?;
        if ranges.len() > self.rank() {
            return Err(Error::invalid_shape(
                "slice_assign",
                self.shape(),
                format!("{} ranges are too many", ranges.len()),
            ));
        }
        self.write(source, |whole| {
            ranges.iter().enumerate().try_fold(whole.clone(), |part, (axis, range)| {
                part.slice(axis, bounded(range, whole.shape()[axis]), 1)
            })
        })
    }

    /// Replaces `self.slice(axis, range, step)` with `source`, which is broadcast to it. It works in
    /// place if nothing else holds this tensor.
    pub fn slice_scatter(
        self,
        source: &Self,
        axis: impl crate::Axis,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Self> {
        self.expect_like("slice_scatter", source)?;
        let axis = self.axis("slice_scatter", axis)?;
        self.write(source, |whole| whole.slice(axis, bounded(&range, whole.shape()[axis]), step))
    }

    /// Copies `source` to the `part` of this tensor's layout.
    pub(crate) fn write(
        mut self,
        source: &Self,
        part: impl FnOnce(&Layout) -> Result<Layout>,
    ) -> Result<Self> {
        if !self.is_writable() {
            self = self.copy()?;
        }
        let part = part(&self.layout)?;
        let source = source.broadcast_to(part.shape())?;
        update(&Op::Copy, &[source], self, part)
    }
}
