//! Each op, from LibTorch's kernels. They allocate their results, which are then copied to the
//! buffer that the runtime chose.

mod array;
mod cast;
mod fold;
mod index;
mod instruction;
mod layers;
mod map;
mod unsigned;
mod window;

pub(crate) use array::Failure;

use array::Array;
use tensorport_core::{Error, Launch, Op};

/// Runs a request that [`support::check`](crate::support::check) accepted.
pub(crate) fn run(launch: &Launch<'_>) -> Result<(), Failure> {
    let (request, scalars) = (launch.request(), launch.scalars());
    let inputs = &Array::all(launch.inputs(), &request.inputs)?[..];
    let outputs = &Array::all(launch.outputs(), &request.outputs)?;
    let (output, dtype) = (&outputs[0], outputs[0].dtype);
    let result = match request.op {
        Op::Map(ref program) => map::evaluate(program, inputs, scalars, output)?,
        Op::Copy => inputs[0].distinct()?,
        Op::Reduce { op, axes } => fold::reduce(&inputs[0].wide()?, dtype, op, axes)?,
        Op::MatMul => inputs[0].wide()?.f_matmul(&inputs[1].wide()?)?,
        Op::Gather { axis } => {
            let size = inputs[0].layout.shape()[axis];
            index::gather(
                &inputs[0],
                &index::checked("gather", &inputs[1], size, launch)?,
                axis,
            )?
        }
        Op::Scatter {
            axis,
            combine,
            unique,
        } => {
            let size = output.layout.shape()[axis];
            let indices = index::checked("scatter", &inputs[1], size, launch)?;
            // Only the CPU, the one device with no status slot, scatters in order.
            let scatter = index::Scatter {
                combine,
                unique,
                is_in_order: launch.status().is_none(),
            };
            return Ok(scatter.run(output, &inputs[0], &indices, axis as i64)?);
        }
        Op::MapReduce {
            ref program,
            op,
            axes,
        } => {
            let mapped = cast::widen_half(&map::evaluate(program, inputs, scalars, &inputs[0])?)?;
            fold::reduce(&mapped.f_expand(inputs[0].shape(), false)?, dtype, op, axes)?
        }
        Op::Linear {
            bias,
            activation,
            residual,
        } => layers::linear(inputs, bias, activation, residual)?,
        Op::Softmax { log: false } => inputs[0].wide()?.f_softmax(-1, None)?,
        Op::Softmax { log: true } => inputs[0].wide()?.f_log_softmax(-1, None)?,
        Op::Norm {
            centered, weight, ..
        } => layers::norm(inputs, centered, weight, scalars[0].get())?,
        Op::Attention { .. } => layers::attention(inputs, scalars[0].get())?,
        Op::Conv {
            ref windows,
            groups,
            ..
        } => window::conv(inputs, windows, groups)?,
        Op::ConvTranspose {
            ref windows,
            groups,
            ..
        } => window::conv_transpose(inputs, windows, groups, &output.shape())?,
        Op::Pool { op, ref windows } => window::pool(&inputs[0], op, windows, &output.shape())?,
        Op::ArgReduce { largest } => fold::arg_reduce(&inputs[0], largest)?,
        Op::Scan(op) => fold::scan(&inputs[0], op)?,
        Op::Sort { descending } => {
            let (values, positions) = fold::sort(&inputs[0], descending)?;
            outputs[1].store(&positions)?;
            values
        }
        _ => return Err(Error::invalid_argument("launch", "LibTorch declined this op").into()),
    };
    Ok(output.store(&result)?)
}
