//! Flash attention with online softmax. Each kernel walks the keys in tiles, and keeps for each
//! query the largest score so far, the sum of the weights `exp(score - max)`, and the weighted sum
//! of the values. With GQA, the heads of a group read the same keys, each by itself.
//!
//! A hidden key's score is replaced by -∞, whatever it was. Its weight of 0 would not hide a NaN in
//! its value, so each kernel skips the values that are padding, or takes zeros for them.

mod flash_decoding;
mod flash_register_tiles;
mod flash_tensor_cores;
mod operands;

use crate::plan::{Plan, Planned};
use operands::{Mask, Masking, Operands};

pub(super) fn attention(plan: &mut Plan<'_>, mask: bool, causal: bool, lengths: bool) -> Planned {
    let mut views = plan.inputs();
    let masking = Masking {
        mask: mask.then(|| Mask::of(&views[3])),
        causal,
        lengths,
    };
    views.push(plan.output(0).permute(&[0, 2, 1, 3])?);
    for views in plan.split(views, 0..1)? {
        let operands = Operands {
            query: &views[0],
            key: &views[1],
            value: &views[2],
            mask: mask.then(|| &views[3]),
            lengths: lengths.then(|| &views[views.len() - 2]),
            output: &views[views.len() - 1],
            masking,
        };
        if flash_decoding::suits(&operands) {
            flash_decoding::run(plan, &operands)?;
        } else if flash_tensor_cores::suits(plan.target, &operands) {
            flash_tensor_cores::run(plan, &operands)?;
        } else {
            flash_register_tiles::run(plan, &operands)?;
        }
    }
    Ok(())
}
