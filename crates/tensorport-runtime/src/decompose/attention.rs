//! Attention with its scores written out, and the rotary embedding.

use crate::ops::map;
use crate::{DType, ReduceOp, Result, Scalar, Tensor};

pub(super) fn attention(
    inputs: &[&Tensor],
    has_mask: bool,
    causal: bool,
    has_lengths: bool,
    scale: Scalar,
) -> Result<Tensor> {
    let (query, key, value) = (inputs[0], inputs[1], inputs[2]);
    let [batch, heads, queries, size] = [0, 1, 2, 3].map(|axis| query.shape()[axis]);
    let [groups, keys, value_size] = [1, 2, 3].map(|axis| value.shape()[axis]);
    let (dtype, wide) = (query.dtype(), query.dtype().compute_dtype());

    // The heads that share a key head become more rows of one matmul.
    let rows = heads / groups * queries;
    let grouped = query
        .to_dtype(wide)?
        .reshaped(&[batch, groups, rows, size])?;
    let scores = grouped.matmul(&key.to_dtype(wide)?.t()?)?.mul(scale)?;
    let mut scores = scores.reshaped(&[batch, heads, queries, keys])?;

    // A hidden score is replaced, not added to, because it may be NaN.
    if has_mask {
        let args = [(&scores).into(), inputs[3].into()];
        scores = map("attention", &args, wide, |x| match x[1].dtype {
            DType::Bool => x[1].select(x[0], f64::NEG_INFINITY),
            _ => x[1]
                .ne(f64::NEG_INFINITY)
                .select(x[0] + x[1], f64::NEG_INFINITY),
        })?;
    }
    let lengths = inputs.last().copied().filter(|_| has_lengths);
    if let Some(seen) = keys_seen(query, keys, causal, lengths)? {
        let key_index = Tensor::iota(keys, DType::I32, query.device())?;
        let args = [(&scores).into(), (&key_index).into(), (&seen).into()];
        scores = map("attention", &args, wide, |x| {
            x[1].lt(x[2]).select(x[0], f64::NEG_INFINITY)
        })?;
    }

    let value = match has_mask || has_lengths || causal && keys > queries {
        true => without_padding(value, &scores.reshaped(&[batch, groups, rows, keys])?)?,
        false => value.to_dtype(wide)?,
    };

    // Unseen keys weigh exactly 0, even in a row that has no others.
    let largest = scores.reduce(ReduceOp::Max, &[3], wide)?;
    let weights = map(
        "attention",
        &[(&scores).into(), (&largest).into()],
        wide,
        |x| x[0].ne(f64::NEG_INFINITY).select((x[0] - x[1]).exp(), 0),
    )?;
    let total = weights.reduce(ReduceOp::Sum, &[3], wide)?.transpose(1, 2)?;
    let mixed = weights
        .reshaped(&[batch, groups, rows, keys])?
        .matmul(&value)?;
    let mixed = mixed
        .reshaped(&[batch, heads, queries, value_size])?
        .transpose(1, 2)?;
    map(
        "attention",
        &[(&mixed).into(), (&total).into()],
        dtype,
        |x| x[1].ne(0).select(x[0] / x[1], 0),
    )
}

/// `value` in the dtype of `scores`, with zeros for the keys that no row of those sees: their
/// weight of 0 would not hide a NaN.
fn without_padding(value: &Tensor, scores: &Tensor) -> Result<Tensor> {
    let highest = scores.reduce(ReduceOp::Max, &[2], scores.dtype())?.t()?;
    map(
        "attention",
        &[value.into(), (&highest).into()],
        scores.dtype(),
        |x| x[1].ne(f64::NEG_INFINITY).select(x[0], 0),
    )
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
    map("rope", &args, x.dtype(), |x| {
        x[0] * x[2] + x[1] * x[3] * x[4]
    })?
    .reshaped(x.shape())
}
