//! Recurrent layers. One matmul projects the inputs of all steps, and then the steps are unrolled.

mod layer;
mod options;

pub use options::{GateFunction, RecurrentOptions};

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
        let layer = Layer::new("rnn", self, [weight_ih, weight_hh], 1, options)?;
        let (outputs, [hidden]) = layer.unroll([options.hidden], |x, [hidden]| {
            Ok([(options.activation)(&layer.project(hidden)?.add(x)?)?])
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
        let layer = Layer::new("gru", self, [weight_ih, weight_hh], 3, options)?;
        let size = layer.size;
        let (outputs, [hidden]) = layer.unroll([options.hidden], |x, [hidden]| {
            let projected = match options.reset_before {
                true => layer.project_rows(hidden, 0, 2 * size)?,
                false => layer.project(hidden)?,
            };
            let gate = |number| {
                (options.gate)(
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
            let candidate = (options.activation)(&layer.gate(x, 2)?.add(recalled)?)?;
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
        let layer = Layer::new("lstm", self, [weight_ih, weight_hh], 4, options)?;
        let peepholes = self.parameter("lstm", options.peepholes, 3 * layer.size)?;
        let peepholes = peepholes.map(widened).transpose()?;
        let (outputs, [hidden, cell]) =
            layer.unroll([options.hidden, options.cell], |x, [hidden, cell]| {
                let sums = layer.project(hidden)?.add(x)?;
                let gate = |number, peephole, cell: &Self| {
                    let mut sum = layer.gate(&sums, number)?;
                    if let Some(peepholes) = &peepholes {
                        sum = sum.add(cell.mul(layer.gate(peepholes, peephole)?)?)?;
                    }
                    (options.gate)(&sum)
                };
                let input = gate(0, 0, cell)?;
                let forget = if options.coupled {
                    input.rsub(1)?
                } else {
                    gate(1, 1, cell)?
                };
                let candidate = (options.activation)(&layer.gate(&sums, 2)?)?;
                let cell = forget.mul(cell)?.add(input.mul(candidate)?)?;
                Ok([
                    gate(3, 2, &cell)?.mul((options.cell_activation)(&cell)?)?,
                    cell,
                ])
            })?;
        Ok((outputs, hidden, cell))
    }
}
