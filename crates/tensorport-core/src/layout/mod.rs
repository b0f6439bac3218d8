//! Where a tensor's elements lie in its buffer. Every view is arithmetic on this.

mod axes;
mod merge;
mod views;

pub use merge::merge_axes;

use crate::{Error, Result};
use axes::{Axes, INLINE_RANK};
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 64;

pub(crate) type PerAxis<T> = SmallVec<[T; INLINE_RANK]>;

/// The number of elements in `shape`, or an error if no tensor could have that shape.
#[inline]
pub fn element_count(op: &'static str, shape: &[usize]) -> Result<usize> {
    // Zeros are skipped so that the strides of an empty tensor cannot overflow either.
    let (room, count) = shape.iter().fold((1usize, 1usize), |(room, count), &size| {
        (room.saturating_mul(size.max(1)), count.wrapping_mul(size))
    });
    match shape.len() <= MAX_RANK && room <= isize::MAX as usize {
        true => Ok(count),
        false => Err(too_large(op, shape)),
    }
}

#[cold]
fn too_large(op: &'static str, shape: &[usize]) -> Error {
    let reason = match shape.len() {
        ..=MAX_RANK => "the number of elements overflows".into(),
        rank => format!("a tensor has at most {MAX_RANK} axes, not {rank}"),
    };
    Error::invalid_shape(op, shape, reason)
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
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("Layout {{ shape: {:?}, strides: {:?}, offset: {offset} }}", self.shape(), self.strides())]
pub struct Layout {
    axes: Axes,
    offset: usize,
}

impl Layout {
    /// Row-major order from the start of a buffer.
    #[inline]
    pub fn dense(shape: &[usize]) -> Result<Self> {
        element_count("layout", shape)?;
        Ok(Self::row_major(shape, 0))
    }

    /// `shape` must have passed [`element_count`].
    #[inline(always)]
    fn row_major(shape: &[usize], offset: usize) -> Self {
        let mut axes = Axes::from_fn(shape.len(), |axis| (shape[axis], 0));
        let mut step = 1;
        for (stride, &size) in axes.get_mut().1.iter_mut().zip(shape).rev() {
            *stride = step;
            step *= size.max(1) as isize;
        }
        Self { axes, offset }
    }

    /// Any layout whose positions are neither negative nor beyond `isize::MAX`.
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        let count = element_count("layout", shape)?;
        if shape.len() != strides.len() {
            return Err(Error::invalid_shape(
                "layout",
                shape,
                format!("strides are {strides:?}"),
            ));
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
        Ok(Self {
            axes: Axes::from_fn(shape.len(), |axis| (shape[axis], strides[axis])),
            offset,
        })
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.axes.get().0
    }

    /// The distance between neighbours along each axis: 0 if broadcast, negative if flipped.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        self.axes.get().1
    }

    /// The position of the element whose indices are all 0.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline(always)]
    pub fn numel(&self) -> usize {
        self.axes.padded(|shape, _| shape.iter().product())
    }

    #[inline]
    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        let (shape, strides) = self.axes.get();
        shape.iter().copied().zip(strides.iter().copied())
    }

    /// Whether the elements lie side by side in row-major order, from any offset.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let is_row_major = self.axes.padded(|shape, strides| {
            let mut expected = 1;
            shape.iter().zip(strides).rev().all(|(&size, &stride)| {
                let fits = size == 1 || stride == expected;
                expected *= size as isize;
                fits
            })
        });
        is_row_major || self.numel() == 0
    }

    /// Whether it is contiguous and starts at the start of its buffer.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && self.is_contiguous()
    }

    /// Whether two elements might share a position, as in a broadcast or in sliding windows.
    pub fn may_overlap(&self) -> bool {
        let moving = self.axes().filter(|&(size, _)| size > 1);
        let mut axes: PerAxis<_> = moving
            .map(|(size, step)| (step.unsigned_abs(), size))
            .collect();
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
            if stride < 0 {
                start -= reach
            } else {
                end += reach
            }
        }
        start..end
    }

    /// The position of each element, in row-major order of the indices.
    pub fn positions(&self) -> Positions<'_> {
        let index = smallvec![0; self.rank()];
        Positions {
            layout: self,
            index,
            next: self.offset,
            left: self.numel(),
        }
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
