//! Plain row-major arrays on the host, which share no code with the runtime's layouts.

use crate::value::Value;
use tensorport_core::DType;

#[derive(Clone, Debug)]
pub(crate) struct Array<T = Value> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub items: Vec<T>,
}

impl<T: Copy> Array<T> {
    /// The array whose element at each index is `item(index)`.
    pub fn build(dtype: DType, shape: &[usize], mut item: impl FnMut(&[usize]) -> T) -> Self {
        let mut items = Vec::with_capacity(shape.iter().product());
        for_each_index(shape, |index| items.push(item(index)));
        Self {
            dtype,
            shape: shape.to_vec(),
            items,
        }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Where the element at `index` lies. The array is broadcast: leading coordinates that it
    /// lacks, and those on its axes of size 1, are ignored.
    pub fn position(&self, index: &[usize]) -> usize {
        let own = self.shape.iter().zip(&index[index.len() - self.rank()..]);
        own.fold(0, |position, (&size, &at)| {
            position * size + if size == 1 { 0 } else { at }
        })
    }

    pub fn at(&self, index: &[usize]) -> T {
        self.items[self.position(index)]
    }

    pub fn map<U>(&self, dtype: DType, item: impl FnMut(T) -> U) -> Array<U> {
        let items = self.items.iter().copied().map(item).collect();
        Array {
            dtype,
            shape: self.shape.clone(),
            items,
        }
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self {
            shape: shape.to_vec(),
            ..self
        }
    }

    /// An array of `shape` whose elements are this one's. `source` turns an index of the result
    /// into an index of this array, in place.
    pub fn rearrange(&self, shape: &[usize], mut source: impl FnMut(&mut Vec<usize>)) -> Self {
        let mut from = Vec::new();
        Self::build(self.dtype, shape, |index| {
            index.clone_into(&mut from);
            source(&mut from);
            self.at(&from)
        })
    }

    /// Axis `i` of the result is axis `order[i]` of this array.
    pub fn permute(&self, order: &[usize]) -> Self {
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        let mut from = vec![0; order.len()];
        Self::build(self.dtype, &shape, |index| {
            order
                .iter()
                .zip(index)
                .for_each(|(&axis, &at)| from[axis] = at);
            self.at(&from)
        })
    }

    /// Replaces each line along `axis` by `new(line)`, which has `length` elements.
    pub fn map_lines<U: Copy>(
        &self,
        dtype: DType,
        axis: usize,
        length: usize,
        mut new: impl FnMut(&[T]) -> Vec<U>,
    ) -> Array<U> {
        let outer: usize = self.shape[..axis].iter().product();
        let inner: usize = self.shape[axis + 1..].iter().product();
        let size = self.shape[axis];
        let mut items = Vec::with_capacity(outer * length * inner);
        for block in 0..outer {
            let line = |k| (0..size).map(move |j| self.items[(block * size + j) * inner + k]);
            let lines: Vec<_> = (0..inner)
                .map(|k| new(&line(k).collect::<Vec<_>>()))
                .collect();
            items.extend((0..length).flat_map(|j| lines.iter().map(move |line| line[j])));
        }
        Array {
            dtype,
            shape: replaced(&self.shape, axis, length),
            items,
        }
    }
}

impl Array {
    /// The element at `index`, as a float.
    pub fn float(&self, index: &[usize]) -> f64 {
        self.at(index).float()
    }
}

/// Visits the indices of `shape` in row-major order.
pub(crate) fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product::<usize>() {
        visit(&index);
        for (at, &size) in index.iter_mut().zip(shape).rev() {
            *at += 1;
            if *at < size {
                break;
            }
            *at = 0;
        }
    }
}

/// `shape` with `size` on `axis`.
pub(crate) fn replaced(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// The shape that compatible shapes broadcast to.
pub(crate) fn common_shape(shapes: &[&[usize]]) -> Vec<usize> {
    let mut common = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        let sizes = common.iter_mut().rev().zip(shape.iter().rev());
        sizes
            .filter(|&(_, &size)| size != 1)
            .for_each(|(common, &size)| *common = size);
    }
    common
}
