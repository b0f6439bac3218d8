//! Simpler forms of a declined op, on the same device. Each may be declined and simplified again.

use super::dispatch::Call;
use crate::tensor::{Inputs, Tensors};
use crate::{DType, Layout, Result, Tensor};
use tensorport_core::op::{Program, Step};
use tensorport_core::{Op, Operand};

impl Call<'_> {
    /// Runs the first simpler form that there is. With none, it leaves `target` as it was.
    pub(super) fn simplified(&self, target: &mut Option<Tensor>) -> Result<Option<Tensors>> {
        if let Op::Map(program) = self.op
            && !reads_inputs_once(program)
        {
            return Ok(Some([self.step_by_step(program)?].into()));
        }
        if *self.op == Op::Copy {
            return Ok(None);
        }
        if !self.inputs.iter().all(|input| input.layout.is_dense()) {
            // A plan keeps the copy of a constant, unless broadcasting would make that larger.
            let dense = |input: &Tensor| match input.layout.may_overlap() {
                true => input.deferred_beside(self.inputs)?.dense(),
                false => input.dense(),
            };
            return self.run_with(self.device, dense, target.take()).map(Some);
        }
        Ok(self.widened(target)?.map(|result| [result].into()))
    }

    /// Runs each step as a map of its own, over tensors.
    fn step_by_step(&self, program: &Program) -> Result<Tensor> {
        let (steps, shape) = (program.steps(), self.outputs[0].layout.shape());
        let mut last_use = vec![0; steps.len()];
        for (at, (step, _)) in steps.iter().enumerate() {
            step.operands().for_each(|value| last_use[value] = at);
        }
        let mut values: Vec<Option<Tensor>> = Vec::new();
        for (at, &(step, dtype)) in steps.iter().enumerate() {
            let uniform = |value| Tensor::full([], value, dtype, self.device)?.broadcast_to(shape);
            let value = match step {
                Step::Input(input) => self.inputs[input].clone(),
                Step::Scalar(slot) => uniform(self.scalars[slot])?,
                Step::Constant(value) => uniform(value)?,
                _ => {
                    let inputs: Vec<_> = step
                        .operands()
                        .filter_map(|value| values[value].clone())
                        .collect();
                    self.single_step(step, dtype, &inputs)?
                }
            };
            step.operands()
                .filter(|&value| last_use[value] == at)
                .for_each(|value| values[value] = None);
            if at + 1 == steps.len() {
                return value.dense();
            }
            values.push(Some(value));
        }
        unreachable!("a program has a last step")
    }

    /// Runs `step` with `inputs` as its operands, in order.
    fn single_step(&self, step: Step, dtype: DType, inputs: &[Tensor]) -> Result<Tensor> {
        let reads = inputs
            .iter()
            .enumerate()
            .map(|(at, input)| (Step::Input(at), input.dtype()));
        let mut positions = 0..;
        let step = step.map_operands(|_| positions.next().unwrap_or(0));
        let op = &Op::Map(Program::new(reads.chain([(step, dtype)]).collect())?);
        let outputs = &[Operand::new(
            dtype,
            Layout::dense(self.outputs[0].layout.shape())?,
        )];
        Call {
            op,
            inputs: &Inputs::from_iter(inputs),
            scalars: &[],
            outputs,
            ..*self
        }
        .run(None)
    }

    /// Runs the op in 32 bits, if it has narrower operands and that gives the same answer.
    fn widened(&self, target: &mut Option<Tensor>) -> Result<Option<Tensor>> {
        let dtype = self.outputs[0].dtype;
        if let Op::Map(program) = self.op {
            let (step, _) = program.steps()[program.steps().len() - 1];
            let is_arithmetic =
                !step.is_leaf() && !matches!(step, Step::Cast(_) | Step::Bitcast(_));
            let widen = |dtype| {
                if dtype == DType::Bool {
                    dtype
                } else {
                    wider(dtype)
                }
            };
            if !is_arithmetic
                || self
                    .inputs
                    .iter()
                    .all(|input| widen(input.dtype()) == input.dtype())
            {
                return Ok(None);
            }
            let read = |value: usize| match program.steps()[value] {
                (Step::Input(input), dtype) => self.inputs[input].to_dtype(widen(dtype)),
                _ => unreachable!("the other programs were split"),
            };
            let inputs: Vec<_> = step.operands().map(read).collect::<Result<_>>()?;
            return self
                .single_step(step, widen(dtype), &inputs)?
                .to_dtype(dtype)
                .map(Some);
        }
        if wider(dtype) == dtype {
            return Ok(None);
        }
        let widen = |tensor: &Tensor| tensor.to_dtype(wider(tensor.dtype()));
        let outputs = &[Operand::new(wider(dtype), self.outputs[0].layout.clone())];
        let target = target.take().as_ref().map(widen).transpose()?;
        Call { outputs, ..*self }.run_with(self.device, widen, target)?[0]
            .to_dtype(dtype)
            .map(Some)
    }
}

/// Whether the program is one leaf, or one step over inputs: as simple as a map can be.
fn reads_inputs_once(program: &Program) -> bool {
    let before_last = &program.steps()[..program.steps().len() - 1];
    before_last
        .iter()
        .all(|(step, _)| matches!(step, Step::Input(_)))
}

fn wider(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::I8 | DType::I16 => DType::I32,
        DType::Bool | DType::U8 | DType::U16 => DType::U32,
        other => other,
    }
}
