//! Linear attention, as the recurrence that defines it: a few kernels for each token.

use super::attention::{merge_heads, split_heads};
use super::common::{choice, dims_of, expect_dims, filled, widened};
use crate::node::Node;
use crate::op::{Op, many};
use tensorport_runtime::{Result, Tensor};

pub(super) const OPS: &[Op] = &[many("LinearAttention", linear_attention)];

fn linear_attention(node: &Node) -> Result<Vec<Tensor>> {
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    if choice(node, "update_rule", &rules)? != [4, 5].map(|input| node.has_input(input)) {
        return Err(node.invalid("`decay` goes with a gated rule, and `beta` with a delta rule"));
    }
    let (query_heads, key_heads) = (
        node.attribute::<usize>("q_num_heads")?,
        node.attribute::<usize>("kv_num_heads")?,
    );
    let heads = match node.attribute_or("v_num_heads", 0)? {
        0 => key_heads,
        heads => heads,
    };
    let divides = |few: usize, many: usize| few > 0 && many.is_multiple_of(few);
    if !divides(key_heads, query_heads)
        || !divides(key_heads, heads)
        || heads != key_heads && query_heads != key_heads
    {
        return Err(node.invalid(
            "the keys' heads must divide either the queries' or the values', and equal the other",
        ));
    }
    let split = |input, heads| split_heads(&widened(&node.tensor(input)?)?, heads);
    let shared = |x: Tensor| x.repeat_interleave(heads / key_heads, 1);
    let (query, key, value) = (
        shared(split(0, query_heads)?)?,
        shared(split(1, key_heads)?)?,
        split(2, heads)?,
    );
    let [batch, _, tokens, key_size] = dims_of(&query)?;
    let sequence = |size| [batch.clone(), heads.into(), tokens.clone(), size];
    expect_dims(&key, &sequence(key_size.clone()))?;
    expect_dims(&value, &sequence(value.dim(3)?))?;
    let decay = node
        .has_input(4)
        .then(|| split(4, heads)?.exp()?.broadcast_symbolic(&key.dims()))
        .transpose()?;
    let beta = node.optional_tensor(5)?.map(|beta| {
        widened(&beta)?
            .t()?
            .unsqueeze(-1)?
            .broadcast_symbolic(&sequence(1.into()))
    });
    let beta = beta.transpose()?;

    let (past, matrices) = (
        node.optional_tensor(3)?,
        [batch.clone(), heads.into(), key_size, value.dim(3)?],
    );
    let state_dtype = past.as_ref().map_or(node.dtype(0), |it| Ok(it.dtype()))?;
    let mut state =
        past.map_or_else(|| filled(&key, &matrices, 0), |it| it.to_dtype(key.dtype()))?;
    expect_dims(&state, &matrices)?;
    // Both start with no token, so that there is always something to join.
    let (group, mut output_dims) = (query.size(1)? / heads, value.dims());
    (output_dims[1], output_dims[2]) = (query.dim(1)?, 0.into());
    let mut outputs = vec![filled(&value, &output_dims, 0)?];
    let mut states = vec![state.unsqueeze(1)?.narrow(1, 0, 0)?];
    output_dims[2] = 1.into();
    for (token, query) in query.unbind(2)?.into_iter().enumerate() {
        let at = |x: &Tensor| x.narrow(2, token, 1);
        let (key, mut update) = (at(&key)?, at(&value)?);
        if let Some(decay) = &decay {
            state = state.mul(at(decay)?.t()?)?;
        }
        if let Some(beta) = &beta {
            update = update.sub(key.matmul(&state)?)?.mul(at(beta)?)?;
        }
        state = state.add(key.t()?.mul(update)?)?;
        let grouped =
            query.reshape_symbolic(&[batch.clone(), heads.into(), group.into(), key.dim(3)?])?;
        outputs.push(grouped.matmul(&state)?.reshape_symbolic(&output_dims)?);
        if node.wants(2) {
            states.push(state.unsqueeze(1)?);
        }
    }
    let scale = match node.attribute_or("scale", 0.0)? {
        0.0 => (key.size(3)? as f64).sqrt().recip(),
        scale => scale,
    };
    let y = merge_heads(&Tensor::cat(&outputs, 2)?.mul(scale)?)?.to_dtype(node.dtype(0)?)?;
    Ok(vec![
        y,
        state.to_dtype(state_dtype)?,
        Tensor::cat(&states, 1)?.to_dtype(state_dtype)?,
    ])
}
