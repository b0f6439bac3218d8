//! The loss of connectionist temporal classification, and its gradient.
//!
//! Burn's own definition keeps its sums in the operand's dtype, which is too coarse for a half.
//!
//! A path spends each step in one state: a label of the target, or a blank before or after one.

use super::{index, sizes, widened};
use tensorport_runtime::{DType, Error, Result, Tensor};

const OP: &str = "ctc_loss";
const NEVER: f32 = f32::NEG_INFINITY;
/// Each step takes several ops, even for an empty batch.
const MOST_STEPS: usize = 1 << 20;

/// The paths through each target of a batch. All floats are logarithms of probabilities.
pub struct Paths {
    log_probs: Tensor,
    /// `[batch, states]`: the class that each state emits.
    classes: Tensor,
    /// `[steps, batch, states]`: how likely it is to do so.
    emissions: Tensor,
    /// `[steps, batch, 1]`: whether a step lies past the end of its input.
    idle: Tensor,
    /// `[batch, states]`: 0 where a path may stand before its first step, and after its last.
    start: Tensor,
    end: Tensor,
}

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

impl Paths {
    /// The paths of these inputs, where the class `blank` emits nothing.
    pub fn new(
        [log_probs, targets, input_lengths, target_lengths]: [&Tensor; 4],
        blank: usize,
    ) -> Result<Self> {
        let ([steps, batch, _], [_, labels]) = (sizes(OP, log_probs)?, sizes(OP, targets)?);
        if steps > MOST_STEPS {
            let reason = format!("an input has at most {MOST_STEPS} steps");
            return Err(Error::invalid_shape(OP, log_probs.shape(), reason));
        }
        for found in [
            &targets.shape()[..1],
            input_lengths.shape(),
            target_lengths.shape(),
        ] {
            if found != [batch] {
                let rule = "each input needs one target, and one length of each";
                return Err(Error::shape_mismatch(OP, log_probs.shape(), found, rule));
            }
        }
        let (states, device, wide) = (2 * labels + 1, log_probs.device(), widened(log_probs)?);
        let count = |end: usize| Tensor::arange(0, end as i64, 1, DType::I32, device);
        let column = |lengths: &Tensor| lengths.to_dtype(DType::I32)?.unsqueeze(1);
        let (state, last) = (count(states)?, column(target_lengths)?.mul(2)?);
        let unused = state.gt(&last)?;

        // What pads a target need not be a class.
        let targets = index::usable(targets)?;
        let classes = Tensor::full([batch, states], blank as u64, targets.dtype(), device)?
            .slice_scatter(&targets, 1, 1.., 2)?
            .masked_fill(&unused, blank as u64)?;
        let emissions = wide.gather(2, &classes.broadcast_to([steps, batch, states])?)?;
        let certain = Tensor::zeros([batch, states], wide.dtype(), device)?;
        Ok(Self {
            log_probs: log_probs.clone(),
            classes,
            emissions: emissions.masked_fill(&unused, NEVER)?,
            idle: count(steps)?
                .reshape([steps, 1, 1])?
                .ge(column(input_lengths)?)?,
            start: certain.masked_fill(&state.gt(0)?, NEVER)?,
            end: certain.masked_fill(&state.lt(last.sub(1)?)?.logical_or(unused)?, NEVER)?,
        })
    }

    /// `[batch]`. It is infinite for a target that is too long for its input.
    pub fn loss(&self) -> Result<Tensor> {
        let total = self.total(&self.sweep(Direction::Forward)?)?;
        total.neg()?.to_dtype(self.log_probs.dtype())
    }

    /// The gradient of the log-probabilities, from the loss's. An infinite loss gives zeros.
    pub fn gradient(&self, grad: &Tensor) -> Result<Tensor> {
        let (before, after) = (
            self.sweep(Direction::Forward)?,
            self.sweep(Direction::Backward)?,
        );
        let total = self.total(&before)?.unsqueeze(1)?;
        let shares = before
            .add(after.flip(0)?)?
            .slice(0, 1.., 1)?
            .sub(&total)?
            .exp()?;
        let shares = shares.masked_fill(&self.idle.logical_or(total.isinf()?)?, 0)?;
        let terms = shares.mul(widened(grad)?.neg()?.unsqueeze(1)?)?;
        Tensor::zeros(self.log_probs.shape(), terms.dtype(), terms.device())?
            .scatter_add(2, &self.classes.broadcast_to(terms.shape())?, &terms)?
            .to_dtype(self.log_probs.dtype())
    }

    /// `[batch]`: all whole paths together, from the forward sweep.
    fn total(&self, forward: &Tensor) -> Result<Tensor> {
        forward
            .select(0, forward.size(0)? - 1)?
            .add(&self.end)?
            .logsumexp(1)
    }

    /// `[steps + 1, batch, states]`: all paths from one end to each state, after each number of
    /// steps from that end.
    fn sweep(&self, direction: Direction) -> Result<Tensor> {
        let (mut paths, shift, padding, farthest) = match direction {
            Direction::Forward => (self.start.clone(), 2, (2, 0), [true, false, false]),
            Direction::Backward => (self.end.clone(), -2, (0, 2), [false, false, true]),
        };
        // A path stays, moves on, or skips the blank between two labels that differ.
        let repeats = self
            .classes
            .eq(self.classes.roll(shift, 1)?)?
            .unsqueeze(2)?;
        let barred = repeats.logical_and(Tensor::from_slice(&farthest, [3], paths.device())?)?;
        let moved = |paths: &Tensor| {
            paths
                .pad(&[padding], NEVER)?
                .unfold(1, 3, 1)?
                .masked_fill(&barred, NEVER)?
                .logsumexp(2)
        };

        let (steps, mut rows) = (self.emissions.size(0)?, vec![paths.clone()]);
        for taken in 0..steps {
            let (step, next) = match direction {
                Direction::Forward => {
                    (taken, moved(&paths)?.add(self.emissions.select(0, taken)?)?)
                }
                Direction::Backward => {
                    let step = steps - 1 - taken;
                    (step, moved(&paths.add(self.emissions.select(0, step)?)?)?)
                }
            };
            paths = self.idle.select(0, step)?.where_cond(&paths, next)?;
            rows.push(paths.clone());
        }
        Tensor::stack(&rows, 0)
    }
}
