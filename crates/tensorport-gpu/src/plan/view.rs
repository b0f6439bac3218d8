//! An operand, or a part of one, and the buffer that it lies in.

use super::Planned;
use smallvec::SmallVec;
use std::ops::Range;
use tensorport_core::{DType, Layout};

/// Which of a launch's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Input(usize),
    Output(usize),
    Scratch(usize),
    Status,
    /// No buffer: the view's positions are the values, as for the number of each element.
    Positions,
}

/// Elements of a buffer. The dtype may differ from the buffer's, to move bits.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub slot: Slot,
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The stride of an axis as a kernel takes it. A negative one wraps, as do sums and products.
    pub fn stride(&self, axis: usize) -> usize {
        self.strides()[axis] as usize
    }

    /// The bytes of one element.
    pub fn width(&self) -> usize {
        self.dtype.bytes_for(1)
    }

    /// The distance between the first and the last element along an axis.
    pub fn reach(&self, axis: usize) -> usize {
        (self.shape()[axis] - 1) * self.strides()[axis].unsigned_abs()
    }

    /// Other elements of the same buffer.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self {
            slot: self.slot,
            dtype: self.dtype,
            layout,
        }
    }

    pub fn slice(&self, axis: usize, range: Range<usize>) -> Planned<Self> {
        Ok(self.with_layout(self.layout.slice(axis, range, 1)?))
    }

    pub fn permute(&self, order: &[usize]) -> Planned<Self> {
        Ok(self.with_layout(self.layout.permute(order)?))
    }

    /// The same elements as unsigned integers, so that dtypes of one width share a shader.
    pub fn as_bits(&self) -> Self {
        let dtype = match self.width() {
            1 => DType::U8,
            2 => DType::U16,
            4 => DType::U32,
            _ => DType::U64,
        };
        Self {
            dtype,
            ..self.clone()
        }
    }

    /// Whether each `vec_size` elements along `axis` are one aligned vector.
    pub fn is_vectorizable(&self, axis: usize, vec_size: usize) -> bool {
        let mut axes = self.shape().iter().zip(self.strides()).enumerate();
        vec_size == 1
            || self.layout.offset().is_multiple_of(vec_size)
                && axes.all(|(at, (&size, &stride))| match at == axis {
                    true => stride == 1 && size.is_multiple_of(vec_size),
                    false => size == 1 || stride.unsigned_abs().is_multiple_of(vec_size),
                })
    }

    /// The bytes that a binding of this view covers.
    pub(super) fn extent(&self, alignment: u32) -> Range<u64> {
        let span = self.layout.span();
        let start = self.dtype.bytes_for(span.start) as u64;
        let end = self.dtype.bytes_for(span.end) as u64;
        start - start % u64::from(alignment.max(16))..end.next_multiple_of(4)
    }
}

/// [`tensorport_core::merge_axes`] on the layouts of `views`.
pub(crate) fn merge_axes(views: &mut [View], axes: Range<usize>) -> usize {
    let mut layouts: SmallVec<[_; 8]> = views.iter_mut().map(|view| &mut view.layout).collect();
    tensorport_core::merge_axes(&mut layouts, axes)
}

/// Adds axes of size 1 among `axes` of every view, until there are 4, 8, 16 or more of them, so
/// that one shader serves many ranks. The last stays last. Returns how many there then are.
pub(crate) fn pad_rank(views: &mut [View], axes: Range<usize>) -> Planned<usize> {
    pad_to(views, axes.clone(), axes.len().next_power_of_two().max(4))
}

/// As [`pad_rank`], to exactly `rank` axes.
pub(crate) fn pad_to(views: &mut [View], axes: Range<usize>, rank: usize) -> Planned<usize> {
    // The first axis costs no division, so a real one keeps that place if there are two.
    let at = (axes.start + 1).min(axes.end - 1);
    let missing = rank - axes.len();
    for view in views.iter_mut().filter(|_| missing > 0) {
        let mut shape = SmallVec::<[_; 8]>::from_slice(view.shape());
        let mut strides = SmallVec::<[_; 8]>::from_slice(view.strides());
        for _ in 0..missing {
            shape.insert(at, 1);
            strides.insert(at, 0);
        }
        view.layout = Layout::new(&shape, &strides, view.layout.offset())?;
    }
    Ok(rank)
}
