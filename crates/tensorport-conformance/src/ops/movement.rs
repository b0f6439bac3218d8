//! Views, and the other ops that move the values of one tensor and compute nothing.

use self::MovementCall::*;
use crate::answer::Answer;
use crate::array::{Array, replaced};
use crate::call::{Call, Spec};
use crate::case::{ALL, Cases, SHAPE, WIDTHS, label};
use crate::input::{View, x};
use crate::value::Value;
use tensorport_core::DType::{self, F32};
use tensorport_runtime::{Device, PadMode, Result, Tensor};

#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum MovementCall {
    Contiguous,
    Reshape(Vec<usize>),
    Permute(Vec<usize>),
    Narrow {
        axis: usize,
        start: usize,
        length: usize,
    },
    Flip(Vec<usize>),
    BroadcastTo(Vec<usize>),
    Unfold {
        axis: usize,
        size: usize,
        step: usize,
    },
    Diagonal(isize),
    Split {
        axis: usize,
        sizes: Vec<usize>,
    },
    Pad {
        widths: Vec<(usize, usize)>,
        value: f64,
    },
    PadWith {
        widths: Vec<(usize, usize)>,
        border: Border,
    },
    Repeat(Vec<usize>),
    RepeatInterleave {
        axis: usize,
        count: usize,
    },
    Roll {
        axis: usize,
        shift: isize,
    },
    Tril(isize),
    Triu(isize),
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum Border {
    Reflect,
    Replicate,
    Circular,
}

impl Call for MovementCall {
    fn spec(&self) -> Spec {
        match self {
            Contiguous => Spec::new("contiguous").primitive(),
            _ => Spec::new(self.into()),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        let x = &x[0];
        Ok(vec![match *self {
            Contiguous => x.copy()?,
            Reshape(ref shape) => x.reshape(shape)?,
            Permute(ref order) => x.permute(order)?,
            Narrow {
                axis,
                start,
                length,
            } => x.narrow(axis, start, length)?,
            Flip(ref axes) => x.flip(axes)?,
            BroadcastTo(ref shape) => x.broadcast_to(shape)?,
            Unfold { axis, size, step } => x.unfold(axis, size, step)?,
            Diagonal(offset) => x.diagonal(offset)?,
            Split { axis, ref sizes } => return x.split_with_sizes(sizes, axis),
            Pad { ref widths, value } => x.pad(widths, value)?,
            PadWith { ref widths, border } => x.pad_with(widths, pad_mode(border))?,
            Repeat(ref counts) => x.repeat(counts)?,
            RepeatInterleave { axis, count } => x.repeat_interleave(count, axis)?,
            Roll { axis, shift } => x.roll(shift, axis)?,
            Tril(diagonal) => x.tril(diagonal)?,
            Triu(diagonal) => x.triu(diagonal)?,
        }])
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let x = &x[0];
        let result = match *self {
            Contiguous => x.clone(),
            Reshape(ref shape) => x.clone().reshaped(shape),
            Permute(ref order) => x.permute(order),
            Narrow {
                axis,
                start,
                length,
            } => narrow(x, axis, start, length),
            Flip(ref axes) => flip(x, axes),
            BroadcastTo(ref shape) => x.rearrange(shape, |_| {}),
            Unfold { axis, size, step } => unfold(x, axis, size, step),
            Diagonal(offset) => diagonal(x, offset),
            Split { axis, ref sizes } => {
                let piece = |at| narrow(x, axis, sizes[..at].iter().sum(), sizes[at]).exact();
                return (0..sizes.len()).map(piece).collect();
            }
            Pad { ref widths, value } => pad(x, widths, Value::Float(value).cast(dtype)),
            PadWith { ref widths, border } => pad_with(x, widths, border),
            Repeat(ref counts) => repeat(x, counts),
            RepeatInterleave { axis, count } => repeat_interleave(x, axis, count),
            Roll { axis, shift } => roll(x, axis, shift),
            Tril(diagonal) => triangle(x, |above| above <= diagonal),
            Triu(diagonal) => triangle(x, |above| above >= diagonal),
        };
        vec![result.exact()]
    }
}

fn pad_mode(border: Border) -> PadMode {
    match border {
        Border::Reflect => PadMode::Reflect,
        Border::Replicate => PadMode::Replicate,
        Border::Circular => PadMode::Circular,
    }
}

fn narrow(x: &Array, axis: usize, start: usize, length: usize) -> Array {
    x.rearrange(&replaced(&x.shape, axis, length), |index| {
        index[axis] += start
    })
}

fn flip(x: &Array, axes: &[usize]) -> Array {
    x.rearrange(&x.shape, |index| {
        axes.iter()
            .for_each(|&a| index[a] = x.shape[a] - 1 - index[a])
    })
}

fn unfold(x: &Array, axis: usize, size: usize, step: usize) -> Array {
    let shape = [
        replaced(&x.shape, axis, (x.shape[axis] - size) / step + 1),
        vec![size],
    ]
    .concat();
    x.rearrange(&shape, |index| {
        index[axis] = index[axis] * step + index.pop().unwrap_or(0)
    })
}

fn repeat(x: &Array, times: &[usize]) -> Array {
    let shape: Vec<_> = x
        .shape
        .iter()
        .zip(times)
        .map(|(size, times)| size * times)
        .collect();
    x.rearrange(&shape, |index| {
        index
            .iter_mut()
            .zip(&x.shape)
            .for_each(|(at, size)| *at %= size)
    })
}

fn repeat_interleave(x: &Array, axis: usize, count: usize) -> Array {
    x.rearrange(&replaced(&x.shape, axis, x.shape[axis] * count), |index| {
        index[axis] /= count
    })
}

fn roll(x: &Array, axis: usize, shift: isize) -> Array {
    let back = |at: usize| (at as isize - shift).rem_euclid(x.shape[axis] as isize) as usize;
    x.rearrange(&x.shape, |index| index[axis] = back(index[axis]))
}

fn diagonal(x: &Array, offset: isize) -> Array {
    let (rows, [down, across]) = (x.rank() - 2, [-offset, offset].map(|n| n.max(0) as usize));
    let length = x.shape[rows]
        .saturating_sub(down)
        .min(x.shape[rows + 1].saturating_sub(across));
    x.rearrange(&[&x.shape[..rows], &[length]].concat(), |index| {
        index.push(index[rows] + across);
        index[rows] += down;
    })
}

fn padded_shape(x: &Array, widths: &[(usize, usize)]) -> Vec<usize> {
    x.shape
        .iter()
        .zip(widths)
        .map(|(size, (before, after))| before + size + after)
        .collect()
}

fn pad_with(x: &Array, widths: &[(usize, usize)], border: Border) -> Array {
    x.rearrange(&padded_shape(x, widths), |index| {
        for ((at, &size), &(before, _)) in index.iter_mut().zip(&x.shape).zip(widths) {
            let (place, last) = (*at as isize - before as isize, size as isize - 1);
            *at = match border {
                Border::Reflect => last - (last - place.abs()).abs(),
                Border::Replicate => place.clamp(0, last),
                Border::Circular => place.rem_euclid(last + 1),
            } as usize;
        }
    })
}

fn pad(x: &Array, widths: &[(usize, usize)], value: Value) -> Array {
    Array::build(x.dtype, &padded_shape(x, widths), |index| {
        let inside = |axis: usize| {
            index[axis]
                .checked_sub(widths[axis].0)
                .filter(|&at| at < x.shape[axis])
        };
        let source: Option<Vec<_>> = (0..x.rank()).map(inside).collect();
        source.map_or(value, |source| x.at(&source))
    })
}

/// Keeps the elements for which `keep(column - row)` holds, and zeroes the others.
fn triangle(x: &Array, keep: impl Fn(isize) -> bool) -> Array {
    let (last, zero) = (x.rank() - 1, Value::Int(0).cast(x.dtype));
    Array::build(x.dtype, &x.shape, |index| {
        if keep(index[last] as isize - index[last - 1] as isize) {
            x.at(index)
        } else {
            zero
        }
    })
}

pub(super) fn add(cases: &mut Cases) {
    let of_one_input = [
        Contiguous,
        Reshape(vec![5, 21]),
        Permute(vec![2, 0, 1]),
        Narrow {
            axis: 1,
            start: 1,
            length: 3,
        },
        Flip(vec![0, 2]),
        BroadcastTo(vec![2, 3, 5, 7]),
        Unfold {
            axis: 2,
            size: 3,
            step: 2,
        },
        Split {
            axis: 2,
            sizes: vec![2, 0, 5],
        },
        Pad {
            widths: vec![(0, 0), (1, 0), (2, 1)],
            value: 1.0,
        },
        Repeat(vec![2, 1, 3]),
        RepeatInterleave { axis: 1, count: 2 },
        Roll { axis: 2, shift: -9 },
        Diagonal(1),
        Tril(1),
        Triu(-1),
    ];
    for call in of_one_input {
        cases.add_views(ALL, "", call.clone(), &[x(SHAPE).spiked(9)]);
        let call = match call {
            Reshape(_) => Reshape(vec![7, 0]),
            BroadcastTo(_) => BroadcastTo(vec![2, 0, 5, 7]),
            call => call,
        };
        cases.add(ALL, "empty", call, &[x(&[0, 5, 7])]);
    }
    for diagonal in [-9, -1, 0, 9] {
        for call in [Tril(diagonal), Triu(diagonal), Diagonal(diagonal)] {
            cases.add(
                &[F32],
                &format!("diagonal{diagonal:+}"),
                call,
                &[x(&[6, 4])],
            );
        }
    }
    let border = Pad {
        widths: vec![(1, 2), (0, 1)],
        value: 0.0,
    };
    cases.add(ALL, "nothing", border, &[x(&[0, 2])]);
    for border in [Border::Reflect, Border::Replicate, Border::Circular] {
        let call = PadWith {
            widths: vec![(0, 0), (1, 4), (3, 0)],
            border,
        };
        let label = format!("{border:?}").to_lowercase();
        cases.add_views(ALL, &label, call.clone(), &[x(SHAPE)]);
        cases.add(ALL, &format!("{label}-empty"), call, &[x(&[0, 5, 7])]);
    }
    sizes(cases);
}

fn sizes(cases: &mut Cases) {
    let shapes: [&[usize]; 7] = [
        &[1, 1],
        &[2, 67],
        &[67, 2],
        &[32, 32],
        &[33, 65],
        &[3, 64, 128],
        &[301, 259],
    ];
    for shape in shapes {
        let label = format!("transposed-{}", label(shape));
        cases.add(
            WIDTHS,
            &label,
            Contiguous,
            &[x(shape).view(View::Transposed)],
        );
    }
    cases.add_views(WIDTHS, "aligned", Contiguous, &[x(&[2, 4, 16, 32])]);
    cases.add(
        &[F32],
        "big",
        Contiguous,
        &[x(&[7, 131, 257]).view(View::Flipped)],
    );
    let heads = Permute(vec![0, 2, 1, 3]);
    cases.add(WIDTHS, "heads", heads, &[x(&[2, 9, 4, 16])]);
    let reversed = Permute((0..9).rev().collect());
    cases.add(
        WIDTHS,
        "rank-9",
        reversed,
        &[x(&[2, 3, 2, 2, 3, 2, 2, 2, 3])],
    );
    let mut deepest = vec![1; 64];
    (deepest[0], deepest[31], deepest[63]) = (2, 3, 5);
    cases.add(
        &[F32],
        "rank-64",
        Permute((0..64).rev().collect()),
        &[x(&deepest)],
    );
}
