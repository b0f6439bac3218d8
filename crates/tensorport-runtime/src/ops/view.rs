//! Views, which share storage and copy nothing.

use crate::args::{Dims, from_end, resolve_axes, resolve_axis, resolve_shape};
use crate::{Axes, Axis, Error, Layout, NewShape, Result, Tensor};
use std::ops::{Bound, Range, RangeBounds};

impl Tensor {
    /// The same elements in the same order under another shape, of which one size may be -1.
    /// It is a view when it can be, and else a copy.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
    /// assert_eq!(x.reshape([-1, 2])?.shape(), [3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reshape(&self, shape: impl NewShape) -> Result<Self> {
        self.reshaped(&resolve_shape(shape, self.shape())?)
    }

    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        match self.layout.reshape(shape)? {
            Some(layout) => Ok(self.view(layout)),
            None => Ok(self.dense()?.view(Layout::dense(shape)?)),
        }
    }

    /// Merges the axes from `first` to `last`, both included.
    pub fn flatten(&self, first: impl Axis, last: impl Axis) -> Result<Self> {
        let shape = if self.rank() == 0 { &[1] } else { self.shape() };
        let (first, last) = (
            resolve_axis("flatten", first, shape.len())?,
            resolve_axis("flatten", last, shape.len())?,
        );
        if first > last {
            return Err(Error::invalid_argument(
                "flatten",
                format!("axis {first} comes after axis {last}"),
            ));
        }
        self.reshaped(
            &[&shape[..first], &[shape[first..=last].iter().product()], &shape[last + 1..]]
                .concat(),
        )
    }

    /// Removes those of `axes` that have size 1.
    pub fn squeeze(&self, axes: impl Axes) -> Result<Self> {
        let axes = resolve_axes("squeeze", axes, self.rank())?;
        let kept = self
            .shape()
            .iter()
            .enumerate()
            .filter(|&(axis, &size)| size != 1 || !axes.contains(&axis));
        self.reshaped(&kept.map(|(_, &size)| size).collect::<Dims>())
    }

    /// Inserts an axis of size 1, which becomes axis `axis` of the result.
    pub fn unsqueeze(&self, axis: impl Axis) -> Result<Self> {
        let mut shape = Dims::from_slice(self.shape());
        shape.insert(resolve_axis("unsqueeze", axis, self.rank() + 1)?, 1);
        self.reshaped(&shape)
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: impl Axes) -> Result<Self> {
        Ok(self.view(self.layout.permute(&resolve_axes("permute", order, self.rank())?)?))
    }

    /// Swaps two axes.
    pub fn transpose(&self, first: impl Axis, second: impl Axis) -> Result<Self> {
        let mut order: Dims = (0..self.rank()).collect();
        order.swap(self.axis("transpose", first)?, self.axis("transpose", second)?);
        Ok(self.view(self.layout.permute(&order)?))
    }

    /// Swaps the last two axes. A tensor with fewer stays as it is.
    pub fn t(&self) -> Result<Self> {
        if self.rank() < 2 { Ok(self.clone()) } else { self.transpose(-2, -1) }
    }

    /// Moves axis `source` to be axis `destination`, and keeps the order of the others.
    pub fn movedim(&self, source: impl Axis, destination: impl Axis) -> Result<Self> {
        let mut order: Dims = (0..self.rank()).collect();
        let moved = order.remove(self.axis("movedim", source)?);
        order.insert(self.axis("movedim", destination)?, moved);
        Ok(self.view(self.layout.permute(&order)?))
    }

    /// Expands to `shape` by NumPy's rule.
    #[doc(alias = "expand")]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(self.view(self.layout.broadcast_to(shape.as_ref())?))
    }

    /// `length` elements of `axis`, from `start` on.
    pub fn narrow(&self, axis: impl Axis, start: usize, length: usize) -> Result<Self> {
        let axis = self.axis("narrow", axis)?;
        if start.saturating_add(length) > self.shape()[axis] {
            let reason = format!("axis {axis} has no {length} elements from {start} on");
            return Err(Error::invalid_shape("narrow", self.shape(), reason));
        }
        self.slice(axis, start..start + length, 1)
    }

    /// Every `step`th element of `range` along `axis`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
    /// assert_eq!(x.slice(-1, .., 2)?.to_vec::<f32>()?, [1., 3., 4., 6.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn slice(
        &self,
        axis: impl Axis,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Self> {
        let axis = self.axis("slice", axis)?;
        Ok(self.view(self.layout.slice(axis, bounded(&range, self.shape()[axis]), step)?))
    }

    /// Element `index` of `axis`, without that axis. A negative index counts from the end.
    pub fn select(&self, axis: impl Axis, index: impl Axis) -> Result<Self> {
        let axis = self.axis("select", axis)?;
        let size = self.shape()[axis];
        let index = from_end(index, size)
            .map_err(|index| Error::index_out_of_range("select", index, size))?;
        self.narrow(axis, index, 1)?.squeeze(axis)
    }

    /// Reverses `axes`.
    pub fn flip(&self, axes: impl Axes) -> Result<Self> {
        let axes = resolve_axes("flip", axes, self.rank())?;
        Ok(self.view(axes.iter().try_fold(self.layout.clone(), |layout, &axis| layout.flip(axis))?))
    }

    /// Windows of `size` elements, `step` apart along `axis`. A new last axis runs through a window.
    pub fn unfold(&self, axis: impl Axis, size: usize, step: usize) -> Result<Self> {
        Ok(self.view(self.layout.windows(self.axis("unfold", axis)?, size, step)?))
    }

    /// The diagonal of the last two axes, `offset` places above the main one, as one last axis.
    pub fn diagonal(&self, offset: isize) -> Result<Self> {
        let rows = self.axis("diagonal", -2)?;
        let shifted = if offset < 0 { rows } else { rows + 1 };
        let corner =
            self.slice(shifted, offset.unsigned_abs().min(self.shape()[shifted]).., 1)?.layout;
        let (shape, strides) = (corner.shape(), corner.strides());
        let shape = [&shape[..rows], &[shape[rows].min(shape[rows + 1])]].concat();
        let strides = [&strides[..rows], &[strides[rows].wrapping_add(strides[rows + 1])]].concat();
        Ok(self.view(Layout::new(&shape, &strides, corner.offset())?))
    }
}

/// `range` with its open ends closed for an axis of `size`.
pub(super) fn bounded(range: &impl RangeBounds<usize>, size: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => size,
    };
    start..end
}
