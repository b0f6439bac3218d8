//! From an element's number to its coordinates, and from those to positions in memory.

use super::pair::high_product;
use cubecl::prelude::*;

/// A size, and what it takes to divide by it with a multiplication.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Divisor {
    pub size: usize,
    pub multiplier: u32,
    pub shift: u32,
}

#[cube]
impl Divisor {
    /// `number / size`. With 32-bit sizes, `number` must be below 2³¹.
    pub fn quotient(&self, number: usize) -> usize {
        if usize::size().comptime() == 8usize {
            number / self.size
        } else {
            let number = u32::cast_from(number);
            usize::cast_from((high_product(number, self.multiplier) + number) >> self.shift)
        }
    }

    /// The quotient and the remainder.
    pub fn div_rem(&self, number: usize) -> (usize, usize) {
        let quotient = self.quotient(number);
        (quotient, number - quotient * self.size)
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

/// The sizes of some axes.
#[derive(CubeType)]
pub(crate) struct Shape {
    /// The number of elements.
    pub count: usize,
    /// All axes but the first, from the last on.
    pub inner: Sequence<Divisor>,
}

#[cube]
impl Shape {
    /// The coordinates of the element that has this number in row-major order.
    pub fn coordinates(&self, number: usize) -> Sequence<usize> {
        let mut coordinates = Sequence::<usize>::new();
        let mut rest = number;
        #[unroll]
        for axis in 0..self.inner.len() {
            let size = self.inner[axis].size();
            let mut coordinate = 0usize;
            // Only a longer shape has padding, whose divisions are worth a branch.
            let always = self.inner.len().comptime() == 1usize;
            if always || size != 1usize {
                let outer = self.inner[axis].quotient(rest);
                coordinate = rest - outer * size;
                rest = outer;
            }
            coordinates.push(coordinate);
        }
        coordinates.push(rest);
        coordinates.reversed()
    }
}

/// The strides of some axes.
#[derive(CubeType)]
pub(crate) struct Strides {
    pub per_axis: Sequence<usize>,
}

#[cube]
impl Strides {
    /// The position of an element, as [`Memory`](super::Memory) counts it.
    pub fn position(&self, coordinates: &Sequence<usize>) -> usize {
        let mut position = 0usize;
        #[unroll]
        for axis in 0..self.per_axis.len() {
            position += coordinates[axis] * self.per_axis[axis];
        }
        position
    }
}

/// The coordinates of `first`, and then those of `second`.
#[cube]
pub(crate) fn joined(first: &Sequence<usize>, second: Sequence<usize>) -> Sequence<usize> {
    let mut all = Sequence::<usize>::new();
    #[unroll]
    for axis in 0..first.len() {
        all.push(first[axis]);
    }
    for coordinate in second {
        all.push(coordinate);
    }
    all
}
