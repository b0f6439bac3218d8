//! Each op, from candle's kernels. They allocate their results, which are then copied to the
//! buffer that the runtime chose.

mod float;
mod index;
mod integer;
mod map;
mod matmul;
mod reduce;
mod sort;
mod value;

use crate::view;
use candle_core::{Result, Tensor};
use tensorport_core::{Buffer, DType, Error, Launch, Layout, Op, Operand};

pub(crate) enum Failure {
    Candle(candle_core::Error),
    Ours(Error),
}

impl From<candle_core::Error> for Failure {
    fn from(error: candle_core::Error) -> Self {
        Self::Candle(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

/// An operand and its buffer.
struct Array<'a> {
    flat: &'a Tensor,
    dtype: DType,
    layout: &'a Layout,
}

impl<'a> Array<'a> {
    fn new((buffer, operand): (&&'a Buffer, &'a Operand)) -> tensorport_core::Result<Self> {
        Ok(Self {
            flat: buffer.downcast()?,
            dtype: operand.dtype,
            layout: &operand.layout,
        })
    }

    fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The elements in their [carrier](crate::memory::carrier), to be moved.
    fn stored(&self) -> Result<Tensor> {
        view::read(self.flat, self.layout)?.broadcast_as(self.shape())
    }

    /// The elements as [values](value), with size 1 on each broadcast axis.
    fn distinct_values(&self) -> Result<Tensor> {
        value::load(&view::read(self.flat, self.layout)?, self.dtype)
    }

    fn values(&self) -> Result<Tensor> {
        self.distinct_values()?.broadcast_as(self.shape())
    }

    /// The same, with halves widened to f32.
    fn wide_values(&self) -> Result<Tensor> {
        value::widen_half(&self.distinct_values()?)?.broadcast_as(self.shape())
    }

    /// Takes stored elements, values or wide values.
    fn store(&self, result: &Tensor) -> Result<()> {
        view::write(self.flat, self.layout, &result.to_dtype(self.flat.dtype())?)
    }
}

/// Runs a request that [`support::check`](crate::support::check) accepted.
pub(crate) fn run(launch: &Launch<'_>) -> std::result::Result<(), Failure> {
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
            .collect::<tensorport_core::Result<Vec<_>>>()?;
        run_part(launch, &inputs, &slab(&request.outputs[0])?)?;
    }
    Ok(())
}

/// Runs the launch's op on these views of its buffers.
fn run_part(
    launch: &Launch<'_>,
    inputs: &[Operand],
    output: &Operand,
) -> std::result::Result<(), Failure> {
    let inputs = launch.inputs().iter().zip(inputs).map(Array::new);
    let inputs = &inputs.collect::<tensorport_core::Result<Vec<_>>>()?[..];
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
