//! Views, which share storage and copy nothing.

use crate::args::{Numbers, from_end, resolve_axes, resolve_axis, resolve_shape};
use crate::graph::{Slice, View};
use crate::op_error::{THIS_OP, invalid_argument, invalid_shape};
use crate::size::{Size, has_symbols, picked, spliced, to_dims, with_dims};
use crate::trace::Tracer;
use crate::{Axes, Axis, Bindings, Dim, Error, NewShape, Result, Tensor};
use std::ops::{Bound, Range, RangeBounds};

#[tensorport_macros::tensor_ops]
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
        let (sizes, inferred) = resolve_shape(shape, self.layout.shape())?;
        self.reshaped_inferring(&sizes, inferred)
    }

    /// The `inferred` axis takes the symbols that are left over.
    fn reshaped_inferring(&self, sizes: &[usize], inferred: Option<usize>) -> Result<Self> {
        let Some(axis) = inferred.filter(|_| !self.symbolic_dims().is_empty()) else {
            return self.reshaped(sizes);
        };
        let mut dims = to_dims(sizes);
        let others: Dim = dims[..axis].iter().chain(&dims[axis + 1..]).product();
        let rest = self
            .symbolic_dims()
            .iter()
            .product::<Dim>()
            .exact_div(&others);
        dims[axis] = rest.unwrap_or(sizes[axis].into());
        self.reshaped(&dims)
    }

    /// Takes or traces a view.
    pub(crate) fn rearranged(&self, view: View) -> Result<Self> {
        match Tracer::of_view(self, &view) {
            Some(tracer) => tracer.view(self, view),
            None => self.rearranged_at(&view, Bindings::NONE),
        }
    }

    /// Takes or traces a view, all of whose symbols `bindings` has.
    pub(crate) fn rearranged_at(&self, view: &View, bindings: &Bindings) -> Result<Self> {
        if let Some(tracer) = Tracer::of_placeholder(self) {
            return tracer.view(self, view.resolved(bindings));
        }
        match view.apply(&self.layout, bindings)? {
            Some(layout) => Ok(self.view(layout)),
            None if crate::lower::Lowering::is_current() => {
                self.remembered_copy()?.rearranged_at(view, bindings)
            }
            None => self.copy()?.rearranged_at(view, bindings),
        }
    }

    // The next four spare a real tensor the cost of a `View`.

    #[inline]
    pub(crate) fn reshaped(&self, dims: &[impl Size]) -> Result<Self> {
        if self.placeholder().is_none()
            && !has_symbols(dims)
            && let Some(layout) = self.layout.reshape(&Size::numbers(dims)?)?
        {
            return Ok(self.view(layout));
        }
        self.rearranged(View::Reshape(to_dims(dims)))
    }

    #[inline]
    pub(crate) fn expanded(&self, dims: &[impl Size]) -> Result<Self> {
        match self.placeholder().is_none() && !has_symbols(dims) {
            true => Ok(self.view(self.layout.broadcast_to(&Size::numbers(dims)?)?)),
            false => self.rearranged(View::Broadcast(to_dims(dims))),
        }
    }

    pub(super) fn permuted(&self, order: &[usize]) -> Result<Self> {
        match self.placeholder() {
            None => Ok(self.view(self.layout.permute(order)?)),
            Some(_) => self.rearranged(View::Permute(order.into())),
        }
    }

    pub(super) fn sliced(&self, slice: Slice) -> Result<Self> {
        match (self.placeholder(), slice.start.fixed(), slice.end.fixed()) {
            (None, Some(start), Some(end)) => {
                Ok(self.view(self.layout.slice(slice.axis, start..end, slice.step)?))
            }
            _ => self.rearranged(View::Slice(slice)),
        }
    }

    /// Merges the axes from `first` to `last`, both included.
    pub fn flatten(&self, first: impl Axis, last: impl Axis) -> Result<Self> {
        let rank = self.rank().max(1);
        let (first, last) = (resolve_axis(first, rank)?, resolve_axis(last, rank)?);
        if first > last {
            return Err(invalid_argument(format!(
                "axis {first} comes after axis {last}"
            )));
        }
        self.merged(first..self.rank().min(last + 1))
    }

    /// Makes one axis of `axes`, which has size 1 if they are none.
    pub(super) fn merged(&self, axes: Range<usize>) -> Result<Self> {
        with_dims!(self, |dims| {
            self.reshaped(&spliced(dims, axes.clone(), &[Size::product(&dims[axes])]))
        })
    }

    /// Removes those of `axes` that have size 1.
    pub fn squeeze(&self, axes: impl Axes) -> Result<Self> {
        self.squeezed(&resolve_axes(axes, self.rank())?)
    }

    pub(super) fn squeezed(&self, axes: &[usize]) -> Result<Self> {
        let kept =
            (0..self.rank()).filter(|&axis| !axes.contains(&axis) || self.size_at(axis) != 1);
        with_dims!(self, |dims| self.reshaped(&picked(dims, kept)))
    }

    /// Inserts an axis of size 1, which becomes axis `axis` of the result.
    pub fn unsqueeze(&self, axis: impl Axis) -> Result<Self> {
        let axis = resolve_axis(axis, self.rank() + 1)?;
        self.merged(axis..axis)
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: impl Axes) -> Result<Self> {
        self.permuted(&resolve_axes(order, self.rank())?)
    }

    /// Swaps two axes.
    pub fn transpose(&self, first: impl Axis, second: impl Axis) -> Result<Self> {
        let mut order: Numbers = (0..self.rank()).collect();
        order.swap(self.axis(first)?, self.axis(second)?);
        self.permuted(&order)
    }

    /// Swaps the last two axes. A tensor with fewer stays as it is.
    pub fn t(&self) -> Result<Self> {
        if self.rank() < 2 {
            Ok(self.clone())
        } else {
            self.transpose(-2, -1)
        }
    }

    /// Moves axis `source` to be axis `destination`, and keeps the order of the others.
    pub fn movedim(&self, source: impl Axis, destination: impl Axis) -> Result<Self> {
        let mut order: Numbers = (0..self.rank()).collect();
        let moved = order.remove(self.axis(source)?);
        order.insert(self.axis(destination)?, moved);
        self.permuted(&order)
    }

    /// Expands to `shape` by NumPy's rule.
    #[doc(alias = "expand")]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.expanded(shape.as_ref())
    }

    /// `length` elements of `axis`, from `start` on.
    pub fn narrow(&self, axis: impl Axis, start: usize, length: usize) -> Result<Self> {
        let axis = self.axis(axis)?;
        if start.saturating_add(length) > self.layout.shape()[axis] {
            let reason = format!("axis {axis} has no {length} elements from {start} on");
            return Err(invalid_shape(self.shape(), reason));
        }
        self.sliced(Slice {
            axis,
            start: start.into(),
            end: (start + length).into(),
            step: 1,
        })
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
        let axis = self.axis(axis)?;
        self.sliced(self.part(axis, &range, step))
    }

    /// Element `index` of `axis`, without that axis. A negative index counts from the end.
    pub fn select(&self, axis: impl Axis, index: impl Axis) -> Result<Self> {
        let axis = self.axis(axis)?;
        let size = self.layout.shape()[axis];
        let position = from_end(index, size)
            .map_err(|index| Error::index_out_of_range(THIS_OP, index, size))?;
        let before_end = || self.dim_at(axis).checked_sub(&(size - position).into());
        let start = (index.wide() < 0)
            .then(before_end)
            .flatten()
            .unwrap_or(position.into());
        self.sliced(Slice {
            axis,
            end: &start + &1.into(),
            start,
            step: 1,
        })?
        .squeezed(&[axis])
    }

    /// Reverses `axes`.
    pub fn flip(&self, axes: impl Axes) -> Result<Self> {
        let axes = resolve_axes(axes, self.rank())?;
        axes.iter().try_fold(self.clone(), |view, &axis| {
            view.rearranged(View::Flip(axis))
        })
    }

    /// Windows of `size` elements, `step` apart along `axis`. A new last axis runs through a window.
    pub fn unfold(&self, axis: impl Axis, size: usize, step: usize) -> Result<Self> {
        self.rearranged(View::Unfold {
            axis: self.axis(axis)?,
            size,
            step,
        })
    }

    /// The diagonal of the last two axes, `offset` places above the main one, as one last axis.
    pub fn diagonal(&self, offset: isize) -> Result<Self> {
        let shifted = self.axis(-2)? + usize::from(offset >= 0);
        let corner = self.slice(
            shifted,
            offset.unsigned_abs().min(self.size_at(shifted))..,
            1,
        )?;
        corner.rearranged(View::Diagonal)
    }

    /// Every `step`th element of `range` along `axis`, with its open ends closed.
    pub(super) fn part(&self, axis: usize, range: &impl RangeBounds<usize>, step: usize) -> Slice {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1).into(),
            Bound::Excluded(&end) => end.into(),
            Bound::Unbounded => self.dim_at(axis),
        };
        Slice {
            axis,
            start: start.into(),
            end,
            step,
        }
    }
}
