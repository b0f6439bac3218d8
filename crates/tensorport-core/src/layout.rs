//! Where a tensor's elements lie in its buffer. Every view is arithmetic on this.

use crate::{Error, Result};
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 64;

pub(crate) type PerAxis<T> = SmallVec<[T; 5]>;

/// The number of elements in `shape`, or an error if no tensor could have that shape.
pub fn element_count(op: &'static str, shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_RANK {
        let reason = format!("a tensor has at most {MAX_RANK} axes, not {}", shape.len());
        return Err(Error::invalid_shape(op, shape, reason));
    }
    // Zeros are skipped so that the strides of an empty tensor cannot overflow either.
    let room = shape
        .iter()
        .try_fold(1isize, |count, &size| count.checked_mul(isize::try_from(size.max(1)).ok()?));
    match room {
        None => Err(Error::invalid_shape(op, shape, "the number of elements overflows")),
        Some(_) if shape.contains(&0) => Ok(0),
        Some(count) => Ok(count as usize),
    }
}

/// A shape, signed strides and an offset, all counted in elements.
///
/// The element at `[i, j, …]` lies at `offset + i × strides[0] + j × strides[1] + …`, which is
/// never negative.
///
/// ```
/// use tensorport_core::Layout;
///
/// let transposed = Layout::dense(&[2, 3])?.permute(&[1, 0])?;
/// assert_eq!(transposed.strides(), [1, 3]);
/// assert!(transposed.positions().eq([0, 3, 1, 4, 2, 5]));
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(crate) shape: PerAxis<usize>,
    pub(crate) strides: PerAxis<isize>,
    pub(crate) offset: usize,
}

impl Clone for Layout {
    // SmallVec's own clone goes element by element, and this is on the path of every op.
    #[inline]
    fn clone(&self) -> Self {
        let (shape, strides) =
            (PerAxis::from_slice(&self.shape), PerAxis::from_slice(&self.strides));
        Self { shape, strides, offset: self.offset }
    }
}

impl Layout {
    /// Row-major order from the start of a buffer.
    pub fn dense(shape: &[usize]) -> Result<Self> {
        element_count("layout", shape)?;
        let mut strides: PerAxis<isize> = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Ok(Self { shape: PerAxis::from_slice(shape), strides, offset: 0 })
    }

    /// Any layout whose positions are neither negative nor beyond `isize::MAX`.
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        let count = element_count("layout", shape)?;
        if shape.len() != strides.len() {
            return Err(Error::invalid_shape("layout", shape, format!("strides are {strides:?}")));
        }
        if count == 0 {
            return Self::dense(shape);
        }
        let (mut first, mut last) = (offset as i128, offset as i128);
        for (&size, &stride) in shape.iter().zip(strides) {
            let reach = (size as i128 - 1) * stride as i128;
            *(if reach < 0 { &mut first } else { &mut last }) += reach;
        }
        if first < 0 || last >= isize::MAX as i128 {
            let reason = format!("strides {strides:?} from offset {offset} leave every buffer");
            return Err(Error::invalid_shape("layout", shape, reason));
        }
        Ok(Self { shape: shape.into(), strides: strides.into(), offset })
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours along each axis: 0 if broadcast, negative if flipped.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The position of the element whose indices are all 0.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements lie side by side in row-major order, from any offset.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.shape.contains(&0)
            || self.axes().rev().all(|(size, stride)| {
                let fits = size == 1 || stride == expected;
                expected *= size as isize;
                fits
            })
    }

    /// Whether it is contiguous and starts at the start of its buffer.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && self.is_contiguous()
    }

    /// Whether two elements might share a position, as in a broadcast or in sliding windows.
    pub fn may_overlap(&self) -> bool {
        let moving = self.axes().filter(|&(size, _)| size > 1);
        let mut axes: PerAxis<_> = moving.map(|(size, step)| (step.unsigned_abs(), size)).collect();
        axes.sort_unstable();
        let mut reach = 0;
        axes.iter().any(|&(stride, size)| {
            let overlaps = stride <= reach;
            reach += stride * (size - 1);
            overlaps
        })
    }

    /// The smallest range of positions that holds every element.
    pub fn span(&self) -> Range<usize> {
        if self.numel() == 0 {
            return 0..0;
        }
        let (mut start, mut end) = (self.offset, self.offset + 1);
        for (size, stride) in self.axes() {
            let reach = (size - 1) * stride.unsigned_abs();
            if stride < 0 { start -= reach } else { end += reach }
        }
        start..end
    }

    /// The position of each element, in row-major order of the indices.
    pub fn positions(&self) -> Positions<'_> {
        let index = smallvec![0; self.rank()];
        Positions { layout: self, index, next: self.offset, left: self.numel() }
    }

    /// The size of `axis`, or an error that names `op`.
    fn size(&self, op: &'static str, axis: usize) -> Result<usize> {
        let missing = || Error::AxisOutOfRange { op, axis: axis as i64, rank: self.rank() };
        self.shape.get(axis).copied().ok_or_else(missing)
    }

    /// Axis `i` of the result is axis `order[i]` of this layout.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        if order.len() != self.rank() || !(0..self.rank()).all(|axis| order.contains(&axis)) {
            let reason = format!("{order:?} does not name each axis once");
            return Err(Error::invalid_shape("permute", &self.shape, reason));
        }
        Ok(Self {
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        })
    }

    /// Keeps every `step`th element of `range` along `axis`.
    pub fn slice(&self, axis: usize, range: Range<usize>, step: usize) -> Result<Self> {
        let size = self.size("slice", axis)?;
        if range.start > range.end || range.end > size || step == 0 {
            let reason = format!("axis {axis} has no range {range:?} in steps of {step}");
            return Err(Error::invalid_shape("slice", &self.shape, reason));
        }
        let mut view = self.clone();
        view.shape[axis] = range.len().div_ceil(step);
        if view.numel() == 0 {
            return Self::dense(&view.shape);
        }
        view.offset = self.offset.wrapping_add_signed(range.start as isize * self.strides[axis]);
        if view.shape[axis] > 1 {
            view.strides[axis] *= step as isize;
        }
        Ok(view)
    }

    /// Reverses `axis`.
    pub fn flip(&self, axis: usize) -> Result<Self> {
        let size = self.size("flip", axis)?;
        let mut view = self.clone();
        if size > 1 && self.numel() > 0 {
            view.offset = self.offset.wrapping_add_signed((size - 1) as isize * self.strides[axis]);
            view.strides[axis] = -self.strides[axis];
        }
        Ok(view)
    }

    /// Expands to `shape` by NumPy's rule, with stride 0 on the expanded axes.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        let mismatch = || {
            let rule = "only missing axes and axes of size 1 can be expanded";
            Error::shape_mismatch("broadcast_to", &self.shape, shape, rule)
        };
        let new_axes = shape.len().checked_sub(self.rank()).ok_or_else(mismatch)?;
        let mut strides: PerAxis<isize> = smallvec![0; shape.len()];
        for (axis, (size, stride)) in self.axes().enumerate() {
            if size == shape[new_axes + axis] {
                strides[new_axes + axis] = stride;
            } else if size != 1 {
                return Err(mismatch());
            }
        }
        if element_count("broadcast_to", shape)? == 0 {
            return Self::dense(shape);
        }
        Ok(Self { shape: PerAxis::from_slice(shape), strides, offset: self.offset })
    }

    /// Windows of `size` elements, `step` apart along `axis`. A new last axis runs through a window.
    pub fn windows(&self, axis: usize, size: usize, step: usize) -> Result<Self> {
        let length = self.size("unfold", axis)?;
        if size > length || step == 0 {
            let reason = format!("axis {axis} has no windows of {size} in steps of {step}");
            return Err(Error::invalid_shape("unfold", &self.shape, reason));
        }
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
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
            return Err(Error::shape_mismatch("reshape", &self.shape, shape, rule));
        }
        let mut view = Self::dense(shape)?;
        view.offset = self.offset;
        if self.is_contiguous() {
            return Ok(Some(view));
        }
        // Each evenly spaced run of old axes can be cut up freely, but no new axis may straddle two.
        let mut runs = self.clone();
        crate::merge_axes(&mut [&mut runs], 0..self.rank());
        let mut runs = runs.axes().rev();
        let (mut left, mut stride) = (1, 0isize);
        for (&size, new_stride) in shape.iter().zip(&mut view.strides).rev() {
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

/// The iterator behind [`Layout::positions`].
#[derive(Clone, Debug)]
pub struct Positions<'a> {
    layout: &'a Layout,
    index: PerAxis<usize>,
    next: usize,
    left: usize,
}

impl Iterator for Positions<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let position = self.next;
        for (index, (size, stride)) in self.index.iter_mut().rev().zip(self.layout.axes().rev()) {
            if *index + 1 < size {
                *index += 1;
                self.next = self.next.wrapping_add_signed(stride);
                break;
            }
            self.next = self.next.wrapping_add_signed(-(*index as isize * stride));
            *index = 0;
        }
        Some(position)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Positions<'_> {}
