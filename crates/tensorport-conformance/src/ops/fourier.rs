//! Fourier transforms. A complex number is a last axis of 2.

use self::FourierCall::*;
use crate::answer::{Answer, Sum};
use crate::array::{Array, replaced};
use crate::call::{Call, Spec};
use crate::case::{Cases, Refusal};
use crate::input::x;
use std::f64::consts::TAU;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Result, Tensor};

/// The transforms hold their length and their axis.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum FourierCall {
    Fft(usize, usize),
    Ifft(usize, usize),
    Rfft(usize, usize),
    Irfft(usize, usize),
    /// Of `[batch, samples]`, with a window.
    Stft {
        n_fft: usize,
        hop: usize,
        center: bool,
    },
}

impl Call for FourierCall {
    fn spec(&self) -> Spec {
        let name = match self {
            Fft(..) => "fft",
            Ifft(..) => "ifft",
            Rfft(..) => "rfft",
            Irfft(..) => "irfft",
            Stft { .. } => "stft",
        };
        Spec::new(name).within(32, 1)
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Fft(n, axis) => x[0].fft(Some(n), axis)?,
            Ifft(n, axis) => x[0].ifft(Some(n), axis)?,
            Rfft(n, axis) => x[0].rfft(Some(n), axis)?,
            Irfft(n, axis) => x[0].irfft(Some(n), axis)?,
            Stft { n_fft, hop, center } => x[0].stft(n_fft, hop, x.get(1), center)?,
        }])
    }

    fn oracle(&self, inputs: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let x = &inputs[0];
        // The element of `x` at `index`, but at `position` of `axis`, beyond which are zeros.
        let sample = |index: &[usize], axis: usize, position: usize| match position < x.shape[axis]
        {
            true => x.float(&replaced(index, axis, position)),
            false => 0.0,
        };
        let complex = |index: &[usize], axis, position| {
            [0, 1].map(|part| sample(&[&index[..x.rank() - 1], &[part]].concat(), axis, position))
        };
        let last = |index: &[usize]| index[index.len() - 1];
        vec![match *self {
            Fft(n, axis) | Ifft(n, axis) => {
                Array::build(dtype, &replaced(&x.shape, axis, n), |index| {
                    bin(
                        n,
                        index[axis],
                        last(index),
                        matches!(self, Ifft(..)),
                        |at| complex(index, axis, at),
                    )
                })
            }
            Rfft(n, axis) => {
                let shape = [replaced(&x.shape, axis, n / 2 + 1), vec![2]].concat();
                Array::build(dtype, &shape, |index| {
                    bin(n, index[axis], last(index), false, |at| {
                        [sample(&index[..x.rank()], axis, at), 0.0]
                    })
                })
            }
            Irfft(n, axis) => Array::build(
                dtype,
                &replaced(&x.shape[..x.rank() - 1], axis, n),
                |index| {
                    bin(n, index[axis], 0, true, |at| {
                        let [re, im] = complex(index, axis, at.min(n - at));
                        [re, if at > n / 2 { -im } else { im }]
                    })
                },
            ),
            Stft { n_fft, hop, center } => {
                let (samples, window) = (x.shape[1], &inputs[1].items);
                let (margin, inset) = (
                    if center { n_fft / 2 } else { 0 },
                    (n_fft - window.len()) / 2,
                );
                let frames = (samples + 2 * margin - n_fft) / hop + 1;
                Array::build(dtype, &[x.shape[0], n_fft / 2 + 1, frames, 2], |index| {
                    bin(n_fft, index[1], index[3], false, |tap| {
                        let at = (index[2] * hop + tap).abs_diff(margin);
                        let weight = tap.checked_sub(inset).and_then(|tap| window.get(tap));
                        let value = x.float(&[index[0], at.min(2 * (samples - 1) - at)]);
                        [value * weight.map_or(0.0, |it| it.float()), 0.0]
                    })
                })
            }
        }]
    }
}

/// The real or the imaginary `part` of bin `k` of a transform of `n` samples.
fn bin(
    n: usize,
    k: usize,
    part: usize,
    inverse: bool,
    sample: impl Fn(usize) -> [f64; 2],
) -> Answer {
    let (turn, divisor) = if inverse {
        (TAU, n as f64)
    } else {
        (-TAU, 1.0)
    };
    let (mut sum, mut size) = (Sum::default(), 0.0);
    for at in 0..n {
        let ([re, im], (sin, cos)) = (
            sample(at),
            (turn * (at * k % n) as f64 / n as f64).sin_cos(),
        );
        sum.add([re * cos - im * sin, re * sin + im * cos][part]);
        size += re.hypot(im);
    }
    Answer::scaled(sum.total() / divisor, size / divisor)
}

pub(super) fn add(cases: &mut Cases) {
    for call in [Fft, Ifft, Rfft, Irfft] {
        let parts: &[usize] = if matches!(call(0, 0), Rfft(..)) {
            &[]
        } else {
            &[2]
        };
        let input = |shape: &[usize]| [x(&[shape, parts].concat())];
        cases.add_views(&[BF16, F32], "", call(6, 1), &input(&[2, 6, 3]));
        cases.add(&[F32], "empty", call(6, 1), &input(&[0, 6]));
        for (label, n) in [("cut", 3), ("padded", 13), ("one", 1)] {
            cases.add(&[F32], label, call(n, 0), &input(&[5, 2]));
        }
        cases
            .add(&[F32], "refuses-no-length", call(0, 0), &input(&[5]))
            .refused(Refusal::Argument);
    }
    for (label, call, shape) in [
        ("split", Fft(132, 1), &[2, 132, 2][..]),
        ("prime", Ifft(131, 1), &[2, 131, 2]),
        ("split-prime", Rfft(4 * 131, 0), &[4 * 131]),
    ] {
        cases.add(&[F32], label, call, &[x(shape)]);
    }
    let stft = |n_fft, hop, center| Stft { n_fft, hop, center };
    cases.add_views(&[BF16, F32], "", stft(8, 3, true), &[x(&[2, 21]), x(&[5])]);
    cases.add(
        &[F32],
        "uncentred",
        stft(7, 2, false),
        &[x(&[1, 20]), x(&[7])],
    );
}
