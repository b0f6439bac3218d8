//! Walking through a shape that several operands share, each with strides of its own.

use smallvec::{SmallVec, smallvec};
use std::{cmp::Reverse, ops::Range};
use tensorport_core::{Layout, Result, merge_axes};

/// A stride or a position for each operand.
pub type PerOperand = SmallVec<[isize; 8]>;

#[derive(Clone)]
pub struct Axis {
    pub size: usize,
    pub strides: PerOperand,
}

impl Axis {
    pub fn distance(&self, operand: usize) -> usize {
        distance(self.strides[operand])
    }
}

/// How far apart neighbours lie. A broadcast counts as farthest, since nothing is gained by walking
/// along it.
fn distance(stride: isize) -> usize {
    stride.unsigned_abs().wrapping_sub(1).saturating_add(1)
}

/// Axes from the outermost to the innermost, none of size 1.
#[derive(Clone)]
pub struct Axes {
    list: Vec<Axis>,
    operands: usize,
}

impl Axes {
    /// The axes in `range`, on which the layouts have the same sizes, merged where all allow it.
    pub fn new<'a>(layouts: impl IntoIterator<Item = &'a Layout>, range: Range<usize>) -> Self {
        let mut layouts: Vec<_> = layouts.into_iter().cloned().collect();
        let count = merge_axes(&mut Vec::from_iter(&mut layouts), range.clone());
        let axis = |at: usize| Axis {
            size: layouts[0].shape()[at],
            strides: layouts.iter().map(|layout| layout.strides()[at]).collect(),
        };
        let list = (range.start..range.start + count)
            .map(axis)
            .filter(|axis| axis.size > 1);
        Self {
            list: list.collect(),
            operands: layouts.len(),
        }
    }

    /// Those axes of layouts that have one shape, in the order in which `operand` lies in memory.
    pub fn in_order_of(layouts: &[&Layout], range: Range<usize>, operand: usize) -> Result<Self> {
        let mut order = Vec::from_iter(0..layouts[operand].rank());
        order[range.clone()].sort_by_key(|&at| Reverse(distance(layouts[operand].strides()[at])));
        let sorted = layouts.iter().map(|layout| layout.permute(&order));
        Ok(Self::new(&sorted.collect::<Result<Vec<_>>>()?, range))
    }

    pub fn list(&self) -> &[Axis] {
        &self.list
    }

    pub fn remove(&mut self, at: usize) -> Axis {
        self.list.remove(at)
    }

    /// Removes the innermost axis. With none left, that is one of size 1.
    pub fn pop(&mut self) -> Axis {
        self.list.pop().unwrap_or_else(|| Axis {
            size: 1,
            strides: self.origin(),
        })
    }

    /// No axes, for the same operands.
    pub fn none(&self) -> Self {
        Self {
            list: Vec::new(),
            operands: self.operands,
        }
    }

    pub fn count(&self) -> usize {
        self.list.iter().map(|axis| axis.size).product()
    }

    #[inline]
    pub fn origin(&self) -> PerOperand {
        smallvec![0; self.operands]
    }

    /// Moves `positions` on by the element that is number `index` in row-major order.
    #[inline]
    pub fn advance(&self, mut index: usize, positions: &mut [isize]) {
        for axis in self.list.iter().rev() {
            if index < axis.size {
                return step(positions, axis, index);
            }
            step(positions, axis, index % axis.size);
            index /= axis.size;
        }
    }
}

#[inline]
fn step(positions: &mut [isize], axis: &Axis, steps: usize) {
    for (position, stride) in positions.iter_mut().zip(&axis.strides) {
        *position += steps as isize * stride;
    }
}

/// One axis cut into strips, at each position of some outer axes.
pub struct Strips {
    pub outer: Axes,
    pub axis: Axis,
    /// The length of every strip but perhaps the last on the axis.
    pub length: usize,
    per_axis: usize,
}

impl Strips {
    pub fn new(outer: Axes, axis: Axis, length: usize) -> Self {
        let length = length.clamp(1, axis.size);
        Self {
            per_axis: axis.size.div_ceil(length),
            outer,
            axis,
            length,
        }
    }

    /// Cuts the innermost of `axes`.
    pub fn innermost(mut axes: Axes, length: usize) -> Self {
        let axis = axes.pop();
        Self::new(axes, axis, length)
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.outer.count() * self.per_axis
    }

    /// Moves `positions` on by the start of strip `index`, and gives its length.
    #[inline]
    pub fn advance(&self, mut index: usize, positions: &mut [isize]) -> usize {
        if index >= self.per_axis {
            self.outer.advance(index / self.per_axis, positions);
            index %= self.per_axis;
        }
        step(positions, &self.axis, index * self.length);
        self.length.min(self.axis.size - index * self.length)
    }

    /// Visits consecutive strips, most of them with no division.
    #[inline]
    pub fn walk(&self, strips: Range<usize>) -> Walk<'_> {
        let along = if self.per_axis == 1 {
            self.outer.list.last()
        } else {
            None
        };
        let (axis, length) = along.map_or((&self.axis, self.length), |axis| (axis, 1));
        Walk {
            strips: self,
            rest: strips,
            axis,
            length,
            left: 0,
            positions: self.outer.origin(),
        }
    }
}

/// What [`Strips::walk`] gives.
pub struct Walk<'a> {
    strips: &'a Strips,
    rest: Range<usize>,
    /// The axis along which one strip follows another, and how far apart they are on it.
    axis: &'a Axis,
    length: usize,
    /// How much of that axis there is from the last strip's start on.
    left: usize,
    positions: PerOperand,
}

impl Walk<'_> {
    /// The next strip's position in each operand, and its length.
    #[inline(always)]
    pub fn next(&mut self) -> Option<(&[isize], usize)> {
        let (index, strips) = (self.rest.next()?, self.strips);
        if self.left > self.length {
            self.left -= self.length;
            step(&mut self.positions, self.axis, self.length);
        } else {
            self.positions.fill(0);
            strips.advance(index, &mut self.positions);
            self.left = self.axis.size - index % self.axis.size.div_ceil(self.length) * self.length;
        }
        let len = if strips.per_axis == 1 {
            strips.length
        } else {
            self.left.min(self.length)
        };
        Some((&self.positions, len))
    }
}

/// `0..total` in consecutive ranges of at most `length`.
#[inline]
pub fn chunks(total: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    let from = move |start: usize| (start < total).then(|| start..total.min(start + length));
    std::iter::successors(from(0), move |chunk| from(chunk.end))
}
