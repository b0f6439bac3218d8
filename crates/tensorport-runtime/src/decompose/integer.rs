//! Linear layers on integers with scales and zero points.

use super::slabs::by_slabs;
use super::weights::are;
use crate::formula::{Args, Expr};
use crate::ops::{map, map_reduce};
use crate::{Activation, DType, ReduceOp, Result, Tensor};
use tensorport_core::Op;

/// Up to so many rows, expanding each weight again for each costs less than storing it.
const FEW_ROWS: usize = 4;

/// Whether `op` is one of these layers, and gives `out` and `dtype` from these inputs.
pub(super) fn is_layer(op: &Op, inputs: &[&Tensor], out: &[usize], dtype: DType) -> bool {
    let is = |it: &Tensor, dtype, shape: &[usize]| it.dtype() == dtype && it.shape() == shape;
    let are_bytes = |it: &Tensor, zero: &Tensor, rows, k| {
        matches!(it.dtype(), DType::U8 | DType::I8)
            && (it.shape() == [rows, k] && is(zero, it.dtype(), &[rows]))
    };
    let (&[m, n], Some(&[_, k])) = (out, inputs.first().map(|x| x.shape())) else {
        return false;
    };
    match (op, inputs) {
        (Op::IntegerLinear, [x, weight, x_zero, zero]) => {
            dtype == DType::I32 && are_bytes(x, x_zero, m, k) && are_bytes(weight, zero, n, k)
        }
        (&Op::DynamicQuantizedLinear { bias, residual, .. }, [x, weight, zero, floats @ ..]) => {
            let shapes = Vec::from_iter(floats.iter().map(|it| it.shape()));
            (dtype == DType::F32 && is(x, dtype, &[m, k]) && are_bytes(weight, zero, n, k))
                && floats.iter().all(|it| it.dtype() == dtype)
                && are(&shapes, [(true, &[n]), (bias, &[n]), (residual, out)])
        }
        (
            &Op::WeightOnlyLinear {
                bits: bits @ (2 | 4 | 8),
            },
            [x, codes, scales, zeros],
        ) => {
            let &[rows, groups, bytes] = codes.shape() else {
                return false;
            };
            (dtype.is_float() && is(x, dtype, &[m, k]) && codes.dtype() == DType::U8)
                && (rows, (groups * bytes).checked_mul(8 / bits)) == (n, Some(k))
                && is(scales, dtype, &[n, groups])
                && (is(zeros, dtype, &[n, groups]) || is(zeros, DType::U8, &[n, groups]))
        }
        _ => false,
    }
}

pub(super) fn integer_linear(inputs: &[&Tensor]) -> Result<Tensor> {
    let centred = |codes: &Tensor, zero: &Tensor| {
        let zero = zero.unsqueeze(1)?;
        let args = [codes, &zero].map(Into::into);
        map("integer_linear", &args, DType::I32, |x| {
            x[0].cast(DType::I32) - x[1].cast(DType::I32)
        })
    };
    let x = centred(&inputs[0].deferred_beside(inputs)?, inputs[2])?;
    let (weight, zero) = (inputs[1].deferred_beside(inputs)?, inputs[3]);
    by_slabs(1, weight.size_at(0), x.size_at(1), |start, rows| {
        let slab = |it: &Tensor| it.narrow(0, start, rows);
        x.matmul(&centred(&slab(&weight)?, &slab(zero)?)?.t()?)
    })
}

pub(super) fn dynamic_quantized_linear(
    inputs: &[&Tensor],
    bias: bool,
    activation: Option<Activation>,
) -> Result<Tensor> {
    let (codes, step, x_zero) = inputs[0].dynamic_quantize()?;
    let sums = codes.integer_linear(&x_zero, inputs[1], inputs[2])?;
    let products = sums.to_dtype(DType::F32)?.mul(inputs[3].mul(step)?)?;
    let (bias, residual) = inputs[4..].split_at(bias.into());
    let y = bias.iter().try_fold(products, |y, &it| y.add(it))?;
    let y = activation.into_iter().try_fold(y, |y, it| y.activate(it))?;
    residual.iter().try_fold(y, |y, &it| y.add(it))
}

/// The sum over k runs in planes: the lowest code of every byte, then the next, and so on. Each
/// plane reads the bytes in order.
pub(super) fn weight_only_linear(inputs: &[&Tensor], bits: usize) -> Result<Tensor> {
    let (x, codes) = (inputs[0], inputs[1].deferred_beside(inputs)?);
    let ([m, k], [n, groups, bytes]) = (
        [0, 1].map(|axis| x.size_at(axis)),
        [0, 1, 2].map(|axis| codes.size_at(axis)),
    );
    let shifts = Vec::from_iter((0..8u32).step_by(bits));
    let shifts = Tensor::from_slice(&shifts, [8 / bits, 1, 1], x.device())?;
    let mask = Tensor::full([], (1u32 << bits) - 1, DType::U32, x.device())?;
    let planes = x.reshaped(&[m, 1, groups, bytes, 8 / bits])?;
    let planes = planes.movedim(4, 2)?.contiguous()?;
    let codes = codes.unsqueeze(1)?;
    let scales = inputs[2].reshaped(&[n, 1, groups, 1])?;
    let zeros = inputs[3].reshaped(&[n, 1, groups, 1])?;
    if m <= FEW_ROWS {
        let args = [&codes, &shifts, &mask, &zeros, &scales, &planes].map(Into::into);
        let wide = x.dtype().compute_dtype();
        let sums = map_reduce(ReduceOp::Sum, &[2, 3, 4], &args, wide, |x| weight(x) * x[5])?;
        return sums.reshaped(&[m, n])?.to_dtype(x.dtype());
    }
    let planes = planes.reshaped(&[m, k])?;
    by_slabs(1, n, k, |start, rows| {
        let slab = |it: &Tensor| it.narrow(0, start, rows);
        let (codes, zeros, scales) = (slab(&codes)?, slab(&zeros)?, slab(&scales)?);
        let args = [&codes, &shifts, &mask, &zeros, &scales].map(Into::into);
        let weights = map("weight_only_linear", &args, x.dtype(), weight)?;
        planes.linear(&weights.reshaped(&[rows, k])?, None)
    })
}

/// A weight, from its byte, its shift, the mask, its zero point and its scale.
fn weight<'a>(x: &Args<'a>) -> Expr<'a> {
    let code = x[0].cast(DType::U32) >> x[1] & x[2];
    (code.cast(x[4].dtype) - x[3].cast(x[4].dtype)) * x[4]
}
