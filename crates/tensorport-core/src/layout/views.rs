//! The layouts of views, each from that of its input.

use super::{Axes, Layout, element_count, merge_axes};
use crate::{Error, Result};
use std::ops::Range;

impl Layout {
    /// The size of `axis`, or an error that names `op`.
    #[inline]
    fn size(&self, op: &'static str, axis: usize) -> Result<usize> {
        let missing = || Error::AxisOutOfRange {
            op,
            axis: axis as i64,
            rank: self.rank(),
        };
        self.shape().get(axis).copied().ok_or_else(missing)
    }

    /// Axis `i` of the result is axis `order[i]` of this layout.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        let (shape, strides, rank) = (self.shape(), self.strides(), self.rank());
        let named = order
            .iter()
            .filter(|&&axis| axis < rank)
            .fold(0u64, |all, it| all | 1 << it);
        if order.len() != rank || named.count_ones() as usize != rank {
            let reason = format!("{order:?} does not name each axis once");
            return Err(Error::invalid_shape("permute", self.shape(), reason));
        }
        let axes = Axes::from_fn(rank, |axis| (shape[order[axis]], strides[order[axis]]));
        Ok(Self {
            axes,
            offset: self.offset,
        })
    }

    /// The same layout but for `axis`, which starts at its element `first`.
    #[inline(always)]
    fn with_axis(&self, axis: usize, first: usize, (size, stride): (usize, isize)) -> Self {
        let (shape, strides) = self.axes.get();
        let new = |at| {
            if at == axis {
                (size, stride)
            } else {
                (shape[at], strides[at])
            }
        };
        let offset = self
            .offset
            .wrapping_add_signed((first as isize).wrapping_mul(strides[axis]));
        Self {
            axes: Axes::from_fn(shape.len(), new),
            offset,
        }
    }

    /// Keeps every `step`th element of `range` along `axis`.
    pub fn slice(&self, axis: usize, range: Range<usize>, step: usize) -> Result<Self> {
        let size = self.size("slice", axis)?;
        if range.start > range.end || range.end > size || step == 0 {
            let reason = format!("axis {axis} has no range {range:?} in steps of {step}");
            return Err(Error::invalid_shape("slice", self.shape(), reason));
        }
        let (count, stride) = (range.len().div_ceil(step), self.strides()[axis]);
        let stride = if count > 1 {
            stride * step as isize
        } else {
            stride
        };
        let view = self.with_axis(axis, range.start, (count, stride));
        if view.numel() == 0 {
            Self::dense(view.shape())
        } else {
            Ok(view)
        }
    }

    /// Reverses `axis`.
    pub fn flip(&self, axis: usize) -> Result<Self> {
        let size = self.size("flip", axis)?;
        match size > 1 && self.numel() > 0 {
            true => Ok(self.with_axis(axis, size - 1, (size, -self.strides()[axis]))),
            false => Ok(self.clone()),
        }
    }

    /// Expands to `shape` by NumPy's rule, with stride 0 on the expanded axes.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let mismatch = || {
            let rule = "only missing axes and axes of size 1 can be expanded";
            Error::shape_mismatch("broadcast_to", self.shape(), shape, rule)
        };
        let new_axes = shape.len().checked_sub(self.rank()).ok_or_else(mismatch)?;
        let (sizes, strides) = self.axes.get();
        let mut fits = true;
        let axes = Axes::from_fn(shape.len(), |axis| match axis.checked_sub(new_axes) {
            Some(own) if sizes[own] == shape[axis] => (shape[axis], strides[own]),
            own => {
                fits &= own.is_none_or(|own| sizes[own] == 1);
                (shape[axis], 0)
            }
        });
        if !fits {
            return Err(mismatch());
        }
        match element_count("broadcast_to", shape)? {
            0 => Self::dense(shape),
            _ => Ok(Self {
                axes,
                offset: self.offset,
            }),
        }
    }

    /// Windows of `size` elements, `step` apart along `axis`. A new last axis runs through a window.
    pub fn windows(&self, axis: usize, size: usize, step: usize) -> Result<Self> {
        let length = self.size("unfold", axis)?;
        if size > length || step == 0 {
            let reason = format!("axis {axis} has no windows of {size} in steps of {step}");
            return Err(Error::invalid_shape("unfold", self.shape(), reason));
        }
        let (mut shape, mut strides) = (self.shape().to_vec(), self.strides().to_vec());
        shape[axis] = (length - size) / step + 1;
        shape.push(size);
        strides.push(strides[axis]);
        if shape[axis] > 1 {
            strides[axis] = strides[axis].saturating_mul(step as isize);
        }
        Self::new(&shape, &strides, self.offset)
    }

    /// The same elements in the same order under another shape, or `None` if that needs a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        if element_count("reshape", shape)? != self.numel() {
            let rule = "they must have the same number of elements";
            return Err(Error::shape_mismatch("reshape", self.shape(), shape, rule));
        }
        if self.is_contiguous() {
            return Ok(Some(Self::row_major(shape, self.offset)));
        }
        // Each evenly spaced run of old axes can be cut up freely, but no new axis may straddle two.
        let (mut view, mut runs) = (Self::row_major(shape, self.offset), self.clone());
        merge_axes(&mut [&mut runs], 0..self.rank());
        let mut runs = runs.axes().rev();
        let (mut left, mut stride) = (1, 0isize);
        for (&size, new_stride) in shape.iter().zip(view.axes.get_mut().1).rev() {
            if left == 1 && size > 1 {
                (left, stride) = runs.next().unwrap_or((1, 0));
            }
            if left % size != 0 {
                return Ok(None);
            }
            *new_stride = stride;
            left /= size;
            stride = stride.wrapping_mul(size as isize);
        }
        Ok(Some(view))
    }
}
