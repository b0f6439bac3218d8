//! Recurrent layers. One matmul projects the inputs of all steps, and then the steps are unrolled.

mod layer;
mod options;

pub use options::{GateFunction, RecurrentOptions};

use super::map;
use crate::args::Arg;
use crate::{Result, Tensor};
use layer::{Layer, widened};

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// An Elman network over `[steps, batch, in]`, with `weight_ih [hidden, in]` and
    /// `weight_hh [hidden, hidden]`. It gives each step's hidden state, and the last.
    pub fn rnn(
        &self,
        weight_ih: &Self,
        weight_hh: &Self,
        options: &RecurrentOptions<'_>,
    ) -> Result<(Self, Self)> {
        let layer = Layer::new(self, [weight_ih, weight_hh], 1, options)?;
        let [_, activate, _] = options.functions();
        let (outputs, [hidden]) = layer.unroll([options.hidden], |x, [hidden]| {
            Ok([activate(&layer.project(hidden)?.add(x)?)?])
        })?;
        Ok((outputs, hidden))
    }

    /// As [`rnn`](Self::rnn), with gated recurrent units. The weights have `3 × hidden` rows: those of
    /// the reset gate, the update gate and the candidate.
    pub fn gru(
        &self,
        weight_ih: &Self,
        weight_hh: &Self,
        options: &RecurrentOptions<'_>,
    ) -> Result<(Self, Self)> {
        let layer = Layer::new(self, [weight_ih, weight_hh], 3, options)?;
        let [squash, activate, _] = options.functions();
        let size = layer.size;
        let (outputs, [hidden]) = layer.unroll([options.hidden], |x, [hidden]| {
            let projected = match options.reset_before {
                true => layer.project_rows(hidden, 0, 2 * size)?,
                false => layer.project(hidden)?,
            };
            if options.is_standard() {
                return Ok([gru_cell(
                    &layer.gates(x)?,
                    &layer.gates(&projected)?,
                    hidden,
                )?]);
            }
            let gate = |number| {
                squash(
                    &layer
                        .gate(x, number)?
                        .add(layer.gate(&projected, number)?)?,
                )
            };
            let (reset, update) = (gate(0)?, gate(1)?);
            let recalled = match options.reset_before {
                true => layer.project_rows(&reset.mul(hidden)?, 2 * size, size)?,
                false => reset.mul(layer.gate(&projected, 2)?)?,
            };
            let candidate = activate(&layer.gate(x, 2)?.add(recalled)?)?;
            Ok([candidate.lerp(hidden, update)?])
        })?;
        Ok((outputs, hidden))
    }

    /// As [`rnn`](Self::rnn), with long short-term memory, whose last cell state is the third result. The
    /// weights have `4 × hidden` rows: those of the input gate, the forget gate, the candidate and the
    /// output gate.
    pub fn lstm(
        &self,
        weight_ih: &Self,
        weight_hh: &Self,
        options: &RecurrentOptions<'_>,
    ) -> Result<(Self, Self, Self)> {
        let layer = Layer::new(self, [weight_ih, weight_hh], 4, options)?;
        let [squash, activate, emit] = options.functions();
        let peepholes = self.parameter(options.peepholes, 3 * layer.size)?;
        let peepholes = peepholes.map(widened).transpose()?;
        let (outputs, [hidden, cell]) =
            layer.unroll([options.hidden, options.cell], |x, [hidden, cell]| {
                let sums = layer.project(hidden)?.add(x)?;
                if options.is_standard() {
                    return lstm_cell(&layer.gates(&sums)?, cell);
                }
                let gate = |number, peephole, cell: &Self| {
                    let mut sum = layer.gate(&sums, number)?;
                    if let Some(peepholes) = &peepholes {
                        sum = sum.add(cell.mul(layer.gate(peepholes, peephole)?)?)?;
                    }
                    squash(&sum)
                };
                let input = gate(0, 0, cell)?;
                let forget = if options.coupled {
                    input.rsub(1)?
                } else {
                    gate(1, 1, cell)?
                };
                let candidate = activate(&layer.gate(&sums, 2)?)?;
                let cell = forget.mul(cell)?.add(input.mul(candidate)?)?;
                Ok([gate(3, 2, &cell)?.mul(emit(&cell)?)?, cell])
            })?;
        Ok((outputs, hidden, cell))
    }
}

/// The next hidden state, from each gate's projection of the input and of the hidden state.
fn gru_cell(x: &[Tensor], recalled: &[Tensor], hidden: &Tensor) -> Result<Tensor> {
    let args = Vec::from_iter(x.iter().chain(recalled).chain([hidden]).map(Arg::from));
    map(&args, hidden.dtype(), |x| {
        let (reset, update) = ((x[0] + x[3]).sigmoid(), (x[1] + x[4]).sigmoid());
        let candidate = (x[2] + reset * x[5]).tanh();
        candidate + update * (x[6] - candidate)
    })
}

/// The next hidden state and cell state, from each gate's sum.
fn lstm_cell(sums: &[Tensor], cell: &Tensor) -> Result<[Tensor; 2]> {
    let args = [&sums[0], &sums[1], &sums[2], cell].map(Arg::from);
    let cell = map(&args, cell.dtype(), |x| {
        x[1].sigmoid() * x[3] + x[0].sigmoid() * x[2].tanh()
    })?;
    let args = [&sums[3], &cell].map(Arg::from);
    Ok([
        map(&args, cell.dtype(), |x| x[0].sigmoid() * x[1].tanh())?,
        cell,
    ])
}
