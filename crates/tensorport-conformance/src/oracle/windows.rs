//! Convolution, pooling and interpolation of `[batch, channels, space..]`.

use super::{Answer, Sum, fold::fold_all};
use crate::array::{Array, for_each_index};
use crate::call::{Fold, Resampling, Sliding};

impl Sliding {
    /// Where tap `tap` of window `window` falls on `axis`. It may be outside the input.
    fn reach(&self, axis: usize, window: usize, tap: usize) -> isize {
        (window * self.stride[axis] + tap * self.dilation[axis]) as isize
            - self.padding[axis] as isize
    }

    /// How many windows of `taps` fit on an axis of `size`.
    fn count(&self, axis: usize, size: usize, taps: usize, ceil: bool) -> usize {
        let (stride, padding) = (self.stride[axis], self.padding[axis]);
        let room = size + 2 * padding - (taps - 1) * self.dilation[axis] - 1;
        let count = 1 + if ceil { room.div_ceil(stride) } else { room / stride };
        // Rounding up never adds a window that starts after the input.
        count - usize::from(ceil && (count - 1) * stride >= size + padding)
    }

    fn shape(&self, x: &Array, channels: usize, taps: &[usize], ceil: bool) -> Vec<usize> {
        let count = |axis: usize| self.count(axis, x.shape[2 + axis], taps[axis], ceil);
        [x.shape[0], channels].into_iter().chain((0..taps.len()).map(count)).collect()
    }

    /// Calls `visit` with the number of each tap of a window, and its position in `space`.
    fn for_each_tap(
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
fn plane<T: Copy>(array: &Array<T>, first: usize, second: usize) -> std::ops::Range<usize> {
    let size: usize = array.shape[2..].iter().product();
    let start = (first * array.shape[1] + second) * size;
    start..start + size
}

/// A device may store the sum before it adds the bias.
fn with_bias(sums: &Array<Sum>, bias: Option<&Array>) -> Array<Answer> {
    Array::build(sums.dtype, &sums.shape, |index| {
        let mut sum = sums.at(index);
        let unbiased = sum.total();
        sum.add(bias.map_or(0.0, |bias| bias.float(&[index[1]])));
        sum.running().storing(unbiased.abs())
    })
}

pub(super) fn conv(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    sliding: &Sliding,
    groups: usize,
) -> Array<Answer> {
    let (outputs, inputs, taps) = (weight.shape[0], weight.shape[1], &weight.shape[2..]);
    let (space, area) = (plane(x, 0, 0).len(), plane(weight, 0, 0).len());
    let sums = Array::build(x.dtype, &sliding.shape(x, outputs, taps, false), |index| {
        let first_input = plane(x, index[0], index[1] / (outputs / groups) * inputs).start;
        let first_weight = plane(weight, index[1], 0).start;
        let mut sum = Sum::default();
        sliding.for_each_tap(&x.shape[2..], &index[2..], taps, |tap, position| {
            for channel in 0..inputs {
                let input = x.items[first_input + channel * space + position];
                sum.add(input.float() * weight.items[first_weight + channel * area + tap].float());
            }
        });
        sum
    });
    with_bias(&sums, bias)
}

pub(super) fn conv_transpose(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    sliding: &Sliding,
    output_padding: &[usize],
    groups: usize,
) -> Array<Answer> {
    let (outputs, taps) = (weight.shape[1], &weight.shape[2..]);
    let size = |axis: usize| {
        let last = sliding.reach(axis, x.shape[2 + axis] - 1, taps[axis] - 1);
        (last + 1 + output_padding[axis] as isize - sliding.padding[axis] as isize) as usize
    };
    let space: Vec<_> = (0..taps.len()).map(size).collect();
    let shape = [&[x.shape[0], outputs * groups], &space[..]].concat();
    let mut sums = Array::build(x.dtype, &shape, |_| Sum::default());
    for_each_index(&x.shape, |index| {
        let (group, input) = (index[1] / (x.shape[1] / groups), x.float(index));
        for output in 0..outputs {
            let weights = &weight.items[plane(weight, index[1], output)];
            let first = plane(&sums, index[0], group * outputs + output).start;
            sliding.for_each_tap(&space, &index[2..], taps, |tap, position| {
                sums.items[first + position].add(input * weights[tap].float());
            });
        }
    });
    with_bias(&sums, bias)
}

/// The maximum of each window, or with `count_padding` given, the mean.
pub(super) fn pool(
    x: &Array,
    taps: &[usize],
    sliding: &Sliding,
    ceil: bool,
    count_padding: Option<bool>,
) -> Array<Answer> {
    Array::build(x.dtype, &sliding.shape(x, x.shape[1], taps, ceil), |index| {
        let (input, mut seen) = (&x.items[plane(x, index[0], index[1])], Vec::new());
        sliding.for_each_tap(&x.shape[2..], &index[2..], taps, |_, at| seen.push(input[at]));
        let padded_taps = |axis: usize| {
            let end = (x.shape[2 + axis] + sliding.padding[axis]) as isize;
            (0..taps[axis]).filter(|&tap| sliding.reach(axis, index[2 + axis], tap) < end).count()
        };
        let count = match count_padding {
            None => return fold_all(Fold::Max, x.dtype, &seen),
            Some(true) => (0..taps.len()).map(padded_taps).product(),
            Some(false) => seen.len(),
        };
        let sum: Sum = seen.iter().map(|value| value.float()).collect();
        Answer::scaled(sum.total() / count as f64, sum.magnitude / count as f64)
    })
}

/// Resizes each spatial axis in turn.
pub(super) fn resize(x: &Array, sizes: &[usize], resampling: Resampling) -> Array<Answer> {
    let mut result = x.map(x.dtype, Answer::from);
    for (axis, &size) in (2..).zip(sizes) {
        result = result.map_lines(x.dtype, axis, size, |line| {
            let blend = |at| match &samples(resampling, line.len(), size, at)[..] {
                [(only, _)] => line[*only],
                taps => {
                    let value = taps.iter().map(|&(from, share)| line[from].value.float() * share);
                    let scale = taps.iter().map(|&(from, _)| line[from].scale).fold(0.0, f64::max);
                    Answer::scaled(value.collect::<Sum>().total(), scale)
                }
            };
            (0..size).map(blend).collect()
        });
    }
    result
}

/// The inputs, and their weights, behind output `at` of an axis that goes from `from` elements to `to`.
fn samples(resampling: Resampling, from: usize, to: usize, at: usize) -> Vec<(usize, f64)> {
    let around = |align_corners: bool, radius: i32, weight: fn(f64) -> f64| {
        let point = match align_corners {
            true => (at * (from - 1)) as f64 / (to - 1).max(1) as f64,
            false => ((2 * at + 1) * from) as f64 / (2 * to) as f64 - 0.5,
        };
        let places = (1 - radius..=radius).map(|step| point.floor() + f64::from(step));
        places
            .map(|place| ((place as usize).min(from - 1), weight((place - point).abs())))
            .collect()
    };
    // PyTorch's rounding of the scale, and of the product, decides which sample is taken.
    let nearest = |offset: f32| {
        let place = from as f32 / to as f32 * (at as f32 + offset);
        vec![((place as usize).min(from - 1), 1.0)]
    };
    match resampling {
        Resampling::Nearest => nearest(0.0),
        Resampling::NearestExact => nearest(0.5),
        Resampling::Linear { align_corners } => around(align_corners, 1, |distance| 1.0 - distance),
        Resampling::Cubic { align_corners } => {
            around(align_corners, 2, |distance| match distance {
                ..=1.0 => 1.25 * distance.powi(3) - 2.25 * distance.powi(2) + 1.0,
                _ => -0.75 * (distance - 1.0) * (distance - 2.0).powi(2),
            })
        }
        Resampling::Area => {
            let window = at * from / to..((at + 1) * from).div_ceil(to);
            window.clone().map(|input| (input, 1.0 / window.len() as f64)).collect()
        }
    }
}
