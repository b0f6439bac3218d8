//! The choice of a token as one compiled function, from which the host reads one number.

use super::processors::Edits;
use super::sampling::Sampling;
use crate::{Error, Result};
use tensorport_runtime::{self as runtime, Compiled, Tensor, compile};

/// What the function gives in place of a token.
const NOT_FINITE: i64 = -1;
const ALL_BANNED: i64 = -2;
const TOO_FEW: i64 = -3;

/// Clones share its plans.
#[derive(Clone)]
pub(super) struct Chooser {
    /// With none, decoding is greedy.
    pub(super) sampling: Option<Sampling>,
    among_likeliest: Compiled,
    among_all: Compiled,
}

impl Chooser {
    pub(super) fn new(sampling: Option<Sampling>) -> Self {
        let among = |most| compile(move |inputs| Ok(vec![choose(sampling, most, inputs)?]));
        Self {
            sampling,
            among_likeliest: among(sampling.map_or(1, |it| it.shortlist())),
            among_all: among(usize::MAX),
        }
    }

    /// The inputs are the logits, a uniform number if tokens are drawn, and the table of any [`Edits`].
    pub(super) fn run(&self, inputs: Vec<Tensor>) -> Result<u32> {
        let read = |function: &Compiled| function.call(inputs.clone())?[0].item::<i64>();
        let code = match read(&self.among_likeliest)? {
            TOO_FEW => read(&self.among_all)?,
            code => code,
        };
        code.try_into().map_err(|_| match code {
            ALL_BANNED => Error::input("the generation's settings ban every token"),
            _ => Error::NotFinite,
        })
    }
}

fn choose(sampling: Option<Sampling>, most: usize, inputs: Vec<Tensor>) -> runtime::Result<Tensor> {
    let table = inputs.get(1 + usize::from(sampling.is_some()));
    let logits = table.map_or(Ok(inputs[0].clone()), |it| Edits::apply(it, &inputs[0]))?;
    let token = match sampling {
        None => logits.argmax(0)?,
        Some(sampling) => {
            let [token, is_cut] = sampling.draw(&logits, &inputs[1], most)?;
            token.masked_fill(&is_cut, TOO_FEW)?
        }
    };
    // A NaN is the largest value.
    let has_any = |logits: &Tensor| logits.max(0)?.isfinite();
    let token = has_any(&logits)?.where_cond(token, ALL_BANNED)?;
    has_any(&inputs[0])?.where_cond(token, NOT_FINITE)
}
