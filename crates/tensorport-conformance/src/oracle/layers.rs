//! Matrix products, and the layers that networks build from them.

use super::{Answer, Sum, elementwise};
use crate::array::{Array, common_shape, for_each_index};
use crate::call::{Attention, Unary};
use crate::value::Value;

pub(super) fn matmul(left: &Array, right: &Array) -> Array<Answer> {
    // A vector is a matrix of one row on the left, or of one column on the right.
    if let [k] = left.shape[..] {
        let mut product = matmul(&left.clone().reshaped(&[1, k]), right);
        product.shape.remove(product.rank().saturating_sub(right.rank().min(2)));
        return product;
    }
    if let [k] = right.shape[..] {
        let mut product = matmul(left, &right.clone().reshaped(&[k, 1]));
        product.shape.pop();
        return product;
    }
    let (left_batch, rows) = left.shape.split_at(left.rank() - 2);
    let (right_batch, columns) = right.shape.split_at(right.rank() - 2);
    let (depth, width) = (rows[1], columns[1]);
    let shape = [&common_shape(&[left_batch, right_batch])[..], &[rows[0], width]].concat();
    Array::build(left.dtype, &shape, |index| {
        let (batch, cell) = index.split_at(index.len() - 2);
        let row = left.position(&[batch, &[cell[0], 0]].concat());
        let column = right.position(&[batch, &[0, cell[1]]].concat());
        let pairs = (0..depth).map(|k| (left.items[row + k], right.items[column + k * width]));
        if left.dtype.is_float() {
            return pairs.map(|(a, b)| a.float() * b.float()).collect::<Sum>().running();
        }
        let products = pairs.map(|(a, b)| a.int().wrapping_mul(b.int()));
        Value::Int(products.fold(0, i128::wrapping_add)).cast(left.dtype).into()
    })
}

/// `activation(x · weightᵀ + bias) + residual`. A device may store each step on the way.
pub(super) fn linear(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    activation: Option<Unary>,
    residual: Option<&Array>,
) -> Array<Answer> {
    let product = matmul(x, &weight.permute(&[1, 0]));
    Array::build(x.dtype, &product.shape, |index| {
        let extra = |array: Option<&Array>| array.map_or(0.0, |array| array.float(index));
        let (product, bias, residual) = (product.at(index), extra(bias), extra(residual));
        let sum = product.value.float() + bias;
        let activated = activation.map_or(sum, |op| elementwise::of_float(op, sum).value.float());
        Answer::scaled(activated + residual, product.scale + bias.abs() + residual.abs())
            .storing(product.stored.max(sum.abs()))
    })
}

pub(super) fn softmax(x: &Array, axis: usize, log: bool) -> Array<Answer> {
    x.map_lines(x.dtype, axis, x.shape[axis], |line| {
        let top = line.iter().map(|value| value.float()).fold(f64::NEG_INFINITY, f64::max);
        let total = line.iter().map(|value| (value.float() - top).exp()).collect::<Sum>().total();
        let answer = |value: &Value| {
            let logarithm = value.float() - top - total.ln();
            let reach = 1.0 + logarithm.abs();
            match log {
                true => Answer::scaled(logarithm, reach + top.abs()),
                false => {
                    let share = (value.float() - top).exp() / total;
                    Answer::scaled(share, share * reach)
                }
            }
        };
        line.iter().map(answer).collect()
    })
}

/// Normalises each run of `length` elements. The mean is subtracted if `centered`.
pub(super) fn normalize(x: &Array, length: usize, centered: bool, epsilon: f64) -> Array<Answer> {
    let rows = x.clone().reshaped(&[x.items.len() / length.max(1), length]);
    let normalized = rows.map_lines(x.dtype, 1, length, |row| {
        let values = || row.iter().map(|value| value.float());
        let sum: Sum = values().collect();
        let (mean, level) =
            if centered { (sum.mean(), sum.magnitude / length as f64) } else { (0.0, 0.0) };
        let variance = values().map(|value| (value - mean).powi(2)).collect::<Sum>().mean();
        let spread = (variance + epsilon).sqrt();
        let answer = |value: f64| {
            Answer::scaled((value - mean) / spread, ((value - mean).abs() + level) / spread)
        };
        values().map(answer).collect()
    });
    normalized.reshaped(&x.shape)
}

/// `x × weight + bias`, with as many of those two as `parameters` holds. Both are broadcast.
pub(super) fn affine(x: &Array<Answer>, parameters: &[Array]) -> Array<Answer> {
    Array::build(x.dtype, &x.shape, |index| {
        let weight = parameters.first().map_or(1.0, |weight| weight.float(index));
        let bias = parameters.get(1).map_or(0.0, |bias| bias.float(index));
        let x = x.at(index);
        Answer::scaled(x.value.float() * weight + bias, x.scale * weight.abs() + bias.abs())
    })
}

/// From `query [b, h, s, d]`, `key [b, g, t, d]` and `value [b, g, t, e]`, gives `[b, h, s, e]`.
pub(super) fn attention(inputs: &[Array], settings: Attention) -> Array<Answer> {
    let (query, key, value) = (&inputs[0], &inputs[1], &inputs[2]);
    let mask = inputs.get(3).filter(|_| settings.mask);
    let lengths = inputs.last().filter(|_| settings.lengths);
    let (heads, queries, depth) = (query.shape[1], query.shape[2], query.shape[3]);
    let (groups, keys, width) = (key.shape[1], key.shape[2], value.shape[3]);
    let factor = settings.scale.unwrap_or(1.0 / (depth as f64).sqrt());
    let mut items = Vec::new();
    for_each_index(&query.shape[..3], |index| {
        let (batch, head, row) = (index[0], index[1], index[2]);
        let group = head / (heads / groups);
        let length = lengths.map(|lengths| lengths.at(&[batch]).int().clamp(0, keys as i128));
        let mut visible = length.unwrap_or(keys as i128);
        if settings.causal {
            let past = length.map_or(0, |length| length - queries as i128);
            visible = visible.min(row as i128 + past + 1);
        }
        let query_row = &query.items[query.position(&[batch, head, row, 0])..][..depth];
        let mut largest_terms = 0f64;
        let score = |column: usize| {
            let added = match mask.map(|mask| mask.at(&[batch, head, row, column])) {
                Some(Value::Int(0)) => f64::NEG_INFINITY,
                Some(Value::Float(added)) => added,
                _ => 0.0,
            };
            if added == f64::NEG_INFINITY {
                return added;
            }
            let key_row = &key.items[key.position(&[batch, group, column, 0])..];
            let dot: Sum =
                query_row.iter().zip(key_row).map(|(q, k)| q.float() * k.float()).collect();
            largest_terms = largest_terms.max(dot.magnitude * factor.abs());
            dot.total() * factor + added
        };
        let scores: Vec<_> = (0..visible.max(0) as usize).map(score).collect();
        let blind = scores.iter().all(|&score| score == f64::NEG_INFINITY);
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<_> = scores.iter().map(|score| (score - top).exp()).collect();
        let total = weights.iter().copied().collect::<Sum>().total();
        items.extend((0..width).map(|feature| {
            if blind {
                return Answer::scaled(0.0, 0.0);
            }
            let first = value.position(&[batch, group, 0, feature]);
            let values = value.items[first..].iter().step_by(width);
            let terms = weights.iter().zip(values).map(|(w, v)| w / total * v.float());
            let seen = terms.zip(&scores).filter(|&(_, &score)| score != f64::NEG_INFINITY);
            let sum: Sum = seen.map(|(term, _)| term).collect();
            Answer::scaled(sum.total(), sum.magnitude * (1.0 + largest_terms))
                .storing(sum.magnitude)
        }));
    });
    Array { dtype: query.dtype, shape: [&query.shape[..3], &[width]].concat(), items }
}

pub(super) fn rope(x: &Array, cos: &Array, sin: &Array, interleaved: bool) -> Array<Answer> {
    let last = x.rank() - 1;
    let half = x.shape[last] / 2;
    Array::build(x.dtype, &x.shape, |index| {
        let at = index[last];
        let (pair, is_second, partner) = match interleaved {
            true => (at / 2, at % 2 == 1, at ^ 1),
            false => (at % half, at >= half, (at + half) % (2 * half)),
        };
        let along = |array: &Array, at: usize| array.float(&[&index[..last], &[at]].concat());
        let own = x.float(index) * along(cos, pair);
        let turned = along(x, partner) * along(sin, pair) * if is_second { 1.0 } else { -1.0 };
        Answer::scaled(own + turned, own.abs() + turned.abs())
    })
}
