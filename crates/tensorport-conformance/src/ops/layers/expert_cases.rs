//! The cases of mixtures of experts.

use super::call::LayerCall::Experts;
use super::inputs::{name, weights, whole};
use crate::case::{Cases, MODEL_FLOATS, Refusal, label};
use crate::input::{Input, indices, list, x};
use tensorport_core::BlockFormat::{self, Q4_0};
use tensorport_core::DType::{self, *};

pub(super) fn add(cases: &mut Cases) {
    for (&format, &dtype) in BlockFormat::ALL.iter().zip(MODEL_FLOATS.iter().cycle()) {
        sizes(cases, Some(format), &[dtype]);
    }
    sizes(cases, None, MODEL_FLOATS);
    edges(cases);
}

/// Sizes `[tokens, slots, count, k, n]`, from one token to more than each expert has rows in a tile.
fn sizes(cases: &mut Cases, format: Option<BlockFormat>, dtypes: &[DType]) {
    let sizes = [[1, 3, 5, 288, 19], [4, 2, 9, 32, 16], [75, 2, 3, 256, 21]];
    for [tokens, slots, count, k, n] in sizes {
        let k = whole(format, k);
        let name = |kind| {
            format!(
                "{kind}-{}-{}",
                name(format),
                label(&[tokens, slots, count, k, n])
            )
        };
        let inputs = |x| {
            [
                x,
                weights(format, &[count, n, k]),
                indices(&[tokens, slots], count),
            ]
        };
        let shared = inputs(x(&[tokens, 1, k]).signs());
        cases.add(&[F32], &name("exact"), Experts(format), &shared);
        let mut own = inputs(x(&[tokens, slots, k]).uneven());
        own[2] = own[2].clone().dtype(I32);
        cases
            .add(dtypes, &name("compiled"), Experts(format), &own)
            .compiled();
    }
}

fn edges(cases: &mut Cases) {
    for format in [None, Some(Q4_0)] {
        let call = Experts(format);
        let inputs = |[tokens, count, n, k]: [usize; 4], experts: Input| {
            [
                x(&[tokens, 1, k]),
                weights(format, &[count, n, k]),
                experts.shaped(&[tokens, 2]),
            ]
        };
        for (label, sizes) in [
            ("empty", [0, 3, 4, 32]),
            ("empty-weight", [2, 3, 0, 32]),
            ("no-features", [2, 3, 4, 0]),
        ] {
            cases.add(&[F32], label, call, &inputs(sizes, indices(&[], 3)));
        }
        let one = inputs([70, 6, 5, 64], list([4]).dtype(U32));
        cases.add(&[F32], "one-expert", call, &one);
        for tokens in [1, 40] {
            let [x, weights, experts] = inputs([tokens, 3, 4, 64], indices(&[], 3));
            let special = [x.spiked(50), weights, experts];
            cases.add(&[F32], &format!("special-{tokens}"), call, &special);
            for (label, index, count) in [
                ("large", 3, 3),
                ("negative", -1, 3),
                ("huge", 1 << 32, 3),
                ("any", 0, 0),
            ] {
                let inputs = inputs([tokens, count, 4, 32], list([0i128, index]).dtype(I64));
                let label = format!("refuses-{label}-index-{tokens}");
                cases
                    .add(&[F32], &label, call, &inputs)
                    .refused(Refusal::Index);
            }
        }
        let [_, weights, experts] = inputs([2, 3, 4, 32], indices(&[], 3));
        let slots = [x(&[2, 3, 32]), weights, experts];
        cases
            .add(&[F32], "refuses-slots", call, &slots)
            .refused(Refusal::Shape);
    }
}
