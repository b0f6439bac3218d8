//! The layers' calls, and their oracle.

use self::LayerCall::{Experts, Tied};
use crate::answer::Answer;
use crate::array::{Array, replaced};
use crate::call::{Call, Spec};
use crate::dot::Rows;
use crate::ops::norm::EPSILON;
use crate::ops::quantized::QuantizedCall;
use crate::ops::unary::{UnaryOp, of_float};
use tensorport_runtime::{BlockFormat, DType, Device, QuantizedTensor, Result, Tensor};

/// No activation is steeper.
const STEEPEST: f64 = 1.13;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum LayerCall {
    Layer(Layer),
    /// Of `x`, the weights and the experts.
    Experts(Option<BlockFormat>),
    /// Of indices and a table: its rows in this dtype, and those times the table.
    Tied(BlockFormat, DType),
}

/// Tensor ops that `compile` may fuse. The inputs are `x`, the norm's weight if there is one, the
/// weights, and then a bias and a residual.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(test, derive(serde::Deserialize), serde(default))]
pub(crate) struct Layer {
    pub format: Option<BlockFormat>,
    pub normed: bool,
    /// How many of each weight's first rows a view leaves out.
    pub skipped: usize,
    pub activation: Option<UnaryOp>,
    pub gate: Option<Gate>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum Gate {
    /// The gate's weight comes before the up projection's.
    Separate,
    /// The gate is the first half of the one weight's rows.
    Joined,
}

impl Call for LayerCall {
    fn spec(&self) -> Spec {
        match self {
            Self::Layer(Layer { normed: true, .. }) => Spec::new("normed_linear").within(64, 5),
            Self::Layer(Layer { gate: Some(_), .. }) => Spec::new("gated_linear").within(32, 5),
            Self::Layer(_) | Tied(..) => Spec::new("quantized_linear").within(32, 4),
            Experts(None) => Spec::new("expert_linear").within(32, 1),
            Experts(Some(_)) => Spec::new("quantized_expert_linear").within(32, 1),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        let weights = |format| QuantizedTensor::new(x[1].clone(), format);
        Ok(match *self {
            Self::Layer(layer) => vec![layer.invoke(x)?],
            Experts(None) => vec![x[0].expert_linear(&x[1], &x[2])?],
            Experts(Some(format)) => vec![x[0].quantized_expert_linear(&weights(format)?, &x[2])?],
            Tied(format, dtype) => {
                let table = weights(format)?;
                let rows = table.rows(&x[0], dtype)?;
                vec![rows.quantized_linear(&table, None)?, rows]
            }
        })
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        match *self {
            Self::Layer(layer) => vec![layer.oracle(x)],
            Experts(format) => vec![experts(x, format)],
            Tied(format, dtype) => {
                let rows = QuantizedCall::Rows(format, dtype).values(x);
                let head = Layer::of(Some(format)).oracle(&[rows.clone(), x[1].clone()]);
                vec![head, rows.exact()]
            }
        }
    }
}

impl Layer {
    pub fn of(format: Option<BlockFormat>) -> Self {
        Self {
            format,
            ..Self::default()
        }
    }

    fn invoke(self, inputs: &[Tensor]) -> Result<Tensor> {
        let (x, rest) = match self.normed {
            true => (inputs[0].rms_norm(Some(&inputs[1]), EPSILON)?, &inputs[2..]),
            false => (inputs[0].clone(), &inputs[1..]),
        };
        let linear = |weight: &Tensor, bias| {
            let weight = weight.slice(0, self.skipped.., 1)?;
            match self.format {
                Some(format) => x.quantized_linear(&QuantizedTensor::new(weight, format)?, bias),
                None => x.linear(&weight, bias),
            }
        };
        let activate = |y: Tensor| self.activation.map_or(Ok(y.clone()), |op| op.invoke(&y));
        match self.gate {
            Some(Gate::Separate) => activate(linear(&rest[0], None)?)?.mul(linear(&rest[1], None)?),
            Some(Gate::Joined) => {
                let halves = linear(&rest[0], None)?.chunk(2, -1)?;
                activate(halves[0].clone())?.mul(&halves[1])
            }
            None => {
                let y = activate(linear(&rest[0], rest.get(1))?)?;
                rest.iter()
                    .skip(2)
                    .try_fold(y, |y, residual| y.add(residual))
            }
        }
    }

    fn oracle(self, inputs: &[Array]) -> Array<Answer> {
        let (mut x, mut rest) = (Rows::exact(&inputs[0]), &inputs[1..]);
        if self.normed {
            (x, rest) = (x.normed(&rest[0], EPSILON), &rest[1..]);
        }
        if self.format.is_some() {
            x = x.quantized();
        }
        let weight = Rows::weights(&rest[0], self.format);
        let rows = rest[0].shape[0] - self.skipped;
        let (n, up) = match self.gate {
            Some(Gate::Separate) => (rows, Some((&Rows::weights(&rest[1], self.format), 0))),
            Some(Gate::Joined) => (rows / 2, Some((&weight, rows / 2))),
            None => (rows, None),
        };
        let shape = replaced(&inputs[0].shape, inputs[0].rank() - 1, n);
        let mut position = 0;
        Array::build(inputs[0].dtype, &shape, |index| {
            let (i, j) = (position / n, self.skipped + position % n);
            position += 1;
            let term = |at: usize| rest.get(at).map_or(0.0, |it| it.float(index));
            let y = x.dot(i, &weight, j);
            match up {
                Some((up, first)) => times(activated(self.activation, y), x.dot(i, up, first + j)),
                None => plus(activated(self.activation, plus(y, term(1))), term(2)),
            }
        })
    }
}

pub(crate) fn activated(activation: Option<UnaryOp>, y: Answer) -> Answer {
    activation.map_or(y, |op| Answer {
        value: of_float(op, y.value.float()).value,
        scale: y.scale * STEEPEST,
        slack: y.slack * STEEPEST,
        ..y
    })
}

pub(crate) fn plus(y: Answer, term: f64) -> Answer {
    let sum = Answer::scaled(y.value.float() + term, y.scale + term.abs());
    Answer {
        slack: y.slack,
        ..sum.storing(y.stored)
    }
}

fn times(gate: Answer, up: Answer) -> Answer {
    let (a, b) = (gate.value.float(), up.value.float());
    let product = Answer::scaled(a * b, gate.scale * b.abs() + a.abs() * up.scale);
    Answer {
        slack: gate.slack * b.abs() + (a.abs() + gate.slack) * up.slack,
        ..product.storing(gate.stored * b.abs())
    }
}

fn experts(inputs: &[Array], format: Option<BlockFormat>) -> Array<Answer> {
    let (x, weights, experts) = (&inputs[0], &inputs[1], &inputs[2]);
    let (rows, n) = (Rows::exact(x), weights.shape[1]);
    let rows = if format.is_some() {
        rows.quantized()
    } else {
        rows
    };
    let weights = Rows::weights(weights, format);
    Array::build(x.dtype, &[&experts.shape[..], &[n]].concat(), |index| {
        let row = index[0] * x.shape[1] + index[1] % x.shape[1];
        let expert = experts.at(&index[..2]).int() as usize;
        rows.dot(row, &weights, expert * n + index[2])
    })
}
