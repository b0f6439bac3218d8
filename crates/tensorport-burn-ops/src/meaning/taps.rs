//! Linear maps along one axis, in which each output is a weighted sum of a few inputs.

use super::{table, table_size, widened};
use tensorport_runtime::{Result, Tensor};

const OP: &str = "resampling";

pub(super) struct Taps {
    inputs: usize,
    outputs: usize,
    /// In the order of their outputs.
    terms: Vec<Term>,
}

struct Term {
    output: usize,
    input: usize,
    weight: f64,
}

impl Taps {
    /// `taps` gives the position and the weight of each input that an output takes.
    pub(super) fn new(
        inputs: usize,
        outputs: usize,
        taps: impl Fn(usize) -> Vec<(usize, f64)>,
    ) -> Result<Self> {
        table_size(OP, inputs.max(outputs))?;
        let mut terms = Vec::new();
        for output in 0..outputs {
            terms.extend(taps(output).iter().map(|&(input, weight)| Term {
                output,
                input,
                weight,
            }));
            table_size(OP, terms.len())?;
        }
        Ok(Self {
            inputs,
            outputs,
            terms,
        })
    }

    /// The map that takes the outputs' gradient to the inputs'.
    pub(super) fn transposed(self) -> Self {
        let Self {
            inputs,
            outputs,
            mut terms,
        } = self;
        terms
            .iter_mut()
            .for_each(|term| std::mem::swap(&mut term.input, &mut term.output));
        terms.sort_by_key(|term| term.output);
        Self {
            inputs: outputs,
            outputs: inputs,
            terms,
        }
    }

    /// Maps `[n, channels, space..]`: its first spatial axis by `along(0)`, and so on.
    pub(super) fn apply(along: impl Fn(usize) -> Result<Self>, images: &Tensor) -> Result<Tensor> {
        let maps = (2..images.rank()).map(|axis| Ok((axis, along(axis - 2)?)));
        let maps: Vec<_> = maps.collect::<Result<_>>()?;
        let mut mapped = widened(images)?;
        for (axis, map) in maps {
            mapped = map
                .along_last(&mapped.transpose(axis, -1)?)?
                .transpose(axis, -1)?;
        }
        mapped.to_dtype(images.dtype())
    }

    fn along_last(&self, x: &Tensor) -> Result<Tensor> {
        let sums = self
            .terms
            .chunk_by(|left, right| left.output == right.output);
        let width = sums.clone().map(<[_]>::len).max().unwrap_or(0);
        let count = table_size(OP, self.outputs.saturating_mul(width))?;
        let (mut positions, mut weights) = (vec![0; count], vec![0.0; count]);
        for (at, term) in sums.flat_map(|sum| (sum[0].output * width..).zip(sum)) {
            (positions[at], weights[at]) = (term.input as i64, term.weight);
        }
        let shape = [self.outputs, width];
        let weights = table(&weights, &shape, x)?;
        let taken = x.index_select(-1, &Tensor::from_slice(&positions, shape, x.device())?)?;
        // A tap of no weight must not bring in a NaN.
        taken.masked_fill(&weights.eq(0)?, 0)?.mul(weights)?.sum(-1)
    }
}
