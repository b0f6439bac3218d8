//! Multi-head attention, with or without the projection before it.

use crate::node::Node;
use crate::ops::attention::{merge_heads, split_heads};
use crate::ops::{common::plus, quantized::scaled_product};
use tensorport_runtime::{AttentionOptions, DType, Dim, Result, Tensor, guard};

/// Queries, keys and values, each `[batch, heads, tokens, size]`.
type Heads = [Tensor; 3];

/// Options with the node's scale, of which 0 stands for the default.
pub(super) fn scaled_options<'a>(node: &Node) -> Result<AttentionOptions<'a>> {
    Ok(match node.attribute_or("scale", 0f64)? {
        0.0 => AttentionOptions::new(),
        scale => AttentionOptions::new().scale(scale),
    })
}

/// The result, and then all the keys and the values. `mask` and `bias` are as the ops take them.
fn attend(
    node: &Node,
    [query, mut key, mut value]: Heads,
    past: Option<[Tensor; 2]>,
    (mask, bias): (Option<Tensor>, Option<Tensor>),
) -> Result<[Tensor; 3]> {
    let (mut options, tokens) = (scaled_options(node)?, query.dim(2)?);
    let is_causal = node.attribute_or("unidirectional", false)? && !guard::eq(&tokens, 1)?;
    let mut lengths = None;
    if let Some([past_key, past_value]) = past {
        if is_causal {
            let end = &past_key.dim(2)? + &tokens;
            lengths = Some(Tensor::from_dim(&end, DType::I32, node.device())?);
        }
        key = Tensor::cat(&[past_key, key], 2)?;
        value = Tensor::cat(&[past_value, value], 2)?;
    }
    let mask = match mask {
        Some(mask) => {
            let filter = node.attribute_or("mask_filter_value", -10000f64)?;
            let filter =
                Tensor::full([], filter, DType::F32, node.device())?.to_dtype(query.dtype())?;
            let added =
                seen_keys(node, &mask, &query.dim(0)?, &key.dim(2)?)?.where_cond(0, &filter)?;
            Some(plus(added, bias)?)
        }
        None => bias,
    };
    options = mask.iter().fold(options, AttentionOptions::mask);
    options = lengths.iter().fold(options, AttentionOptions::lengths);
    let y = query.attention(&key, &value, &options.causal(is_causal))?;
    Ok([merge_heads(&y)?, key, value])
}

/// Which keys a mask lets through, in a shape that broadcasts to the scores'. A vector holds where
/// each sequence ends, and may go on with where each starts.
fn seen_keys(node: &Node, mask: &Tensor, batch: &Dim, keys: &Dim) -> Result<Tensor> {
    let positions = Tensor::arange_symbolic(keys, DType::I64, node.device())?;
    let bounds = |start: &Dim| {
        mask.narrow_symbolic(0, start, batch)?
            .to_dtype(DType::I64)?
            .unsqueeze(1)
    };
    let seen = match &mask.dims()[..] {
        [count] if guard::eq(count, batch)? => positions.lt(bounds(&0.into())?)?,
        [count] if guard::eq(count, &(batch + batch))? => {
            let before_end = positions.lt(bounds(&0.into())?)?;
            before_end.logical_and(&positions.ge(bounds(batch)?)?)?
        }
        [_, _] => mask.gt(0)?,
        [_, _, _] => return mask.gt(0)?.unsqueeze(1),
        _ => return Err(node.invalid(format!("a mask of {:?} is not supported", mask.shape()))),
    };
    seen.unsqueeze(1)?.unsqueeze(1)
}

pub(super) fn multi_head_attention(node: &Node) -> Result<Vec<Tensor>> {
    node.expect_attributes("num_heads scale mask_filter_value unidirectional")?;
    node.refuse_inputs(&[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    node.refuse_outputs(&[(3, "qk")])?;
    let heads = node.attribute("num_heads")?;
    // Packed inputs are `[batch, tokens, heads, 2 or 3, size]`.
    let unpacked = |input: usize, part: usize| node.tensor(input)?.select(3, part)?.flatten(2, 3);
    let parts = match (node.has_input(1), node.has_input(2)) {
        (false, _) => [unpacked(0, 0)?, unpacked(0, 1)?, unpacked(0, 2)?],
        (true, false) => [node.tensor(0)?, unpacked(1, 0)?, unpacked(1, 1)?],
        (true, true) => [node.tensor(0)?, node.tensor(1)?, node.tensor(2)?],
    };
    let (bias, mut start) = (node.optional_tensor(3)?, 0);
    let [query, key, value] = parts.map(|part| {
        // Keys and values that have heads come from a cache, and have had their bias.
        if part.rank() == 4 {
            return Ok(part);
        }
        let width = part.size(-1)?;
        start += width;
        let bias = bias
            .as_ref()
            .map(|it| it.narrow(0, start - width, width))
            .transpose()?;
        split_heads(&plus(part, bias)?, heads)
    });
    let past = match node.has_input(6) || node.has_input(7) {
        true => Some([node.tensor(6)?, node.tensor(7)?]),
        false => None,
    };
    let masks = (node.optional_tensor(4)?, node.optional_tensor(5)?);
    Ok(attend(node, [query?, key?, value?], past, masks)?.into())
}

const PROJECTED: &str = "num_heads scale mask_filter_value unidirectional qkv_hidden_sizes \
    do_rotary=0 rotary_embedding_dim past_present_share_buffer=0";

pub(super) fn attention(node: &Node) -> Result<Vec<Tensor>> {
    node.refuse_inputs(&[(6, "past_sequence_length")])?;
    let projected = node.tensor(0)?.matmul(&node.tensor(1)?)?;
    let masks = (node.optional_tensor(3)?, node.optional_tensor(5)?);
    attend_projected(node, projected, node.optional_tensor(4)?, masks)
}

pub(super) fn quantized_attention(node: &Node) -> Result<Vec<Tensor>> {
    let projected = scaled_product(node, [0, 1], [3, 4], [6, 7])?.to_dtype(node.dtype(3)?)?;
    attend_projected(
        node,
        projected,
        node.optional_tensor(8)?,
        (node.optional_tensor(5)?, None),
    )
}

/// Queries, keys and values lie side by side in `projected`. The cache stacks keys on values.
fn attend_projected(
    node: &Node,
    projected: Tensor,
    past: Option<Tensor>,
    masks: (Option<Tensor>, Option<Tensor>),
) -> Result<Vec<Tensor>> {
    node.expect_attributes(PROJECTED)?;
    let projected = plus(projected, node.optional_tensor(2)?)?;
    let sizes = node.attribute_or("qkv_hidden_sizes", vec![projected.size(-1)? / 3; 3])?;
    let [query, key, value] = &projected.split_with_sizes(&sizes, -1)?[..] else {
        return Err(node.invalid("`qkv_hidden_sizes` must have three sizes"));
    };
    let heads = |it| split_heads(it, node.attribute("num_heads")?);
    let past = match past {
        Some(past) => Some([past.select(0, 0)?, past.select(0, 1)?]),
        None => None,
    };
    let [y, key, value] = attend(
        node,
        [heads(query)?, heads(key)?, heads(value)?],
        past,
        masks,
    )?;
    match node.wants(1) {
        true => Ok(vec![y, Tensor::stack(&[key, value], 0)?]),
        false => Ok(vec![y]),
    }
}
