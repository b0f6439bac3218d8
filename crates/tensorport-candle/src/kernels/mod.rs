//! Each op, from candle's kernels. They allocate their results, which are then copied to the
//! buffer that the runtime chose.

mod array;
mod float;
mod index;
mod integer;
mod map;
mod matmul;
mod reduce;
mod sort;
mod value;

pub(crate) use array::Failure;

use array::Array;
use candle_core::Tensor;
use tensorport_core::{Buffer, Error, Launch, Op, Operand, Result};

/// Runs a request that [`support::check`](crate::support::check) accepted.
pub(crate) fn run(launch: &Launch<'_>) -> Result<(), Failure> {
    // Each step of a map or a reduction makes a temporary, which may be wider than the operands.
    // Working on about this many elements at a time bounds them, and keeps them in a CPU's cache.
    let is_cpu = launch.outputs()[0].downcast::<Tensor>()?.device().is_cpu();
    let slab_len: usize = if is_cpu { 1 << 17 } else { 1 << 24 };

    let request = launch.request();
    let largest = request
        .operands()
        .map(|operand| operand.layout.numel())
        .max()
        .unwrap_or(0);
    if largest <= slab_len || !matches!(request.op, Op::Map(_) | Op::Reduce { .. }) {
        return run_part(launch, &request.inputs, &request.outputs[0]);
    }
    let rows = request.outputs[0].layout.shape()[0];
    let slab_rows = slab_len.div_ceil(largest / rows);
    for start in (0..rows).step_by(slab_rows) {
        let slab = |operand: &Operand| {
            let layout = operand
                .layout
                .slice(0, start..rows.min(start + slab_rows), 1)?;
            Ok(Operand::new(operand.dtype, layout))
        };
        let inputs = request
            .inputs
            .iter()
            .map(slab)
            .collect::<Result<Vec<_>>>()?;
        run_part(launch, &inputs, &slab(&request.outputs[0])?)?;
    }
    Ok(())
}

/// Runs the launch's op on these views of its buffers.
fn run_part(launch: &Launch<'_>, inputs: &[Operand], output: &Operand) -> Result<(), Failure> {
    let inputs = launch.inputs().iter().zip(inputs).map(Array::new);
    let inputs = &inputs.collect::<Result<Vec<_>>>()?[..];
    let output = &Array::new((&launch.outputs()[0], output))?;
    let status = launch
        .status()
        .map(Buffer::downcast::<Tensor>)
        .transpose()?;
    let result = match launch.request().op {
        Op::Map(ref program) => map::evaluate(program, inputs, launch.scalars(), output)?,
        Op::Copy => inputs[0].stored()?,
        Op::Reduce { op, .. } => reduce::reduce(&inputs[0], op, output.layout.numel())?,
        Op::MatMul => matmul::matmul(&inputs[0], &inputs[1])?,
        Op::Conv {
            ref windows,
            groups,
            ..
        } => matmul::conv(inputs, windows, groups)?,
        Op::Gather { axis } => {
            let indices = index::checked("gather", &inputs[1], inputs[0].shape()[axis], status)?;
            index::gather(&inputs[0], &indices, axis, output.shape())?
        }
        Op::Scatter {
            axis,
            combine,
            unique,
        } => {
            let indices = index::checked("scatter", &inputs[1], output.shape()[axis], status)?;
            return Ok(index::scatter(
                output, &inputs[0], &indices, axis, combine, unique,
            )?);
        }
        Op::Sort { descending } => {
            let (sorted, positions) = sort::sort(&inputs[0], descending)?;
            Array::new((&launch.outputs()[1], &launch.request().outputs[1]))?.store(&positions)?;
            sorted
        }
        _ => return Err(Error::invalid_argument("launch", "candle declined this op").into()),
    };
    Ok(output.store(&result)?)
}
