//! Finding the runs of steps that take one loop.

use super::{chain::Chain, function::Function};
use tensorport_core::op::{Step, StepId};
use tensorport_core::{DType, Operand};

#[derive(Clone)]
pub enum Superinstruction {
    Function(Function),
    Chain(Chain),
}

impl Superinstruction {
    /// The values that it reads.
    pub fn operands(&self) -> Vec<StepId> {
        match self {
            Self::Function(function) => function.operands().collect(),
            Self::Chain(chain) => chain.operands().collect(),
        }
    }

    /// Roughly the time for each element, in quarters of a cycle.
    pub fn cost(&self) -> usize {
        match self {
            Self::Function(_) => 7,
            Self::Chain(_) => 2,
        }
    }
}

/// The superinstruction that ends with each step, and whether each step is within a later one.
pub fn superinstructions(
    steps: &[(Step, DType)],
    inputs: &[Operand],
    uniforms: &[bool],
    uses: &[usize],
) -> (Vec<Option<Superinstruction>>, Vec<bool>) {
    let (mut fused, mut absorbed) = (vec![None; steps.len()], vec![false; steps.len()]);
    for last in (0..steps.len()).rev() {
        let found = Function::find(steps, last, uniforms, uses);
        let Some(found) = found.filter(|_| !absorbed[last]) else {
            continue;
        };
        fused[last] = Some(Superinstruction::Function(found));
        let mut pending = Vec::from_iter(steps[last].0.operands());
        while let Some(value) = pending.pop() {
            if found.operands().all(|operand| operand != value) {
                absorbed[value] = true;
                pending.extend(steps[value].0.operands());
            }
        }
    }
    // A step with one value for each row is quicker alone, since it never spreads them over a tile.
    let is_column = |at: StepId| {
        matches!(steps[at].0, Step::Input(it) if inputs[it].layout.strides().last() == Some(&0))
            && !uniforms[at]
    };
    for last in (0..steps.len()).rev() {
        let is_free = |at: StepId| {
            let reads_column = matches!(steps[at].0, Step::Binary(.., right) if is_column(right));
            !absorbed[at] && fused[at].is_none() && !reads_column
        };
        if let Some((chain, within)) = Chain::find(steps, last, uniforms, uses, &is_free) {
            fused[last] = Some(Superinstruction::Chain(chain));
            within.into_iter().for_each(|at| absorbed[at] = true);
        }
    }
    (fused, absorbed)
}
