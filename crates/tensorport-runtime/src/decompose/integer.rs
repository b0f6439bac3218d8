//! Linear layers on integers with scales and zero points.

use super::slabs::by_slabs;
use super::weights::are;
use crate::formula::{Args, Expr, Formula};
use crate::ops::{map, map_reduce};
use crate::{Activation, DType, ReduceOp, Result, Tensor};
use tensorport_core::Op;

/// So many products of two bytes have a sum that f32 holds exactly.
const EXACT_TERMS: usize = 256;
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

/// `codes - zeros` as f32, with a zero point for each row.
fn centred(codes: &Tensor, zeros: &Tensor) -> Result<Tensor> {
    let zeros = zeros.unsqueeze(-1)?;
    let args = [codes, &zeros].map(Into::into);
    map(&args, DType::F32, |x| {
        x[0].cast(DType::F32) - x[1].cast(DType::F32)
    })
}

/// Joins what `multiply` makes of each centred slab of `weight`. Each of its rows counts as `size`.
fn by_centred_slabs(
    [weight, zeros]: [&Tensor; 2],
    size: usize,
    multiply: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    by_slabs(1, weight.size_at(0), size, |start, rows| {
        let slab = |it: &Tensor| it.narrow(0, start, rows);
        multiply(&centred(&slab(weight)?, &slab(zeros)?)?)
    })
}

/// Float matmuls are far faster than those of integers, and exact over runs of k that are short
/// enough. The runs are a batch, whose results are added as integers.
pub(super) fn integer_linear(inputs: &[&Tensor]) -> Result<Tensor> {
    let (m, k) = (inputs[0].size_at(0), inputs[0].size_at(1));
    let runs = k.div_ceil(EXACT_TERMS).max(1);
    let len = k.div_ceil(runs);
    let in_runs = |it: &Tensor| {
        let padded = it.pad(&[(0, runs * len - k)], 0)?;
        padded
            .reshaped(&[it.size_at(0), runs, len])?
            .transpose(0, 1)
    };
    let x = in_runs(&centred(&inputs[0].deferred_beside(inputs)?, inputs[2])?)?;
    let weight = [&inputs[1].deferred_beside(inputs)?, inputs[3]];
    by_centred_slabs(weight, k.max(m.saturating_mul(runs) / 8), |slab| {
        let sums = x.matmul(&in_runs(slab)?.transpose(1, 2)?)?;
        sums.reduce(ReduceOp::Sum, &[0], DType::I32)?
            .reshaped(&[m, slab.size_at(0)])
    })
}

pub(super) fn dynamic_quantized_linear(
    inputs: &[&Tensor],
    bias: bool,
    activation: Option<Activation>,
) -> Result<Tensor> {
    let (codes, step, x_zero) = inputs[0].dynamic_quantize()?;
    let (x, weight) = (
        centred(&codes, &x_zero)?,
        inputs[1].deferred_beside(inputs)?,
    );
    let sums = by_centred_slabs([&weight, inputs[2]], x.size_at(1), |slab| {
        x.linear(slab, None)
    })?;
    let products = sums.mul(inputs[3].mul(step)?)?;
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
    let planes = x.reshaped(&[m, 1, groups, bytes, 8 / bits])?;
    let scales = inputs[2].reshaped(&[n, groups, 1])?;
    let zeros = inputs[3].reshaped(&[n, groups, 1])?;
    if m <= FEW_ROWS {
        let planes = planes.unbind(4)?;
        let args = [&codes, &zeros, &scales].into_iter().chain(&planes);
        let dot: Formula = match bits {
            2 => dot_of_byte::<2>,
            4 => dot_of_byte::<4>,
            _ => dot_of_byte::<8>,
        };
        let (args, wide) = (
            Vec::from_iter(args.map(Into::into)),
            x.dtype().compute_dtype(),
        );
        let sums = map_reduce(ReduceOp::Sum, &[2, 3], &args, wide, dot)?;
        return sums.reshaped(&[m, n])?.to_dtype(x.dtype());
    }
    let shifts = Vec::from_iter((0..8u32).step_by(bits));
    let shifts = Tensor::from_slice(&shifts, [8 / bits, 1, 1], x.device())?;
    let mask = Tensor::full([], (1u32 << bits) - 1, DType::U32, x.device())?;
    let planes = planes.movedim(4, 2)?.reshaped(&[m, k])?;
    by_slabs(1, n, k, |start, rows| {
        let slab = |it: &Tensor| it.narrow(0, start, rows)?.unsqueeze(1);
        let (codes, zeros, scales) = (slab(&codes)?, slab(&zeros)?, slab(&scales)?);
        let args = [&codes, &zeros, &scales, &shifts, &mask].map(Into::into);
        let weights = map(&args, x.dtype(), |x| {
            weight(x, x[0].cast(DType::U32) >> x[3] & x[4])
        })?;
        planes.linear(&weights.reshaped(&[rows, k])?, None)
    })
}

/// What a code stands for. The arguments are its byte, its zero point and its scale.
fn weight<'a>(x: &Args<'a>, code: Expr<'a>) -> Expr<'a> {
    (code.cast(x[2].dtype) - x[1].cast(x[2].dtype)) * x[2]
}

/// The sum over a byte's weights, each times one of the arguments after those of [`weight`].
fn dot_of_byte<'a, const BITS: u32>(x: &Args<'a>) -> Expr<'a> {
    let term = |at: u32| {
        let code = x[0].cast(DType::U32) >> (at * BITS) & ((1 << BITS) - 1);
        weight(x, code) * x[3 + at as usize]
    };
    (1..8 / BITS).fold(term(0), |sum, at| sum + term(at))
}
