//! Softmax, and the layer, RMS, group and batch norms.

use self::NormCall::*;
use crate::answer::{Answer, Sum, pointwise};
use crate::array::Array;
use crate::call::{Call, Spec};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, label};
use crate::input::{Input, x};
use crate::value::Value;
use tensorport_runtime::{DType, Device, Result, Tensor};

/// The epsilon of every norm.
pub(super) const EPSILON: f64 = 1e-5;

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum NormCall {
    Softmax { axis: usize, log: bool },
    LayerNorm,
    RmsNorm,
    GroupNorm(usize),
    BatchNorm,
}

impl Call for NormCall {
    fn spec(&self) -> Spec {
        match self {
            Softmax { log: false, .. } => Spec::new("softmax").within(16, 1),
            Softmax { log: true, .. } => Spec::new("log_softmax").within(16, 1),
            LayerNorm => Spec::new("layer_norm").within(32, 1),
            RmsNorm => Spec::new("rms_norm").within(32, 1),
            GroupNorm(_) => Spec::new("group_norm").within(32, 1),
            BatchNorm => Spec::new("batch_norm").within(32, 1),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Softmax { axis, log: false } => x[0].softmax(axis)?,
            Softmax { axis, log: true } => x[0].log_softmax(axis)?,
            LayerNorm => x[0].layer_norm(x.get(1), x.get(2), EPSILON)?,
            RmsNorm => x[0].rms_norm(x.get(1), EPSILON)?,
            GroupNorm(groups) => x[0].group_norm(groups, x.get(1), x.get(2), EPSILON)?,
            BatchNorm => x[0].batch_norm(&x[1], &x[2], x.get(3), x.get(4), EPSILON)?,
        }])
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let row = || x[0].shape[x[0].rank() - 1];
        vec![match *self {
            Softmax { axis, log } => softmax(&x[0], axis, log),
            LayerNorm => affine(&normalize(&x[0], row(), true), &x[1..]),
            RmsNorm => affine(&normalize(&x[0], row(), false), &x[1..]),
            GroupNorm(groups) => {
                let length = x[0].shape[1..].iter().product::<usize>() / groups;
                affine(&normalize(&x[0], length, true), &per_channel(x))
            }
            BatchNorm => {
                let parameters = per_channel(x);
                let normal = pointwise(&[&x[..1], &parameters[..2]].concat(), dtype, &|x| {
                    let (value, mean) = (x[0].float(), x[1].float());
                    let std_dev = (x[2].float() + EPSILON).sqrt();
                    Answer::scaled(
                        (value - mean) / std_dev,
                        (value.abs() + mean.abs()) / std_dev,
                    )
                });
                affine(&normal, &parameters[2..])
            }
        }]
    }
}

fn softmax(x: &Array, axis: usize, log: bool) -> Array<Answer> {
    x.map_lines(x.dtype, axis, x.shape[axis], |line| {
        let top = line
            .iter()
            .map(|value| value.float())
            .fold(f64::NEG_INFINITY, f64::max);
        let total = line
            .iter()
            .map(|value| (value.float() - top).exp())
            .collect::<Sum>()
            .total();
        let answer = |value: &Value| {
            let logarithm = value.float() - top - total.ln();
            let reach = 1.0 + logarithm.abs();
            match log {
                true => Answer::scaled(logarithm, reach + top.abs()),
                false => {
                    let share = (value.float() - top).exp() / total;
                    Answer::scaled(share, share * reach)
                }
            }
        };
        line.iter().map(answer).collect()
    })
}

/// Normalises each run of `length` elements. The mean is subtracted if `centered`.
fn normalize(x: &Array, length: usize, centered: bool) -> Array<Answer> {
    let rows = x.clone().reshaped(&[x.items.len() / length.max(1), length]);
    let normalized = rows.map_lines(x.dtype, 1, length, |row| {
        let values = || row.iter().map(|value| value.float());
        let sum: Sum = values().collect();
        let (mean, level) = if centered {
            (sum.mean(), sum.magnitude / length as f64)
        } else {
            (0.0, 0.0)
        };
        let variance = values()
            .map(|value| (value - mean).powi(2))
            .collect::<Sum>()
            .mean();
        let std_dev = (variance + EPSILON).sqrt();
        let answer = |value: f64| {
            Answer::scaled(
                (value - mean) / std_dev,
                ((value - mean).abs() + level) / std_dev,
            )
        };
        values().map(answer).collect()
    });
    normalized.reshaped(&x.shape)
}

/// `x × weight + bias`, with as many of those two as `parameters` holds. Both are broadcast.
fn affine(x: &Array<Answer>, parameters: &[Array]) -> Array<Answer> {
    Array::build(x.dtype, &x.shape, |index| {
        let weight = parameters.first().map_or(1.0, |weight| weight.float(index));
        let bias = parameters.get(1).map_or(0.0, |bias| bias.float(index));
        let x = x.at(index);
        Answer::scaled(
            x.value.float() * weight + bias,
            x.scale * weight.abs() + bias.abs(),
        )
    })
}

/// The vectors that follow the first input, shaped to broadcast along its second axis.
fn per_channel(inputs: &[Array]) -> Vec<Array> {
    let mut shape = vec![1; inputs[0].rank() - 1];
    shape[0] = inputs[0].shape[1];
    inputs[1..]
        .iter()
        .map(|vector| vector.clone().reshaped(&shape))
        .collect()
}

/// Rows around the widths of vectors, subgroups and work groups, and enough for several threads.
const ROWS: [[usize; 2]; 11] = [
    [3, 1],
    [131, 3],
    [3, 32],
    [5, 65],
    [9, 384],
    [3, 1024],
    [3, 1027],
    [2, 4096],
    [2, 8200],
    [1, 49_157],
    [257, 300],
];

pub(super) fn add(cases: &mut Cases) {
    [false, true]
        .into_iter()
        .for_each(|log| softmax_cases(cases, log));
    norms(cases);
    channel_norms(cases);
}

fn softmax_cases(cases: &mut Cases, log: bool) {
    let call = |axis| Softmax { axis, log };
    let logits = |shape: &[usize]| [x(shape).between(-5.0, 5.0)];
    cases.add_views(FLOATS, "", call(2), &logits(&[3, 5, 7]));
    cases.add(FLOATS, "axis-0", call(0), &logits(&[3, 5, 7]));
    cases.add(FLOATS, "empty", call(1), &logits(&[2, 0]));
    cases.add(FLOATS, "special", call(1), &[x(&[40, 5]).spiked(5)]);
    cases.add(
        FLOATS,
        "special-long",
        call(1),
        &[x(&[12, 700]).spiked(700)],
    );
    cases.add(
        FLOATS,
        "far-above-zero",
        call(1),
        &[x(&[3, 37]).between(900.0, 920.0)],
    );
    cases.add(
        FLOATS,
        "far-below-zero",
        call(1),
        &[x(&[3, 37]).between(-920.0, -900.0)],
    );
    cases.add(
        FLOATS,
        "all-masked",
        call(1),
        &[x(&[2, 37]).all(f64::NEG_INFINITY)],
    );
    // A running maximum that starts at -∞ must not turn the row into NaN.
    let late = (0..2100).map(|at| {
        if at < 2090 {
            f64::NEG_INFINITY
        } else {
            f64::from(at % 3)
        }
    });
    cases.add(
        FLOATS,
        "masked-start",
        call(1),
        &[x(&[2, 2100]).values(late)],
    );
    for shape in ROWS {
        cases.add(MODEL_FLOATS, &label(&shape), call(1), &logits(&shape));
    }
}

fn norms(cases: &mut Cases) {
    for (call, extras) in [(LayerNorm, 2), (RmsNorm, 1)] {
        let with = |input: Input, extras: usize| {
            let extra = x(&input.shape[input.shape.len() - 1..]);
            [vec![input], vec![extra; extras]].concat()
        };
        cases.add_views(FLOATS, "", call.clone(), &with(x(&[3, 5, 7]), extras));
        for fewer in 0..extras {
            let label = format!("{fewer}-parameters");
            cases.add(FLOATS, &label, call.clone(), &with(x(&[5, 33]), fewer));
        }
        let inputs = [
            ("empty", x(&[0, 7])),
            ("constant", x(&[2, 64]).all(3)),
            ("zeros", x(&[2, 33]).all(0)),
            ("special", x(&[20, 9]).spiked(20)),
            ("far-from-zero", x(&[3, 70]).between(990.0, 1010.0)),
            ("near-epsilon", x(&[3, 70]).between(-0.004, 0.004)),
        ];
        let sized = ROWS.map(|shape| (label(&shape), x(&shape)));
        for (label, input) in inputs
            .map(|(l, input)| (l.to_owned(), input))
            .into_iter()
            .chain(sized)
        {
            cases.add(MODEL_FLOATS, &label, call.clone(), &with(input, extras));
        }
    }
}

fn channel_norms(cases: &mut Cases) {
    let (image, vector) = (|batch| x(&[batch, 6, 3, 5]), || x(&[6]));
    let variance = || vector().between(0.1, 3.0);
    cases.add_views(FLOATS, "", GroupNorm(2), &[image(2), vector(), vector()]);
    cases.add(FLOATS, "0-parameters", GroupNorm(6), &[image(2)]);
    cases.add(FLOATS, "empty", GroupNorm(2), &[image(0)]);
    cases.add_views(
        FLOATS,
        "",
        BatchNorm,
        &[image(2), vector(), variance(), vector(), vector()],
    );
    cases.add(
        FLOATS,
        "0-parameters",
        BatchNorm,
        &[image(2), vector(), variance()],
    );
    cases.add(
        FLOATS,
        "empty",
        BatchNorm,
        &[image(0), vector(), variance()],
    );
}
