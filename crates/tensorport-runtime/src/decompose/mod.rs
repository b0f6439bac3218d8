//! Each composite in simpler tensor ops: its definition, and its fallback.

mod attention;
mod layers;
mod order;
mod window;

use crate::dispatch::{Call, Tensors, run};
use crate::{Error, Result};
use tensorport_core::Op;

pub(crate) fn decompose(call: &Call<'_>) -> Result<Tensors> {
    let Call { inputs, scalars, .. } = *call;
    let (x, shape, dtype) = (&inputs[0], call.outputs[0].layout.shape(), call.outputs[0].dtype);
    let result = match (call.op, call.custom) {
        (_, Some(custom)) => return Ok(custom.decompose(inputs)?.into()),
        (&Op::MapReduce { ref program, op, axes }, _) => {
            let mapped = run(&Op::Map(program.clone()), inputs, scalars, x.shape(), dtype)?;
            run(&Op::Reduce { op, axes }, &[mapped], &[], shape, dtype)
        }
        (&Op::Variance { axes, root }, _) => {
            layers::variance(x, axes, root, scalars[0])?.reshaped(shape)
        }
        (&Op::Linear { bias, activation, residual }, _) => {
            layers::linear(inputs, bias, activation, residual)
        }
        (&Op::Softmax { log }, _) => layers::softmax(x, log),
        (&Op::Norm { centered, weight, .. }, _) => {
            layers::norm(inputs, centered, weight, scalars[0])
        }
        (&Op::Attention { mask, causal, lengths }, _) => {
            attention::attention(inputs, mask, causal, lengths, scalars[0])
        }
        (&Op::Rope { interleaved }, _) => attention::rope(x, &inputs[1], &inputs[2], interleaved),
        (Op::Conv { windows, groups, .. }, _) => window::conv(inputs, windows, *groups, shape),
        (Op::ConvTranspose { windows, groups, .. }, _) => {
            window::conv_transpose(inputs, windows, *groups, shape)
        }
        (Op::Pool { op, windows }, _) => window::pool(x, *op, windows, shape),
        (&Op::ArgReduce { largest }, _) => order::arg_reduce(x, largest),
        (&Op::Scan(op), _) => order::scan(x, op),
        (&Op::Sort { descending }, _) => {
            return Ok(order::sort(x, descending)?.into_iter().collect());
        }
        (&Op::TopK { largest }, _) => {
            let (values, positions) = x.sort(-1, largest)?;
            return [values, positions]
                .iter()
                .map(|it| it.narrow(-1, 0, shape[x.rank() - 1]))
                .collect();
        }
        (op, _) => Err(Error::invalid_argument("decomposition", format!("{} has none", op.name()))),
    };
    Ok([result?].into())
}
