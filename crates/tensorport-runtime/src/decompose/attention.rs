//! Attention with its scores written out, and the rotary embedding.

use crate::ops::map;
use crate::{DType, ReduceOp, Result, Scalar, Tensor};
use tensorport_core::Op;

/// Whether these are the inputs of a decoder's attention whose output has the shape `out`.
pub(super) fn is_over_cache(inputs: &[&Tensor], quantized: bool, out: &[usize]) -> bool {
    let [query, key, value, scales @ .., lengths] = inputs else {
        return false;
    };
    let (&[b, h, s, d], &[_, g, t, e]) = (query.shape(), value.shape()) else {
        return false;
    };
    let is = |tensor: &Tensor, dtype, shape: &[usize]| {
        tensor.dtype() == dtype && tensor.shape() == shape
    };
    let stored = if quantized { DType::I8 } else { query.dtype() };
    let scales_runs_of = |(scales, size): (&&Tensor, usize)| {
        matches!(*scales.shape(), [.., groups @ (1..)]
            if size.is_multiple_of(groups) && is(scales, DType::F32, &[b, g, t, groups]))
    };
    (g > 0 && h.is_multiple_of(g) && out == [b, s, h, e])
        && (is(key, stored, &[b, g, t, d]) && is(value, stored, &[b, g, t, e]))
        && is(lengths, DType::I32, &[b])
        && scales.len() == 2 * usize::from(quantized)
        && scales.iter().zip([d, e]).all(scales_runs_of)
}

fn dequantize(values: &Tensor, scales: &Tensor, dtype: DType) -> Result<Tensor> {
    let runs = [scales.shape(), &[values.shape()[3] / scales.shape()[3]]].concat();
    let (runs, scales) = (values.reshaped(&runs)?, scales.unsqueeze(4)?);
    let floats = runs.to_dtype(dtype)?.mul(scales.to_dtype(dtype)?)?;
    floats.reshaped(values.shape())
}

/// [`Op::Attention`] or [`Op::DecoderAttention`].
pub(super) fn attention(op: &Op, inputs: &[&Tensor], scalars: &[Scalar]) -> Result<Tensor> {
    let (query, last) = (inputs[0], inputs.last().copied());
    let (mask, causal, lengths) = match *op {
        Op::Attention {
            mask,
            causal,
            lengths,
        } => (mask.then(|| inputs[3]), causal, last.filter(|_| lengths)),
        _ => (None, true, last),
    };
    let [batch, heads, queries, size] = [0, 1, 2, 3].map(|axis| query.shape()[axis]);
    let [groups, keys, value_size] = [1, 2, 3].map(|axis| inputs[2].shape()[axis]);
    let (dtype, wide) = (query.dtype(), query.dtype().compute_dtype());
    let floats = |at: usize| match op {
        Op::DecoderAttention {
            quantized: true, ..
        } => dequantize(inputs[at], inputs[at + 2], wide),
        _ => Ok(inputs[at].clone()),
    };
    let (key, value) = (&floats(1)?, &floats(2)?);

    // The heads that share a key head become more rows of one matmul.
    let rows = heads / groups * queries;
    let grouped = query
        .to_dtype(wide)?
        .reshaped(&[batch, groups, rows, size])?;
    let scores = grouped.matmul(&key.to_dtype(wide)?.t()?)?.mul(scalars[0])?;
    let mut scores = scores.reshaped(&[batch, heads, queries, keys])?;
    if let Some(&cap) = scalars.get(1) {
        scores = scores.div(cap)?.tanh()?.mul(cap)?;
    }

    // A hidden score is replaced, not added to, because it may be NaN.
    if let Some(mask) = mask {
        let args = [(&scores).into(), mask.into()];
        scores = map(&args, wide, |x| match x[1].dtype {
            DType::Bool => x[1].select(x[0], f64::NEG_INFINITY),
            _ => x[1]
                .ne(f64::NEG_INFINITY)
                .select(x[0] + x[1], f64::NEG_INFINITY),
        })?;
    }
    if let Some(seen) = keys_seen(query, keys, causal, lengths)? {
        let key_index = Tensor::iota(keys, DType::I32, query.device())?;
        let args = [(&scores).into(), (&key_index).into(), (&seen).into()];
        scores = map(&args, wide, |x| {
            x[1].lt(x[2]).select(x[0], f64::NEG_INFINITY)
        })?;
        if let Op::DecoderAttention {
            window: Some(window),
            ..
        } = *op
            && window < keys
        {
            let first = seen.sub(window as i64)?;
            let args = [(&scores).into(), (&key_index).into(), (&first).into()];
            scores = map(&args, wide, |x| {
                x[2].le(x[1]).select(x[0], f64::NEG_INFINITY)
            })?;
        }
    }

    let value = match mask.is_some() || lengths.is_some() || causal && keys > queries {
        true => without_padding(value, &scores.reshaped(&[batch, groups, rows, keys])?)?,
        false => value.to_dtype(wide)?,
    };

    // Unseen keys weigh exactly 0, even in a row that has no others.
    let largest = scores.reduce(ReduceOp::Max, &[3], wide)?;
    let weights = map(&[(&scores).into(), (&largest).into()], wide, |x| {
        x[0].ne(f64::NEG_INFINITY).select((x[0] - x[1]).exp(), 0)
    })?;
    let total = weights.reduce(ReduceOp::Sum, &[3], wide)?.transpose(1, 2)?;
    let mixed = weights
        .reshaped(&[batch, groups, rows, keys])?
        .matmul(&value)?;
    let mixed = mixed
        .reshaped(&[batch, heads, queries, value_size])?
        .transpose(1, 2)?;
    map(&[(&mixed).into(), (&total).into()], dtype, |x| {
        x[1].ne(0).select(x[0] / x[1], 0)
    })
}

/// `value` in the dtype of `scores`, with zeros for the keys that no row of those sees: their
/// weight of 0 would not hide a NaN.
fn without_padding(value: &Tensor, scores: &Tensor) -> Result<Tensor> {
    let highest = scores.reduce(ReduceOp::Max, &[2], scores.dtype())?.t()?;
    map(&[value.into(), (&highest).into()], scores.dtype(), |x| {
        x[1].ne(f64::NEG_INFINITY).select(x[0], 0)
    })
}

/// How many of the first keys each query sees, as i32 that broadcast to `[batch, 1, queries, 1]`.
fn keys_seen(
    query: &Tensor,
    keys: usize,
    causal: bool,
    lengths: Option<&Tensor>,
) -> Result<Option<Tensor>> {
    let queries = query.shape()[2] as i64;
    let valid = |lengths: &Tensor| {
        lengths
            .clamp(0, keys as i64)?
            .reshape([query.shape()[0], 1, 1, 1])
    };
    let counts = || Tensor::arange(1, queries + 1, 1, DType::I32, query.device())?.unsqueeze(1);
    Ok(match (causal, lengths) {
        (false, None) => None,
        (false, Some(lengths)) => Some(valid(lengths)?),
        (true, None) => Some(counts()?),
        (true, Some(lengths)) => Some(valid(lengths)?.add(counts()?.sub(queries)?)?),
    })
}

pub(super) fn rope(x: &Tensor, cos: &Tensor, sin: &Tensor, interleaved: bool) -> Result<Tensor> {
    // With an axis of 2 through each pair, an element's partner is a flip away.
    let pair_axis = if interleaved { x.rank() } else { x.rank() - 1 };
    let mut shape = cos.shape().to_vec();
    shape.insert(pair_axis, 2);
    let pairs = x.reshaped(&shape)?;
    let signs = Tensor::arange(-1, 2, 2, x.dtype(), x.device())?;
    let signs = if interleaved {
        signs
    } else {
        signs.unsqueeze(1)?
    };
    let (partners, cos, sin) = (
        pairs.flip(pair_axis)?,
        cos.unsqueeze(pair_axis)?,
        sin.unsqueeze(pair_axis)?,
    );
    let args = [&pairs, &partners, &cos, &sin, &signs].map(Into::into);
    map(&args, x.dtype(), |x| x[0] * x[2] + x[1] * x[3] * x[4])?.reshaped(x.shape())
}
