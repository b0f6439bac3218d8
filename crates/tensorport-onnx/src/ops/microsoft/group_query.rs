//! A decoder's attention over its cache, in which each sequence has a length of its own.

use super::attention::scaled_options;
use super::rotary::{Rotation, positions_from};
use crate::node::Node;
use crate::ops::attention::{merge_heads, split_heads};
use crate::ops::common::filled;
use crate::value::sizes;
use tensorport_runtime::{AttentionOptions, DType, Dim, Result, Tensor, guard};

const ATTRIBUTES: &str = "num_heads kv_num_heads scale softcap local_window_size do_rotary \
    rotary_interleaved smooth_softmax causal qk_output=0 sliding_window_cache=0 kv_cache_bit_width=0 \
    k_quant_type=NONE v_quant_type=NONE qk_norm_epsilon q_norm_epsilon k_norm_epsilon";

pub(super) fn group_query_attention(node: &Node) -> Result<Vec<Tensor>> {
    node.expect_attributes(ATTRIBUTES)?;
    node.refuse_inputs(&[
        (12, "k_scale"),
        (13, "v_scale"),
        (14, "q_norm_weight"),
        (15, "k_norm_weight"),
        (16, "query_seqlens"),
    ])?;
    node.refuse_outputs(&[(3, "output_qk")])?;
    let [mut query, mut key, value] = heads(node)?;
    let (batch, tokens) = (query.dim(0)?, query.dim(2)?);
    let [total] = &node.dims(6)?[..] else {
        return Err(node.invalid("`total_sequence_length` must be one number"));
    };
    // A prompt that is padded on the right is shorter than its tokens, and still starts at 0.
    let valid = node
        .tensor(5)?
        .reshape_symbolic(&[batch])?
        .to_dtype(DType::I64)?
        .add(1)?;
    let count = Tensor::from_dim(&tokens, DType::I64, node.device())?;
    let starts = valid.sub(&count)?.maximum(0)?;
    let positions = positions_from(&starts, &tokens)?;
    if node.attribute_or("do_rotary", false)? {
        let turns = match node.optional_tensor(9)? {
            None => positions.clone(),
            Some(given) if guard::eq(total, &tokens)? => {
                positions_from(&given.select(0, 0)?.select(0, 0)?, &tokens)?
            }
            Some(given) => given,
        };
        let rotation = Rotation::new(
            node,
            7,
            &turns,
            node.attribute_or("rotary_interleaved", false)?,
        )?;
        (query, key) = (rotation.apply(&query)?, rotation.apply(&key)?);
    }
    let keys = appended(node.optional_tensor(3)?, &key, &positions, total)?;
    let values = appended(node.optional_tensor(4)?, &value, &positions, total)?;

    let is_causal = node.attribute_or("causal", true)?;
    let window = usize::try_from(node.attribute_or("local_window_size", -1i64)?).ok();
    let mut options = scaled_options(node)?;
    if let cap @ f64::MIN_POSITIVE.. = node.attribute_or("softcap", 0f64)? {
        options = options.softcap(cap);
    }
    let has_sinks = node.has_input(11) || node.attribute_or("smooth_softmax", 0i64)? == 1;
    let y = if has_sinks || node.has_input(10) {
        let ends = if is_causal {
            positions.add(1)?
        } else {
            valid.unsqueeze(1)?
        };
        let scores = Scores {
            ends,
            window,
            has_sinks,
        };
        scores.attend(node, [&query, &keys, &values], total, options)?
    } else {
        let lengths = if is_causal {
            starts.add(&count)?
        } else {
            valid
        };
        let options = window.into_iter().fold(options, AttentionOptions::window);
        query.attention(&keys, &values, &options.causal(is_causal).lengths(&lengths))?
    };
    Ok(vec![merge_heads(&y)?, keys, values])
}

/// The new queries, keys and values, which may all be in the first input.
fn heads(node: &Node) -> Result<[Tensor; 3]> {
    let (heads, groups): (usize, usize) = (
        node.attribute("num_heads")?,
        node.attribute("kv_num_heads")?,
    );
    if node.has_input(1) || node.has_input(2) {
        let split = |input: usize, count| split_heads(&node.tensor(input)?, count);
        return Ok([split(0, heads)?, split(1, groups)?, split(2, groups)?]);
    }
    let all = split_heads(&node.tensor(0)?, heads.saturating_add(2 * groups))?;
    let (query, key) = (all.narrow(1, 0, heads)?, all.narrow(1, heads, groups)?);
    Ok([query, key, all.narrow(1, heads + groups, groups)?])
}

/// The cache, with room for at least `total` tokens and with `new` at `positions [batch, tokens]`.
fn appended(past: Option<Tensor>, new: &Tensor, positions: &Tensor, total: &Dim) -> Result<Tensor> {
    let zeros = |tokens: Dim| {
        let mut dims = new.dims();
        dims[2] = tokens;
        filled(new, &dims, 0)
    };
    let cache = match past {
        None => zeros(total.clone())?,
        Some(past) if guard::le(total, &past.dim(2)?)? => past,
        Some(past) => {
            let growth = sizes::dim(&sizes::sub(&total.into(), &(&past.dim(2)?).into())?)?;
            Tensor::cat(&[past, zeros(growth)?], 2)?
        }
    };
    // As one table of rows, so that no index repeats. One beyond its head's room is made invalid.
    let (dims, device) = (cache.dims(), new.device());
    let room = Tensor::from_dim(&cache.dim(2)?, DType::I64, device)?;
    let heads = Tensor::arange_symbolic(&(&dims[0] * &dims[1]), DType::I64, device)?;
    let firsts = heads
        .reshape_symbolic(&[dims[0].clone(), dims[1].clone(), 1.into()])?
        .mul(&room)?;
    let positions = positions.unsqueeze(1)?;
    let rows = positions
        .lt(&room)?
        .where_cond(&firsts.add(&positions)?, -1)?;
    let table = cache.flatten(0, 2)?;
    drop(cache);
    let table = table.index_copy_unique(0, &rows.flatten(0, 2)?, &new.flatten(0, 2)?)?;
    table.reshape_symbolic(&dims)
}

/// Attention with terms of the node's own in its scores, which needs a whole mask.
struct Scores {
    /// Where each query's keys end, as `[batch, tokens or 1]`.
    ends: Tensor,
    window: Option<usize>,
    /// Whether each head has one more score, which takes its share of the softmax and adds nothing.
    has_sinks: bool,
}

impl Scores {
    fn attend(
        &self,
        node: &Node,
        [query, keys, values]: [&Tensor; 3],
        total: &Dim,
        options: AttentionOptions<'_>,
    ) -> Result<Tensor> {
        let (zero, device) = (
            Tensor::zeros([], query.dtype(), node.device())?,
            node.device(),
        );
        let columns = Tensor::arange_symbolic(total, DType::I64, device)?;
        let distance = self.ends.unsqueeze(1)?.unsqueeze(3)?.sub(columns)?;
        let seen = distance
            .gt(0)?
            .logical_and(&distance.le(self.window.map_or(i64::MAX, |it| it as i64))?)?;
        let valid = |it: &Tensor, axis: usize| it.narrow_symbolic(axis, &0.into(), total);
        let bias = node
            .optional_tensor(10)?
            .map_or(Ok(zero.clone()), |it| valid(&it, 3))?;
        let mut mask = seen.where_cond(&bias, f64::NEG_INFINITY)?;
        let (mut keys, mut values) = (valid(keys, 2)?, valid(values, 2)?);
        if self.has_sinks {
            let sinks = node
                .optional_tensor(11)?
                .unwrap_or(zero)
                .reshape([-1, 1, 1])?;
            let scores = |count: Dim| [&query.dims()[..3], &[count]].concat();
            let sinks = sinks.broadcast_symbolic(&scores(1.into()))?;
            mask = Tensor::cat(
                &[mask.broadcast_symbolic(&scores(total.clone()))?, sinks],
                3,
            )?;
            (keys, values) = (
                keys.pad(&[(0, 1), (0, 0)], 0)?,
                values.pad(&[(0, 1), (0, 0)], 0)?,
            );
        }
        query.attention(&keys, &values, &options.mask(&mask))
    }
}
