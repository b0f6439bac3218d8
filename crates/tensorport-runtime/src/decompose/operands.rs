//! The rules on each op's operands.

use super::weights::{are, reads_weights};
use super::{attention, integer};
use crate::linear_op::is_linear_layer;
use crate::lower::Call;
use crate::ops::window_counts;
use crate::{DType, ReduceOp};
use smallvec::SmallVec;
use tensorport_core::Op;
use tensorport_core::op::{PoolOp, Program, Step, Window};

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
}

/// Whether reducing axes of these sizes has a result. No numbers have no largest or smallest.
fn has_result(op: ReduceOp, dtype: DType, reduced: &[usize]) -> bool {
    !(matches!(op, ReduceOp::Max | ReduceOp::Min) && dtype != DType::Bool && reduced.contains(&0))
}

/// Whether the call has what `program` reads, over `shape`, and takes what it gives.
fn runs_program(call: &Call<'_>, program: &Program, shape: &[usize]) -> bool {
    let has = |&(step, dtype): &(Step, DType)| match step {
        Step::Input(at) => call.inputs.get(at).map(|it| it.dtype()) == Some(dtype),
        Step::Scalar(at) => call.scalars.get(at).is_some_and(|it| it.dtype() == dtype),
        Step::Index => {
            let fits =
                dtype == DType::I64 || u32::try_from(shape.iter().product::<usize>()).is_ok();
            fits && matches!(call.op, Op::Map(_))
        }
        _ => true,
    };
    // `arange` would wrap around.
    let overflows = matches!(
        program.steps(),
        [(Step::Index, _), (Step::Cast(_), DType::I32)]
    ) && shape.iter().product::<usize>() > 1 << 31;
    !overflows && program.dtype() == call.outputs[0].dtype && program.steps().iter().all(has)
}

/// Whether a convolution of `x` by `weight` has the shape `y`. Its transpose goes from `y` to `x`,
/// which may have some output padding.
fn convolves(
    [x, weight, y]: [&[usize]; 3],
    windows: &[Window],
    groups: usize,
    transposed: bool,
) -> bool {
    let slides = |(axis, window): (usize, &Window)| {
        let (padded, step) = (x[axis].saturating_add(2 * window.padding), window.stride);
        let needed = (y[axis] - 1)
            .saturating_mul(step)
            .saturating_add(window.extent());
        let most_spare = if transposed {
            step.max(window.dilation)
        } else {
            step
        };
        weight[axis] == window.size && padded.checked_sub(needed).is_some_and(|it| it < most_spare)
    };
    are_images(&[x, weight, y], windows)
        && (groups > 0 && weight[0].is_multiple_of(groups))
        && [x[0], x[1], y[1]] == [y[0], weight[1].saturating_mul(groups), weight[0]]
        && (2..).zip(windows).all(slides)
}

/// Whether pooling `x` has the shape `y`, with or without `ceil_mode`.
fn pools(x: &[usize], y: &[usize], windows: &[Window]) -> bool {
    let gives =
        |ceil_mode| window_counts("pool", x, windows, ceil_mode).is_ok_and(|it| *it == y[2..]);
    are_images(&[x, y], windows) && x[..2] == y[..2] && (gives(false) || gives(true))
}

/// Whether each shape has a spatial axis for each window, none empty, and the windows are sane.
fn are_images(shapes: &[&[usize]], windows: &[Window]) -> bool {
    const MOST: usize = i32::MAX as usize;
    let is_sane = |it: &Window| {
        it.padding <= MOST
            && [it.size, it.stride, it.dilation]
                .iter()
                .all(|n| (1..=MOST).contains(n))
    };
    (1..=3).contains(&windows.len())
        && windows.iter().all(is_sane)
        && shapes
            .iter()
            .all(|shape| shape.len() == windows.len() + 2 && !shape[2..].contains(&0))
}
