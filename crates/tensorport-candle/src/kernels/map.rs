//! Scalar programs, one whole tensor for each step.

use super::array::Array;
use super::{float, integer, value};
use candle_core::nditer::MAX_DIMS;
use candle_core::{DType as CandleDType, Result, Tensor, bail};
use tensorport_core::op::{BinaryOp, CompareOp, Program, Step, UnaryOp};
use tensorport_core::{DType, Scalar};

pub(super) fn evaluate(
    program: &Program,
    inputs: &[Array<'_>],
    scalars: &[Scalar],
    output: &Array<'_>,
) -> Result<Tensor> {
    let (steps, device, count) = (program.steps(), output.flat.device(), output.layout.numel());
    // candle's element-wise kernels panic on more axes.
    let is_flattened = output.shape().len() > MAX_DIMS;
    let shape = if is_flattened {
        &[count]
    } else {
        output.shape()
    };
    let uniform = |value: usize| match steps[value].0 {
        Step::Scalar(slot) => Some(scalars[slot]),
        Step::Constant(scalar) => Some(scalar),
        _ => None,
    };

    let mut last_use = vec![0; steps.len()];
    for (at, (step, _)) in steps.iter().enumerate() {
        step.operands().for_each(|value| last_use[value] = at);
    }
    let mut values: Vec<Option<Tensor>> = Vec::with_capacity(steps.len());
    for (at, &(step, dtype)) in steps.iter().enumerate() {
        let x: Vec<_> = step
            .operands()
            .filter_map(|value| values[value].clone())
            .collect();
        let result = match step {
            Step::Input(input) if is_flattened => inputs[input].values()?.reshape(shape),
            Step::Input(input) => inputs[input].values(),
            Step::Scalar(slot) => value::from_scalar(scalars[slot], device)?.broadcast_as(shape),
            Step::Constant(scalar) => value::from_scalar(scalar, device)?.broadcast_as(shape),
            Step::Index => {
                // The output is a slab of a dense tensor.
                let first = output.layout.offset() as i64;
                Tensor::arange(first, first + count as i64, device)?.reshape(shape)
            }
            Step::Unary(op, _) => unary(op, dtype, &x[0]),
            Step::Binary(op, _, right) => match (op, uniform(right)) {
                (BinaryOp::Pow, Some(exponent)) => x[0].powf(exponent.get()),
                _ => binary(op, dtype, &x[0], &x[1]),
            },
            Step::Compare(CompareOp::Eq, ..) => x[0].eq(&x[1]),
            Step::Compare(CompareOp::Ne, ..) => x[0].ne(&x[1]),
            Step::Compare(CompareOp::Lt, ..) => x[0].lt(&x[1]),
            Step::Compare(CompareOp::Le, ..) => x[0].le(&x[1]),
            Step::Select(..) => x[0].where_cond(&x[1], &x[2]),
            // Only integers are bitcast here, and between those of one width it is a cast.
            Step::Cast(_) | Step::Bitcast(_) => value::cast(&x[0], dtype),
        };
        values.push(Some(result?));
        for value in step.operands().filter(|&value| last_use[value] == at) {
            values[value] = None;
        }
    }
    let Some(result) = values.pop().flatten() else {
        bail!("the program has no result")
    };
    Ok(result)
}

fn unary(op: UnaryOp, dtype: DType, x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        CandleDType::U8 => x.eq(0u8),
        CandleDType::I64 => integer::unary(op, dtype, x),
        _ => float::unary(op, x),
    }
}

pub(super) fn binary(op: BinaryOp, dtype: DType, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    match (left.dtype(), op) {
        (CandleDType::U8, BinaryOp::And | BinaryOp::Min) => value::both(left, right),
        (CandleDType::U8, BinaryOp::Xor) => left.ne(right),
        (CandleDType::U8, _) => value::either(left, right),
        (CandleDType::I64, _) => integer::binary(op, dtype, left, right),
        _ => float::binary(op, left, right),
    }
}
