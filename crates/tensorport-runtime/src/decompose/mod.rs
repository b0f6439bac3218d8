//! What each op means: the operands that it takes and, for a composite, its decomposition.
//!
//! Decompositions are written in tensor ops, so dispatch recurses through them.

mod attention;
mod dequantize;
mod experts;
mod integer;
mod layers;
mod linear;
mod operands;
mod order;
mod slabs;
mod weights;
mod window;

use crate::call_site;
use crate::linear_op::LinearOp;
use crate::lower::{Call, run};
use crate::tensor::Tensors;
use crate::{Error, Result, Tensor};
use tensorport_core::Op;

impl Call<'_> {
    /// The results of a composite, from simpler ops.
    pub(crate) fn decompose(&self) -> Result<Tensors> {
        let Call {
            inputs, scalars, ..
        } = *self;
        let (x, shape, dtype) = (
            inputs[0],
            self.outputs[0].layout.shape(),
            self.outputs[0].dtype,
        );
        if let Some(layer) = LinearOp::of(self.op) {
            return Ok([linear::linear(inputs, layer)?].into());
        }
        if let Some(custom) = self.custom {
            let inputs = Vec::from_iter(inputs.iter().copied().cloned());
            return Ok(call_site::outside(|| custom.decompose(&inputs))?.into());
        }
        let result = match *self.op {
            Op::MapReduce {
                ref program,
                op,
                axes,
            } => {
                let mapped = run(&Op::Map(program.clone()), inputs, scalars, x.shape(), dtype)?;
                run(&Op::Reduce { op, axes }, &[&mapped], &[], shape, dtype)
            }
            Op::Variance { axes, root } => {
                layers::variance(x, axes, root, scalars[0])?.reshaped(shape)
            }
            Op::Dequantize(format) => dequantize::dequantize(x, format, dtype),
            Op::QuantizedRows(format) => {
                dequantize::expanded(&x.index_select(0, inputs[1])?, format, shape[1], dtype)
            }
            Op::IntegerLinear => integer::integer_linear(inputs),
            Op::DynamicQuantizedLinear {
                bias, activation, ..
            } => integer::dynamic_quantized_linear(inputs, bias, activation),
            Op::WeightOnlyLinear { bits } => integer::weight_only_linear(inputs, bits),
            Op::GatedLinear { format, activation } => linear::gated(inputs, format, activation),
            Op::ExpertLinear { format } => experts::expert_linear(inputs, format),
            Op::Normed(ref layer) => linear::normed(inputs, layer, scalars[0]),
            Op::Softmax { log } => layers::softmax(x, log),
            Op::Norm {
                centered, weight, ..
            } => layers::norm(self, centered, weight),
            Op::Attention { .. } | Op::DecoderAttention { .. } => {
                attention::attention(self.op, inputs, scalars)
            }
            Op::Rope { interleaved } => attention::rope(x, inputs[1], inputs[2], interleaved),
            Op::Conv {
                ref windows,
                groups,
                residual: false,
                activation: None,
                ..
            } => window::conv(self, windows, groups),
            Op::Conv {
                ref windows,
                groups,
                residual,
                activation,
                ..
            } => {
                let (operands, term) = inputs.split_at(inputs.len() - usize::from(residual));
                let y = run(
                    &window::conv_op(windows.clone(), groups, operands),
                    operands,
                    &[],
                    shape,
                    dtype,
                )?;
                let sum = term.iter().try_fold(y, |y, &it| y.add(it))?;
                activation.into_iter().try_fold(sum, |y, it| y.activate(it))
            }
            Op::ConvTranspose {
                ref windows,
                groups,
                ..
            } => window::conv_transpose(self, windows, groups),
            Op::Pool { op, ref windows } => window::pool(x, op, windows, shape),
            Op::ArgReduce { largest } => order::arg_reduce(x, largest),
            Op::Scan(op) => order::scan(x, op),
            Op::Sort { descending } => {
                return Ok(order::sort(x, descending)?.into_iter().collect());
            }
            Op::TopK { largest } => {
                let (values, positions) = x.sort(-1, largest)?;
                let first = |it: &Tensor| it.narrow(-1, 0, shape[x.rank() - 1]);
                return [values, positions].iter().map(first).collect();
            }
            ref op => Err(Error::invalid_argument(
                "decomposition",
                format!("{} has none", op.name()),
            )),
        };
        Ok([result?].into())
    }
}
