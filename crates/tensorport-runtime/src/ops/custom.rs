//! Running users' own ops.

use crate::lower::Call;
use crate::tensor::{Inputs, Tensors};
use crate::trace::Tracer;
use crate::{Bindings, CustomOp, Error, Layout, Result, Tensor, TensorFact};
use std::sync::Arc;
use tensorport_core::Operand;
use tensorport_core::graph::Operation;

impl Tensor {
    /// Runs a user's op on one or more inputs, all on one device.
    pub fn custom(op: impl CustomOp, inputs: &[Self]) -> Result<Vec<Self>> {
        Ok(Self::run_custom(
            &(Arc::new(op) as Arc<dyn CustomOp>),
            &Inputs::from_iter(inputs),
        )?
        .into_vec())
    }

    pub(crate) fn run_custom(custom: &Arc<dyn CustomOp>, inputs: &[&Self]) -> Result<Tensors> {
        let lacks =
            |what| Error::invalid_argument("custom", format!("`{}` has no {what}", custom.name()));
        let device = inputs.first().ok_or_else(|| lacks("input"))?.device();
        inputs
            .iter()
            .try_for_each(|input| device.expect_same("custom", input.device()))?;
        let facts = custom.output_facts(&inputs.iter().map(|it| it.fact()).collect::<Vec<_>>())?;
        if facts.is_empty() {
            return Err(lacks("output"));
        }
        let op = custom.op();
        if let Some(tracer) = Tracer::of(inputs.iter().copied()) {
            tracer.add_custom_op(custom)?;
            return tracer.record(
                Operation::Compute(op, Vec::new()),
                inputs.iter().copied(),
                device,
                &facts,
            );
        }
        let operand = |fact: &TensorFact| {
            Ok(Operand::new(
                fact.dtype(),
                Layout::dense(&fact.shape(Bindings::NONE)?)?,
            ))
        };
        let outputs = &facts.iter().map(operand).collect::<Result<Vec<_>>>()?;
        Call {
            device,
            op: &op,
            inputs,
            scalars: &[],
            outputs,
            custom: Some(custom),
        }
        .run(None)
    }
}
