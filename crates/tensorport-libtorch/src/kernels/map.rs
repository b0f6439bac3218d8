//! Scalar programs, one whole tensor for each step.

use super::{array::Array, cast::cast, instruction};
use crate::TchResult;
use crate::memory::carrier;
use tch::{Device, Kind, Tensor};
use tensorport_core::Scalar;
use tensorport_core::op::{Program, Step};

/// The result broadcasts to the shape of `like`, and is on its device.
pub(super) fn evaluate(
    program: &Program,
    inputs: &[Array<'_>],
    scalars: &[Scalar],
    like: &Array<'_>,
) -> TchResult {
    let (steps, device) = (program.steps(), like.view.device());
    let mut last_use = vec![0; steps.len()];
    for (at, (step, _)) in steps.iter().enumerate() {
        step.operands().for_each(|value| last_use[value] = at);
    }
    let mut values: Vec<Tensor> = Vec::with_capacity(steps.len());
    for (at, &(step, dtype)) in steps.iter().enumerate() {
        let kind = carrier(dtype, device);
        let result = match step {
            Step::Input(input) => inputs[input].distinct(),
            Step::Scalar(slot) => from_scalar(scalars[slot], device),
            Step::Constant(scalar) => from_scalar(scalar, device),
            Step::Index => {
                let numbers = Tensor::f_arange(like.layout.numel() as i64, (Kind::Int64, device))?;
                numbers.f_to_kind(kind)?.f_reshape(like.shape())
            }
            Step::Unary(op, a) => instruction::unary(op, dtype, &values[a]),
            Step::Binary(op, a, b) => instruction::binary(op, dtype, &values[a], &values[b]),
            Step::Compare(op, a, b) => instruction::compare(op, steps[a].1, &values[a], &values[b]),
            Step::Select(mask, a, b) => values[a].f_where_self(&values[mask], &values[b]),
            Step::Cast(a) => cast(&values[a], steps[a].1, dtype),
            Step::Bitcast(a) => values[a].f_view_dtype(kind),
        };
        values.push(result?);
        for value in step.operands().filter(|&value| last_use[value] == at) {
            values[value] = Tensor::new();
        }
    }
    Ok(values.pop().unwrap_or_default())
}

fn from_scalar(scalar: Scalar, device: Device) -> TchResult {
    let (bytes, dtype) = (scalar.to_bits().to_le_bytes(), scalar.dtype());
    Tensor::f_from_data_size(&bytes[..dtype.bytes_for(1)], &[], carrier(dtype, device))?
        .f_to_device(device)
}
