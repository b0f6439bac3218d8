//! What the recurrent layers share: their checks, their projections and the loop over steps.

use super::options::RecurrentOptions;
use crate::op_error::{invalid_shape, shape_mismatch};
use crate::tensor::DTypes;
use crate::{DType, Result, Tensor};

/// Halves run in f32, since each step would add to their rounding.
pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(x.dtype().compute_dtype())
}

/// A layer whose operands have been checked, and whose inputs have been projected.
pub(super) struct Layer<'a> {
    x: &'a Tensor,
    options: &'a RecurrentOptions<'a>,
    /// The size of a hidden state.
    pub(super) size: usize,
    gate_count: usize,
    /// `[steps, batch, gates × size]`.
    projected: Tensor,
    weight_hh: Tensor,
    bias_hh: Option<Tensor>,
}

impl<'a> Layer<'a> {
    pub(super) fn new(
        x: &'a Tensor,
        [weight_ih, weight_hh]: [&Tensor; 2],
        gates: usize,
        options: &'a RecurrentOptions<'a>,
    ) -> Result<Self> {
        x.expect(DTypes::Floats)?;
        x.expect_like(weight_ih)?;
        x.expect_like(weight_hh)?;
        if x.rank() != 3 {
            return Err(invalid_shape(x.shape(), "it must be [steps, batch, in]"));
        }
        let size = match (weight_ih.shape(), weight_hh.shape()) {
            (&[rows, _], &[same, size])
                if rows == same && Some(rows) == size.checked_mul(gates) =>
            {
                size
            }
            (ih, hh) => {
                let rule = "the weights must be [gates × hidden, in] and [gates × hidden, hidden]";
                return Err(shape_mismatch(ih, hh, rule));
            }
        };
        let bias = |at: usize| {
            let bias = x.parameter(options.biases.map(|both| both[at]), gates * size)?;
            bias.map(widened).transpose()
        };
        Ok(Self {
            x,
            options,
            size,
            gate_count: gates,
            projected: widened(x)?.linear(&widened(weight_ih)?, bias(0)?.as_ref())?,
            weight_hh: widened(weight_hh)?,
            bias_hh: bias(1)?,
        })
    }

    pub(super) fn project(&self, hidden: &Tensor) -> Result<Tensor> {
        hidden.linear(&self.weight_hh, self.bias_hh.as_ref())
    }

    pub(super) fn project_rows(
        &self,
        hidden: &Tensor,
        start: usize,
        count: usize,
    ) -> Result<Tensor> {
        let rows = |all: &Tensor| all.narrow(0, start, count);
        hidden.linear(
            &rows(&self.weight_hh)?,
            self.bias_hh.as_ref().map(rows).transpose()?.as_ref(),
        )
    }

    /// One gate's part of the last axis.
    pub(super) fn gate(&self, all: &Tensor, number: usize) -> Result<Tensor> {
        all.narrow(-1, number * self.size, self.size)
    }

    pub(super) fn gates(&self, all: &Tensor) -> Result<Vec<Tensor>> {
        (0..self.gate_count)
            .map(|number| self.gate(all, number))
            .collect()
    }

    fn initial_state(&self, given: Option<&Tensor>) -> Result<Tensor> {
        let (x, dims) = (self.x, [self.x.dim_at(1), self.size.into()]);
        let Some(given) = given else {
            return Tensor::zeros([self.size], self.projected.dtype(), x.device())?.expanded(&dims);
        };
        x.expect_like(given)?;
        if given.layout.shape() != [x.layout.shape()[1], self.size] {
            let rule = "a state must be [batch, hidden]";
            return Err(shape_mismatch(
                &[x.size_at(1), self.size],
                given.shape(),
                rule,
            ));
        }
        widened(given)
    }

    /// Whether each step of each sequence is within its length, as `[steps, batch, 1]`.
    fn valid_steps(&self, lengths: &Tensor) -> Result<Tensor> {
        lengths.expect(DTypes::Integers)?;
        if lengths.layout.shape() != &self.x.layout.shape()[1..2] {
            let rule = "there must be a length for each sequence";
            return Err(shape_mismatch(self.x.shape(), lengths.shape(), rule));
        }
        let steps = Tensor::iota(self.x.size_at(0), DType::I64, self.x.device())?;
        steps
            .unsqueeze(1)?
            .lt(lengths.to_dtype(DType::I64)?)?
            .unsqueeze(2)
    }

    /// Runs `step` from each projected input and the states to the next states. It gives the first
    /// state at every step, and the last states.
    pub(super) fn unroll<const N: usize>(
        &self,
        initial: [Option<&Tensor>; N],
        step: impl Fn(&Tensor, &[Tensor; N]) -> Result<[Tensor; N]>,
    ) -> Result<(Tensor, [Tensor; N])> {
        let mut states = [(); N].map(|()| self.x.clone());
        for (state, given) in states.iter_mut().zip(initial) {
            *state = self.initial_state(given)?;
        }
        let valid = self
            .options
            .lengths
            .map(|it| self.valid_steps(it))
            .transpose()?;
        let mut steps = self.projected.unbind(0)?;
        let count = steps.len();
        for turn in 0..count {
            let at = if self.options.reverse {
                count - 1 - turn
            } else {
                turn
            };
            let mut next = step(&steps[at], &states)?;
            if let Some(valid) = &valid {
                let valid = valid.select(0, at)?;
                for (new, old) in next.iter_mut().zip(&states) {
                    *new = valid.where_cond(&*new, old)?;
                }
            }
            (steps[at], states) = (next[0].clone(), next);
        }
        let mut outputs = match count {
            0 => self.gate(&self.projected, 0)?,
            _ => Tensor::stack(&steps, 0)?,
        };
        if let Some(valid) = valid {
            outputs = valid.where_cond(&outputs, 0)?;
        }
        for state in &mut states {
            *state = state.to_dtype(self.x.dtype())?;
        }
        Ok((outputs.to_dtype(self.x.dtype())?, states))
    }
}
