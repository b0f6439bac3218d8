//! Sliding windows over `[batch, channels, space..]`, which convolution and pooling share.

use crate::array::{Array, for_each_index};
use crate::input::{Input, x};

/// How windows move, with one number for each spatial axis.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub(crate) struct Sliding {
    pub stride: Vec<usize>,
    pub padding: Vec<usize>,
    pub dilation: Vec<usize>,
}

/// The same stride, padding and dilation on each of `dimensions` axes.
pub(crate) fn sliding(
    dimensions: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
) -> Sliding {
    let [stride, padding, dilation] = [stride, padding, dilation].map(|n| vec![n; dimensions]);
    Sliding {
        stride,
        padding,
        dilation,
    }
}

impl Sliding {
    /// One of three things that stand for one, two and three spatial axes.
    pub fn pick<T: Copy>(&self, choices: [T; 3]) -> T {
        choices[self.stride.len() - 1]
    }

    /// Where tap `tap` of window `window` falls on `axis`. It may be outside the input.
    pub fn reach(&self, axis: usize, window: usize, tap: usize) -> isize {
        (window * self.stride[axis] + tap * self.dilation[axis]) as isize
            - self.padding[axis] as isize
    }

    /// How many windows of `taps` fit on an axis of `size`.
    fn count(&self, axis: usize, size: usize, taps: usize, ceil: bool) -> usize {
        let (stride, padding) = (self.stride[axis], self.padding[axis]);
        let room = size + 2 * padding - (taps - 1) * self.dilation[axis] - 1;
        let count = 1 + if ceil {
            room.div_ceil(stride)
        } else {
            room / stride
        };
        // Rounding up never adds a window that starts after the input.
        count - usize::from(ceil && (count - 1) * stride >= size + padding)
    }

    pub fn shape(&self, x: &Array, channels: usize, taps: &[usize], ceil: bool) -> Vec<usize> {
        let count = |axis: usize| self.count(axis, x.shape[2 + axis], taps[axis], ceil);
        [x.shape[0], channels]
            .into_iter()
            .chain((0..taps.len()).map(count))
            .collect()
    }

    /// Calls `visit` with the number of each tap of a window, and its position in `space`.
    pub fn for_each_tap(
        &self,
        space: &[usize],
        window: &[usize],
        taps: &[usize],
        mut visit: impl FnMut(usize, usize),
    ) {
        let mut number = 0;
        for_each_index(taps, |tap| {
            let position = (0..tap.len()).try_fold(0, |position, axis| {
                let at = usize::try_from(self.reach(axis, window[axis], tap[axis])).ok()?;
                (at < space[axis]).then_some(position * space[axis] + at)
            });
            if let Some(position) = position {
                visit(number, position);
            }
            number += 1;
        });
    }
}

/// The elements of `array[first][second]`.
pub(crate) fn plane<T: Copy>(
    array: &Array<T>,
    first: usize,
    second: usize,
) -> std::ops::Range<usize> {
    let size: usize = array.shape[2..].iter().product();
    let start = (first * array.shape[1] + second) * size;
    start..start + size
}

/// The spatial sizes of small inputs, of which an op of `n` dimensions takes the first `n`.
pub(crate) const SPACE: [usize; 3] = [7, 5, 4];

pub(crate) fn image(batch: usize, channels: usize, space: &[usize]) -> Input {
    x(&[&[batch, channels], space].concat())
}
