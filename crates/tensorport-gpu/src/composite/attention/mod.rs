//! Flash attention with online softmax. Each kernel walks the keys in tiles, and keeps for each
//! query the largest score so far, the sum of the weights `exp(score - max)`, and the weighted sum
//! of the values. It skips the tiles beyond the length, after the causal diagonal and before the
//! window.
//!
//! A hidden key's score is replaced by -∞, whatever it was. Its weight of 0 would not hide a NaN in
//! its value, so each kernel skips the values that are padding, or takes zeros for them.

mod dequantize;
mod flash_decoding;
mod flash_register_tiles;
mod flash_tensor_cores;
mod head;
mod operands;
mod splits;

use crate::plan::{Plan, Planned, View};
use operands::Operands;
use tensorport_core::Op;

/// With up to this many queries for a head, reading the keys and values is all the work.
const MOST_DECODED: usize = 4;

/// [`Op::Attention`] or [`Op::DecoderAttention`].
pub(super) fn attention(plan: &mut Plan<'_>) -> Planned {
    let mut views = plan.inputs();
    views.push(plan.output(0).permute(&[0, 2, 1, 3])?);
    for views in plan.split(views, 0..1)? {
        let operands = operands(&plan.request.op, &views);
        if operands.queries() <= MOST_DECODED && flash_decoding::suits(&operands) {
            decode(plan, &operands.with_heads_as_queries()?)?;
            continue;
        }
        let operands = dequantize::run(plan, operands)?;
        if flash_tensor_cores::suits(plan.target, &operands) {
            flash_tensor_cores::run(plan, &operands)?;
        } else {
            flash_register_tiles::run(plan, &operands)?;
        }
    }
    Ok(())
}

fn decode(plan: &mut Plan<'_>, operands: &Operands) -> Planned {
    let is_bound_by_memory =
        splits::is_long(operands) && !flash_decoding::is_one_wave(plan.target, operands);
    let is_half = operands.key.dtype.is_half();
    if is_bound_by_memory && is_half && flash_tensor_cores::suits(plan.target, operands) {
        flash_tensor_cores::decode(plan, operands)
    } else {
        flash_decoding::run(plan, operands)
    }
}

/// Names the op's inputs and its output.
fn operands(op: &Op, views: &[View]) -> Operands {
    let view = |at: usize| views[at].clone();
    let cached = Operands {
        query: view(0),
        key: view(1),
        value: view(2),
        scales: None,
        mask: None,
        lengths: Some(view(views.len() - 2)),
        output: view(views.len() - 1),
        causal: true,
        window: None,
        softcap: false,
    };
    match *op {
        Op::Attention {
            mask,
            causal,
            lengths,
        } => Operands {
            mask: mask.then(|| view(3)),
            lengths: cached.lengths.filter(|_| lengths),
            causal,
            ..cached
        },
        Op::DecoderAttention {
            window,
            softcap,
            quantized,
        } => Operands {
            scales: quantized.then(|| [view(3), view(4)]),
            window,
            softcap,
            ..cached
        },
        _ => cached,
    }
}
