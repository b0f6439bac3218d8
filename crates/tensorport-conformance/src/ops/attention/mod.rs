//! Scaled dot-product attention, and rotary position embedding.

mod cases;

pub(super) use cases::add;

use self::AttentionCall::Rope;
use crate::answer::{Answer, Sum};
use crate::array::{Array, for_each_index};
use crate::call::{Call, Spec};
use crate::input::{Input, x};
use crate::value::Value;
use tensorport_core::DType::{self, F64};
use tensorport_runtime::{AttentionOptions, Device, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum AttentionCall {
    Attention(Attention),
    Rope { interleaved: bool },
}

/// The inputs are query, key and value, then the scales, the mask and the lengths if there are any.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(test, derive(serde::Deserialize), serde(default))]
pub(crate) struct Attention {
    pub mask: bool,
    pub causal: bool,
    pub lengths: bool,
    pub scale: Option<f64>,
    pub window: Option<usize>,
    pub softcap: Option<f64>,
    pub scales: bool,
}

impl From<Attention> for Box<dyn Call> {
    fn from(settings: Attention) -> Self {
        AttentionCall::Attention(settings).into()
    }
}

impl Call for AttentionCall {
    fn spec(&self) -> Spec {
        match self {
            Self::Attention(_) => Spec::new("attention").within(16, 3),
            Rope { .. } => Spec::new("rope").within(4, 1),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Self::Attention(settings) => invoke_attention(x, settings)?,
            Rope { interleaved: false } => x[0].rope(&x[1], &x[2])?,
            Rope { interleaved: true } => x[0].rope_interleaved(&x[1], &x[2])?,
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        vec![match *self {
            Self::Attention(settings) => attention(x, settings),
            Rope { interleaved } => rope(&x[0], &x[1], &x[2], interleaved),
        }]
    }
}

fn invoke_attention(inputs: &[Tensor], settings: Attention) -> Result<Tensor> {
    let mut options = AttentionOptions::new().causal(settings.causal);
    if settings.mask {
        options = options.mask(&inputs[3]);
    }
    if settings.lengths {
        options = options.lengths(&inputs[inputs.len() - 1]);
    }
    if let Some(scale) = settings.scale {
        options = options.scale(scale);
    }
    if let Some(keys) = settings.window {
        options = options.window(keys);
    }
    if let Some(cap) = settings.softcap {
        options = options.softcap(cap);
    }
    if settings.scales {
        options = options.scales(&inputs[3], &inputs[4]);
    }
    inputs[0].attention(&inputs[1], &inputs[2], &options)
}

fn dequantized(values: &Array, scales: &Array) -> Array {
    let run = values.shape[3] / scales.shape[3];
    Array::build(F64, &values.shape, |index| {
        let scale = scales.float(&[&index[..3], &[index[3] / run]].concat());
        (values.at(index).int() as f64 * scale).into()
    })
}

/// From `query [b, h, s, d]`, `key [b, g, t, d]` and `value [b, g, t, e]`, gives `[b, h, s, e]`.
fn attention(inputs: &[Array], settings: Attention) -> Array<Answer> {
    let floats = |at: usize| match settings.scales {
        true => dequantized(&inputs[at], &inputs[at + 2]),
        false => inputs[at].clone(),
    };
    let (query, key, value) = (&inputs[0], floats(1), floats(2));
    let mask = inputs.get(3).filter(|_| settings.mask);
    let lengths = inputs.last().filter(|_| settings.lengths);
    let (heads, queries, head_dim) = (query.shape[1], query.shape[2], query.shape[3]);
    let (kv_heads, keys, value_dim) = (key.shape[1], key.shape[2], value.shape[3]);
    let factor = settings.scale.unwrap_or(1.0 / (head_dim as f64).sqrt());
    let mut items = Vec::new();
    for_each_index(&query.shape[..3], |index| {
        let (batch, head, row) = (index[0], index[1], index[2]);
        let kv_head = head / (heads / kv_heads);
        let length = lengths.map(|lengths| lengths.at(&[batch]).int().clamp(0, keys as i128));
        let mut visible = length.unwrap_or(keys as i128);
        if settings.causal {
            let past = length.map_or(0, |length| length - queries as i128);
            visible = visible.min(row as i128 + past + 1);
        }
        let query_row = &query.items[query.position(&[batch, head, row, 0])..][..head_dim];
        let mut largest_terms = 0f64;
        let score = |column: usize| {
            let added = match mask.map(|mask| mask.at(&[batch, head, row, column])) {
                Some(Value::Int(0)) => f64::NEG_INFINITY,
                Some(Value::Float(added)) => added,
                _ => 0.0,
            };
            let is_forgotten = |window| visible - column as i128 > window as i128;
            if added == f64::NEG_INFINITY || settings.window.is_some_and(is_forgotten) {
                return f64::NEG_INFINITY;
            }
            let key_row = &key.items[key.position(&[batch, kv_head, column, 0])..];
            let dot: Sum = query_row
                .iter()
                .zip(key_row)
                .map(|(q, k)| q.float() * k.float())
                .collect();
            largest_terms = largest_terms.max(dot.magnitude * factor.abs());
            let scaled = dot.total() * factor;
            let capped = settings.softcap.map(|cap| cap * (scaled / cap).tanh());
            capped.unwrap_or(scaled) + added
        };
        let scores: Vec<_> = (0..visible.max(0) as usize).map(score).collect();
        let all_masked = scores.iter().all(|&score| score == f64::NEG_INFINITY);
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<_> = scores.iter().map(|score| (score - top).exp()).collect();
        let total = weights.iter().copied().collect::<Sum>().total();
        items.extend((0..value_dim).map(|feature| {
            if all_masked {
                return Answer::scaled(0.0, 0.0);
            }
            let first = value.position(&[batch, kv_head, 0, feature]);
            let values = value.items[first..].iter().step_by(value_dim);
            let terms = weights
                .iter()
                .zip(values)
                .map(|(w, v)| w / total * v.float());
            let seen = terms
                .zip(&scores)
                .filter(|&(_, &score)| score != f64::NEG_INFINITY);
            let sum: Sum = seen.map(|(term, _)| term).collect();
            Answer::scaled(sum.total(), sum.magnitude * (1.0 + largest_terms))
                .storing(sum.magnitude)
        }));
    });
    Array {
        dtype: query.dtype,
        shape: [&query.shape[..3], &[value_dim]].concat(),
        items,
    }
}

fn rope(x: &Array, cos: &Array, sin: &Array, interleaved: bool) -> Array<Answer> {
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
        let rotated = along(x, partner) * along(sin, pair) * if is_second { 1.0 } else { -1.0 };
        Answer::scaled(own + rotated, own.abs() + rotated.abs())
    })
}

/// Query, key and value for `[batch, heads, KV heads, queries, keys, head_dim, value_dim]`.
pub(crate) fn heads([b, h, g, s, t, d, e]: [usize; 7]) -> Vec<Input> {
    vec![x(&[b, h, s, d]), x(&[b, g, t, d]), x(&[b, g, t, e])]
}

/// What a cache may hold where no query looks.
pub(crate) const GARBAGE: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
