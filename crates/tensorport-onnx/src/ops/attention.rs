//! Attention and rotary embeddings.

use super::common::{dims_of, filled, positions, with_size, wrong_shape};
use super::pad::padded;
use crate::node::Node;
use crate::op::{Op, many, one};
use crate::value::sizes;
use tensorport_runtime::{AttentionOptions, DType, Dim, Result, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    many("Attention", attention),
    one("RotaryEmbedding", rotary_embedding),
];

/// `[batch, tokens, heads × size]` as `[batch, heads, tokens, size]`.
pub(super) fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, tokens, _] = dims_of(x)?;
    match x.size(2)? {
        width if heads > 0 && width.is_multiple_of(heads) => x
            .reshape_symbolic(&[batch, tokens, heads.into(), (width / heads).into()])?
            .transpose(1, 2),
        _ => Err(wrong_shape(
            x,
            format!("its last axis does not make {heads} heads"),
        )),
    }
}

/// The inverse of [`split_heads`].
pub(super) fn merge_heads(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, 2)?.flatten(2, 3)
}

/// An input as `[batch, heads, tokens, size]`. If its heads are merged, an attribute counts them.
fn with_heads(node: &Node, input: usize, heads: &str) -> Result<Tensor> {
    let x = node.tensor(input)?;
    if x.rank() == 4 {
        Ok(x)
    } else {
        split_heads(&x, node.attribute(heads)?)
    }
}

/// Which keys the queries see.
struct Visibility {
    /// `bool`, or floats that are added to the scores.
    mask: Option<Tensor>,
    /// How many keys of each sequence are no padding.
    lengths: Option<Tensor>,
    /// How many keys come from the cache.
    past: Dim,
    causal: bool,
    /// How far a query sees to the left and to the right.
    window: [Option<i64>; 2],
}

impl Visibility {
    fn new(node: &Node, query: &Tensor, keys: &Dim, past: Dim) -> Result<Self> {
        let bound = |name| match node.attribute_or(name, -1i64)? {
            ..-1 => Err(node.invalid(format!("attribute `{name}` is below -1"))),
            size => Ok((size >= 0).then_some(size)),
        };
        // A short mask hides the keys beyond it.
        let whole = |mask: Tensor| {
            let (mask, hidden) = match mask.dtype() {
                DType::Bool => (mask, 0.0),
                _ => (mask.to_dtype(query.dtype())?, f64::NEG_INFINITY),
            };
            if guard::le(keys, &mask.dim(-1)?)? {
                return Ok(mask);
            }
            let missing = sizes::sub(&keys.into(), &(&mask.dim(-1)?).into())?;
            padded(
                &mask,
                mask.rank() - 1,
                &[0.into(), missing],
                &filled(&mask, &[], hidden)?,
            )
        };
        Ok(Self {
            mask: node.optional_tensor(3)?.map(whole).transpose()?,
            lengths: node.optional_tensor(6)?,
            past,
            causal: node.attribute_or("is_causal", false)?,
            window: [bound("left_window_size")?, bound("right_window_size")?],
        })
    }

    /// One mask that says it all, if anything is hidden.
    fn as_mask(&self, node: &Node, queries: &Dim, keys: &Dim) -> Result<Option<Tensor>> {
        let (key, mut query) = (positions(node, keys, 0)?, positions(node, queries, 1)?);
        let mut conditions = Vec::new();
        query = match &self.lengths {
            Some(lengths) => {
                let lengths = lengths.reshape([-1, 1, 1, 1])?;
                conditions.push(key.lt(&lengths)?);
                with_size!(query.add(lengths)?, sub, queries)?
            }
            None => with_size!(query, add, self.past)?,
        };
        if let Some(left) = self.window[0] {
            conditions.push(query.sub(&key)?.le(left)?);
        }
        if let Some(right) = if self.causal { Some(0) } else { self.window[1] } {
            conditions.push(key.sub(&query)?.le(right)?);
        }
        conditions
            .into_iter()
            .try_fold(self.mask.clone(), |mask, is_seen| {
                Ok(Some(match mask {
                    None => is_seen,
                    Some(mask) if mask.dtype() == DType::Bool => mask.logical_and(is_seen)?,
                    Some(mask) => is_seen.where_cond(mask, f64::NEG_INFINITY)?,
                }))
            })
    }
}

fn attention(node: &Node) -> Result<Vec<Tensor>> {
    let query = with_heads(node, 0, "q_num_heads")?;
    let (mut key, mut value) = (
        with_heads(node, 1, "kv_num_heads")?,
        with_heads(node, 2, "kv_num_heads")?,
    );
    let (queries, new_keys, mut past) = (query.dim(2)?, key.dim(2)?, Dim::from(0));
    if node.has_input(4) || node.has_input(5) {
        if node.has_input(6) {
            return Err(node.invalid("`nonpad_kv_seqlen` cannot go with past keys"));
        }
        past = node.tensor(4)?.dim(2)?;
        key = Tensor::cat(&[node.tensor(4)?, key], 2)?;
        value = Tensor::cat(&[node.tensor(5)?, value], 2)?;
    }
    let (keys, values) = (key.dim(2)?, value.to_dtype(query.dtype())?);
    let seen = Visibility::new(node, &query, &keys, past)?;
    let scale = scale(node, &query)?;
    let (options, softcap) = (
        AttentionOptions::new().scale(scale),
        node.attribute_or("softcap", 0f64)?,
    );
    // The kernels' softmax is in f32, which serves for any narrower type.
    let needs_f64 = node.optional_attribute("softmax_precision")? == Some(DType::F64);

    let (y, scores) = if node.wants(3) || softcap > 0.0 || needs_f64 {
        let wide = if needs_f64 {
            DType::F64
        } else {
            query.dtype().compute_dtype()
        };
        let operands = [
            query.to_dtype(wide)?,
            key.to_dtype(wide)?,
            values.to_dtype(wide)?,
        ];
        let (y, stages) = in_stages(
            &operands,
            seen.as_mask(node, &queries, &keys)?,
            scale,
            softcap,
        )?;
        let stage = stages.get(node.attribute_or("qk_matmul_output_mode", 0usize)?);
        let stage =
            stage.ok_or_else(|| node.invalid("attribute `qk_matmul_output_mode` is above 3"))?;
        (
            y.to_dtype(query.dtype())?,
            Some(stage.to_dtype(query.dtype())?),
        )
    } else {
        // With lengths, the kernels take the queries for the last of the valid keys.
        let is_shifted = seen.causal && node.has_input(4);
        let (mask, lengths, causal) =
            if seen.window != [None; 2] || is_shifted && !guard::eq(&queries, &new_keys)? {
                (seen.as_mask(node, &queries, &keys)?, None, false)
            } else if is_shifted {
                (
                    seen.mask,
                    Some(Tensor::full([1], i32::MAX, DType::I32, node.device())?),
                    true,
                )
            } else {
                (seen.mask, seen.lengths, seen.causal)
            };
        let options = mask
            .iter()
            .fold(options.causal(causal), AttentionOptions::mask);
        let options = lengths.iter().fold(options, AttentionOptions::lengths);
        (query.attention(&key, &values, &options)?, None)
    };
    let y = if node.dims_of(0)?.len() == 3 {
        merge_heads(&y)?
    } else {
        y
    };
    Ok([y, key, value].into_iter().chain(scores).collect())
}

/// A matmul in which a group of the heads of `x` shares each head of `other`, as rows of one matrix.
fn grouped_matmul(x: &Tensor, other: &Tensor) -> Result<Tensor> {
    let ([batch, heads, rows, k], [.., n]) = (dims_of(x)?, dims_of::<4>(other)?);
    let groups = other.size(1)?;
    if groups == 0 || !x.size(1)?.is_multiple_of(groups) {
        return Err(wrong_shape(
            other,
            format!("its heads must divide the queries' {heads}"),
        ));
    }
    let m = &rows * &(x.size(1)? / groups).into();
    let grouped = x.reshape_symbolic(&[batch.clone(), groups.into(), m, k])?;
    grouped
        .matmul(other)?
        .reshape_symbolic(&[batch, heads, rows, n])
}

fn scale(node: &Node, query: &Tensor) -> Result<f64> {
    node.attribute_or("scale", (query.size(3)? as f64).sqrt().recip())
}

/// `modify` passes a tensor through the node's subgraph of that name, if it has one.
pub(crate) fn flex_attention(
    node: &Node,
    modify: &dyn Fn(&str, Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let dtype = node.attribute_or("softmax_precision", node.dtype(0)?.compute_dtype())?;
    let input = |input| node.tensor(input)?.to_dtype(dtype);
    let scores = grouped_matmul(&input(0)?, &input(1)?.t()?)?.mul(scale(node, &input(0)?)?)?;
    let weights = modify("prob_mod", modify("score_mod", scores)?.softmax(-1)?)?;
    grouped_matmul(&weights, &input(2)?)?.to_dtype(node.dtype(0)?)
}

/// Attention with its scores stored. It also gives those: scaled, capped, masked, and as weights.
fn in_stages(
    [query, key, value]: &[Tensor; 3],
    mask: Option<Tensor>,
    scale: f64,
    softcap: f64,
) -> Result<(Tensor, [Tensor; 4])> {
    let scaled = grouped_matmul(query, &key.t()?)?.mul(scale)?;
    let capped = if softcap > 0.0 {
        scaled.div(softcap)?.tanh()?.mul(softcap)?
    } else {
        scaled.clone()
    };
    let masked = match mask
        .map(|it| it.broadcast_symbolic(&capped.dims()))
        .transpose()?
    {
        None => capped.clone(),
        Some(mask) if mask.dtype() == DType::Bool => mask.where_cond(&capped, f64::NEG_INFINITY)?,
        Some(mask) => capped.add(mask.to_dtype(capped.dtype())?)?,
    };
    let sees_nothing = masked.eq(f64::NEG_INFINITY)?.all_keepdim(-1)?;
    let weights = masked.softmax(-1)?.masked_fill(&sees_nothing, 0)?;
    Ok((
        grouped_matmul(&weights, value)?,
        [scaled, capped, masked, weights],
    ))
}

fn rotary_embedding(node: &Node) -> Result<Tensor> {
    let x = with_heads(node, 0, "num_heads")?;
    let (size, places) = (x.size(3)?, node.optional_tensor(3)?);
    let turned = match node.attribute_or("rotary_embedding_dim", 0)? {
        0 => size,
        turned => turned,
    };
    let table = |input| {
        let table = node.tensor(input)?;
        if table.size(-1)? != turned / 2 {
            return Err(wrong_shape(
                &table,
                format!("its last size must be half of {turned}"),
            ));
        }
        places
            .iter()
            .try_fold(table, |it, places| it.index_select(0, places))?
            .unsqueeze(-3)
    };
    let rope = if node.attribute_or("interleaved", false)? {
        Tensor::rope_interleaved
    } else {
        Tensor::rope
    };
    let mut y = rope(&x.narrow(3, 0, turned)?, &table(1)?, &table(2)?)?;
    if turned < size {
        y = Tensor::cat(&[y, x.narrow(3, turned, size - turned)?], 3)?;
    }
    if node.dims_of(0)?.len() == 3 {
        merge_heads(&y)
    } else {
        Ok(y)
    }
}
