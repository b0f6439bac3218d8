//! Recurrent layers.

use crate::answer::Answer;
use crate::array::Array;
use crate::call::{Call, Spec};
use crate::case::{Cases, Refusal};
use crate::input::{Input, list, x};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, RecurrentOptions, Result, Tensor};

/// The inputs are `x`, both weights, both biases, the states as `[2, batch, hidden]`, and lengths.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum RecurrentCall {
    Recurrent { cell: Cell, reverse: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum Cell {
    Rnn,
    Gru,
    Lstm,
}

impl Cell {
    /// The next hidden and cell state of one unit, from each gate's sums over the input and the hidden state.
    fn step(self, input: &[f64], recalled: &[f64], [hidden, cell]: [f64; 2]) -> [f64; 2] {
        let sum = |gate: usize| input[gate] + recalled[gate];
        let gate = |gate| 1.0 / (1.0 + (-sum(gate)).exp());
        match self {
            Self::Rnn => [sum(0).tanh(), 0.0],
            Self::Gru => {
                let candidate = (input[2] + gate(0) * recalled[2]).tanh();
                [(1.0 - gate(1)) * candidate + gate(1) * hidden, 0.0]
            }
            Self::Lstm => {
                let cell = gate(1) * cell + gate(0) * sum(2).tanh();
                [gate(3) * cell.tanh(), cell]
            }
        }
    }
}

impl Call for RecurrentCall {
    fn spec(&self) -> Spec {
        let Self::Recurrent { cell, .. } = *self;
        Spec::new(["rnn", "gru", "lstm"][cell as usize]).within(16, 1)
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        let (Self::Recurrent { cell, reverse }, states) = (self, x[5].unbind(0)?);
        let options = RecurrentOptions::new()
            .biases(&x[3], &x[4])
            .reverse(*reverse);
        let options = x[6..].iter().fold(
            options.hidden(&states[0]).cell(&states[1]),
            RecurrentOptions::lengths,
        );
        Ok(match cell {
            Cell::Rnn => <[_; 2]>::from(x[0].rnn(&x[1], &x[2], &options)?).into(),
            Cell::Gru => <[_; 2]>::from(x[0].gru(&x[1], &x[2], &options)?).into(),
            Cell::Lstm => <[_; 3]>::from(x[0].lstm(&x[1], &x[2], &options)?).into(),
        })
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let Self::Recurrent { cell, reverse } = *self;
        let (steps, batch, size) = (x[0].shape[0], x[0].shape[1], x[2].shape[1]);
        let sums = |weight: &Array, bias: &Array, unit: usize, value: &dyn Fn(usize) -> f64| {
            let row = |row| {
                bias.float(&[row])
                    + (0..weight.shape[1])
                        .map(|k| weight.float(&[row, k]) * value(k))
                        .sum::<f64>()
            };
            Vec::from_iter((unit..weight.shape[0]).step_by(size).map(row))
        };
        let (mut outputs, mut last) = (vec![vec![vec![[0.0; 2]; size]; steps]; batch], Vec::new());
        for (sequence, outputs) in outputs.iter_mut().enumerate() {
            let length = x
                .get(6)
                .map_or(steps, |lengths| lengths.float(&[sequence]) as usize);
            let mut states = Vec::from_iter(
                (0..size).map(|unit| [0, 1].map(|state| x[5].float(&[state, sequence, unit]))),
            );
            for at in (0..length).map(|turn| if reverse { length - 1 - turn } else { turn }) {
                let next = |unit| {
                    let input = sums(&x[1], &x[3], unit, &|k| x[0].float(&[at, sequence, k]));
                    cell.step(
                        &input,
                        &sums(&x[2], &x[4], unit, &|k| states[k][0]),
                        states[unit],
                    )
                };
                states = (0..size).map(next).collect();
                outputs[at].clone_from(&states);
            }
            last.push(states);
        }
        let answer = |value: f64| Answer::scaled(value, steps as f64 * value.abs().max(1.0));
        let all = Array::build(dtype, &[steps, batch, size], |at| {
            answer(outputs[at[1]][at[0]][at[2]][0])
        });
        let state = |state: usize| {
            Array::build(dtype, &[batch, size], |at| {
                answer(last[at[0]][at[1]][state])
            })
        };
        [all]
            .into_iter()
            .chain((0..1 + usize::from(cell == Cell::Lstm)).map(state))
            .collect()
    }
}

pub(super) fn add(cases: &mut Cases) {
    for (cell, gates) in [(Cell::Rnn, 1), (Cell::Gru, 3), (Cell::Lstm, 4)] {
        let call = |reverse| RecurrentCall::Recurrent { cell, reverse };
        let inputs = |steps: usize, batch: usize, lengths: &[Input]| {
            let small = |shape: &[usize]| x(shape).between(-0.5, 0.5);
            let (rows, x, states) = (gates * 4, x(&[steps, batch, 5]), x(&[2, 3, 4]));
            [
                &[
                    x,
                    small(&[rows, 5]),
                    small(&[rows, 4]),
                    small(&[rows]),
                    small(&[rows]),
                    states,
                ],
                lengths,
            ]
            .concat()
        };
        let lengths = [list([4, 0, 2]).dtype(I32)];
        cases.add_views(&[BF16, F32], "", call(false), &inputs(2, 3, &[]));
        cases.add(&[F32], "lengths", call(false), &inputs(4, 3, &lengths));
        cases.add(
            &[F32],
            "lengths-reversed",
            call(true),
            &inputs(4, 3, &lengths),
        );
        cases
            .add(&[F32], "compiled-reversed", call(true), &inputs(4, 3, &[]))
            .compiled();
        cases.add(&[F32], "empty", call(false), &inputs(0, 3, &[]));
        cases
            .add(&[F32], "refuses-state", call(false), &inputs(2, 1, &[]))
            .refused(Refusal::Shape);
    }
}
