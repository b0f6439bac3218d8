//! Preparing a program: uniform values, superinstructions and register allocation.

use super::superinstruction::{Superinstruction, superinstructions};
use crate::block::Arithmetic;
use tensorport_core::op::{BinaryOp, Step, UnaryOp};
use tensorport_core::{DType, Operand};

pub(super) struct Instruction {
    pub(super) step: Step,
    pub(super) dtype: DType,
    /// Where its register starts, in bytes for each element of a tile.
    pub(super) register: usize,
    /// Whether it has one value everywhere, and so is computed once for many tiles.
    pub(super) uniform: bool,
    /// Whether it is uniform, and nothing reads more than its first element.
    pub(super) is_single: bool,
    /// Whether it is a broadcast input, which keeps its register in case the next tile is the same.
    pub(super) repeats: bool,
    /// For arithmetic whose right operand is an input that nothing else reads, and for that
    /// operand: the input. If it has one value in each row, it needs no register.
    pub(super) by_rows: Option<usize>,
    /// What runs in this step's place.
    pub(super) superinstruction: Option<Superinstruction>,
    /// Whether a later superinstruction computes it.
    pub(super) is_absorbed: bool,
}

impl Instruction {
    /// Roughly the time for each element, in quarters of a cycle.
    pub(super) fn cost(&self) -> usize {
        match self.step {
            _ if self.uniform || self.is_absorbed => 0,
            _ if let Some(fused) = &self.superinstruction => fused.cost(),
            Step::Binary(BinaryOp::Pow | BinaryOp::Rem | BinaryOp::Atan2, ..) => 80,
            Step::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not, _) => 1,
            Step::Unary(..) => 6,
            _ => 1,
        }
    }
}

/// A program whose values have been given registers.
pub struct Interpreter {
    pub(super) instructions: Vec<Instruction>,
    /// The bytes that all registers take for each element of a tile.
    pub(super) footprint: usize,
}

impl Interpreter {
    pub fn new(steps: &[(Step, DType)], inputs: &[Operand]) -> Self {
        let uniforms = uniforms(steps, inputs);
        let mut uses = vec![0; steps.len()];
        steps
            .iter()
            .flat_map(|(step, _)| step.operands())
            .for_each(|value| uses[value] += 1);
        let (fused, absorbed) = superinstructions(steps, inputs, &uniforms, &uses);
        let reads_of = |at: usize| match &fused[at] {
            _ if absorbed[at] => Vec::new(),
            Some(fused) => fused.operands(),
            None => steps[at].0.operands().collect(),
        };
        let reads: Vec<_> = (0..steps.len()).map(reads_of).collect();
        let mut last_use: Vec<usize> = (0..steps.len()).collect();
        for (at, values) in reads.iter().enumerate() {
            values.iter().for_each(|&value| last_use[value] = at);
        }
        let mut this = Self {
            instructions: Vec::with_capacity(steps.len()),
            footprint: 0,
        };
        let mut free: Vec<(usize, usize)> = Vec::new();
        for (at, &(step, dtype)) in steps.iter().enumerate() {
            let uniform = uniforms[at];
            // Two steps for one input would each take the other's tile for their own.
            let is_first = || !steps[..at].contains(&(step, dtype));
            let repeats =
                matches!(step, Step::Input(it) if inputs[it].layout.may_overlap() && is_first());
            let width = if absorbed[at] { 0 } else { dtype.bytes_for(1) };
            let spare = free
                .iter()
                .rposition(|&(_, spare)| spare == width)
                .filter(|_| !uniform && !repeats);
            let register = spare.map(|spare| free.remove(spare).0).unwrap_or_else(|| {
                this.footprint += width;
                this.footprint - width
            });
            this.instructions.push(Instruction {
                step,
                dtype,
                register,
                uniform,
                is_single: uniform && at + 1 < steps.len(),
                repeats,
                by_rows: None,
                superinstruction: fused[at].clone(),
                is_absorbed: absorbed[at],
            });
            for &value in &reads[at] {
                let Instruction {
                    dtype,
                    register,
                    uniform,
                    repeats,
                    ..
                } = this.instructions[value];
                if !uniform && !repeats && last_use[value] == at {
                    last_use[value] = usize::MAX;
                    free.push((register, dtype.bytes_for(1)));
                }
            }
        }
        this.mark_row_operands(steps, &uses);
        this.mark_singles(&reads);
        this
    }

    fn mark_singles(&mut self, reads: &[Vec<usize>]) {
        for (at, reads) in reads.iter().enumerate().rev() {
            let blocks = match &self.instructions[at].superinstruction {
                _ if self.instructions[at].is_single => continue,
                Some(Superinstruction::Chain(chain)) => chain.blocks().collect(),
                _ => reads.clone(),
            };
            for value in blocks {
                self.instructions[value].is_single = false;
            }
        }
    }

    fn mark_row_operands(&mut self, steps: &[(Step, DType)], uses: &[usize]) {
        for (at, &(step, dtype)) in steps.iter().enumerate() {
            if let Step::Binary(op, _, right) = step
                && let (Step::Input(input), 1) = (steps[right].0, uses[right])
                && Arithmetic::of(op, dtype).is_some()
                && !self.instructions[right].uniform
                && !self.instructions[at].is_absorbed
                && self.instructions[at].superinstruction.is_none()
            {
                self.instructions[at].by_rows = Some(input);
                self.instructions[right].by_rows = Some(input);
            }
        }
    }

    /// How many elements a tile should have, for the registers to stay in L1. About
    /// half of them are never touched: those of dense inputs, of constants and of the last step.
    pub fn tile_len(&self) -> usize {
        let most = if self.computed().count() > 1 {
            2048
        } else {
            4096
        };
        let singles = self.instructions.iter().filter(|it| it.is_single);
        let unused: usize = singles.map(|it| it.dtype.bytes_for(1)).sum();
        (48 * 1024 / (self.footprint - unused))
            .next_multiple_of(128)
            .clamp(512, most)
    }

    /// Roughly the cycles that `elements` take.
    pub fn cycles(&self, elements: usize) -> usize {
        let quarters: usize = self.instructions.iter().map(Instruction::cost).sum();
        elements.saturating_mul(quarters.max(1)) / 4
    }

    /// Whether it has a step during which memory would be idle, and others that wait for it.
    pub fn gains_from_prefetch(&self) -> bool {
        self.computed().count() > 1 && self.computed().any(|it| it.cost() > 1)
    }

    fn computed(&self) -> impl Iterator<Item = &Instruction> {
        self.instructions
            .iter()
            .filter(|it| !it.step.is_leaf() && !it.is_absorbed)
    }
}

/// Whether each step has one value everywhere.
fn uniforms(steps: &[(Step, DType)], inputs: &[Operand]) -> Vec<bool> {
    let mut uniforms = Vec::with_capacity(steps.len());
    for (step, _) in steps {
        uniforms.push(match *step {
            Step::Input(input) => inputs[input].layout.span().len() == 1,
            Step::Index => false,
            _ => step.operands().all(|value| uniforms[value]),
        });
    }
    uniforms
}
