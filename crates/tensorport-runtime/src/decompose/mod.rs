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
use crate::linear_op::{LinearOp, is_linear_layer};
use crate::lower::{Call, run};
use crate::tensor::Tensors;
use crate::{DType, Error, ReduceOp, Result, Tensor};
use operands::{convolves, has_result, pools, runs_program};
use smallvec::SmallVec;
use tensorport_core::{Op, op::PoolOp};
use weights::{are, reads_weights};

impl Call<'_> {
    /// Whether the operands are what the op documents. Tensor methods make sure of that as they go,
    /// but a graph's node may be anything, and kernels trust their requests.
    pub(crate) fn is_well_formed(&self) -> bool {
        let Call {
            op,
            inputs,
            scalars,
            ..
        } = *self;
        let (dtype, out) = (self.outputs[0].dtype, self.outputs[0].layout.shape());
        let mut shapes = SmallVec::<[_; 6]>::new();
        inputs.iter().for_each(|input| shapes.push(input.shape()));
        let has_outputs = match op {
            Op::Sort { .. } | Op::TopK { .. } => {
                matches!(self.outputs, [values, it] if it.dtype == DType::I64 && it.layout == values.layout)
            }
            _ => self.outputs.len() == 1,
        };
        if !has_outputs || inputs.iter().any(|input| input.device() != self.device) {
            return false;
        }
        let has_scalars = |count| {
            scalars.len() == count && scalars.iter().all(|it| it.dtype() == dtype.compute_dtype())
        };
        let alike = |count| {
            inputs
                .iter()
                .take(count)
                .all(|input| input.dtype() == dtype)
        };
        let plain = alike(inputs.len()) && has_scalars(0);
        let (numbers, floats) = (plain && dtype != DType::Bool, plain && dtype.is_float());
        let scaled = alike(inputs.len()) && has_scalars(1) && dtype.is_float();
        let reduces = |x: &[usize], axes| {
            x.len()
                .checked_sub(axes)
                .is_some_and(|rows| x[..rows] == *out)
        };
        let combines = |op| dtype != DType::Bool || matches!(op, ReduceOp::Max | ReduceOp::Min);
        let indexes = |table: &[usize], indices: &[usize], axis| {
            matches!(inputs[1].dtype(), DType::I64 | DType::I32 | DType::U32)
                && (axis < table.len() && table.len() == indices.len())
                && (0..table.len()).all(|other| other == axis || table[other] == indices[other])
        };
        match (op, &shapes[..]) {
            (Op::Map(program), all) => {
                runs_program(self, program, out) && all.iter().all(|&x| x == out)
            }
            (Op::Copy, &[x]) => plain && x == out,
            (&Op::Reduce { op, axes }, &[x]) => {
                plain && combines(op) && reduces(x, axes) && has_result(op, dtype, &x[out.len()..])
            }
            (Op::MatMul, [[batch @ .., m, k], [same @ .., rhs_k, n]]) => {
                numbers && (batch, k) == (same, rhs_k) && out.strip_suffix(&[*m, *n]) == Some(batch)
            }
            (&Op::Gather { axis }, &[table, indices]) => {
                alike(1) && has_scalars(0) && indices == out && indexes(table, indices, axis)
            }
            (&Op::Scatter { axis, combine, .. }, &[source, indices, target]) => {
                (alike(1) && inputs[2].dtype() == dtype && combine.is_none_or(combines))
                    && (source, target) == (indices, out)
                    && indexes(target, indices, axis)
            }
            (
                &Op::MapReduce {
                    ref program,
                    op,
                    axes,
                },
                all @ &[x, ..],
            ) => {
                let is_aligned = all.iter().all(|&other| other == x);
                is_aligned && runs_program(self, program, x) && combines(op) && reduces(x, axes)
            }
            (&Op::Variance { axes, .. }, &[x]) => scaled && reduces(x, axes),
            (Op::Normed(layer), [[_, k], .., weight]) => {
                let (operands, last) = inputs.split_at(inputs.len() - 1);
                (has_scalars(1) && *weight == [*k] && last[0].dtype() == dtype)
                    && (is_linear_layer(layer) && reads_weights(layer, operands, out, dtype))
            }
            (Op::Softmax { .. }, &[x @ [_, ..]]) => floats && x == out,
            (&Op::Norm { weight, bias, .. }, [x @ [.., n], rest @ ..]) => {
                scaled && *x == out && are(rest, [(weight, &[*n]), (bias, &[*n])])
            }
            (
                &Op::Attention { mask, lengths, .. },
                &[
                    &[b, h, s, d],
                    &[key_b, g, t, key_d],
                    &[value_b, value_g, value_t, e],
                    ref rest @ ..,
                ],
            ) => {
                (alike(3) && has_scalars(1) && dtype.is_float())
                    && (key_b, key_d, value_b, value_g, value_t) == (b, d, b, g, t)
                    && (g > 0 && h.is_multiple_of(g) && out == [b, s, h, e])
                    && are(rest, [(mask, &[b, h, s, t]), (lengths, &[b])])
                    && (!mask || [DType::Bool, dtype].contains(&inputs[3].dtype()))
                    && (!lengths || inputs[inputs.len() - 1].dtype() == DType::I32)
            }
            (
                &Op::DecoderAttention {
                    window,
                    softcap,
                    quantized,
                },
                _,
            ) => {
                (alike(1) && has_scalars(1 + usize::from(softcap)) && dtype.is_float())
                    && window != Some(0)
                    && attention::is_over_cache(inputs, quantized, out)
            }
            (Op::Rope { .. }, &[x @ [rows @ .., d], cos, sin]) => {
                floats
                    && x == out
                    && d % 2 == 0
                    && cos == sin
                    && cos.split_last() == Some((&(d / 2), rows))
            }
            (
                &Op::Conv {
                    ref windows,
                    groups,
                    bias,
                    residual,
                    ..
                },
                [x, weight, rest @ ..],
            ) => {
                (floats && convolves([x, weight, out], windows, groups, false))
                    && are(rest, [(bias, &out[1..2]), (residual, out)])
            }
            (
                &Op::ConvTranspose {
                    ref windows,
                    groups,
                    bias,
                },
                [x, weight, rest @ ..],
            ) => {
                (floats && convolves([out, weight, x], windows, groups, true))
                    && are(rest, [(bias, &out[1..2])])
            }
            (Op::Pool { op, windows }, &[x]) => {
                pools(x, out, windows) && if *op == PoolOp::Max { numbers } else { floats }
            }
            (Op::ArgReduce { .. }, &[x @ [.., n]]) => {
                *n > 0 && dtype == DType::I64 && has_scalars(0) && reduces(x, 1)
            }
            (Op::Scan(_), &[x @ [_, ..]]) => numbers && x == out,
            (Op::Sort { .. }, &[x @ [_, ..]]) => plain && x == out,
            (Op::TopK { .. }, [[rows @ .., n]]) => {
                plain
                    && out
                        .split_last()
                        .is_some_and(|(k, same)| k <= n && same == rows)
            }
            _ => {
                has_scalars(0)
                    && (reads_weights(op, inputs, out, dtype)
                        || integer::is_layer(op, inputs, out, dtype))
            }
        }
    }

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
