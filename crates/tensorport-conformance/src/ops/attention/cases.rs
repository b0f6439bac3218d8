//! The cases of attention and of rotary position embedding.

use super::{Attention, AttentionCall::Rope, heads};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, label};
use crate::input::{View, list, mask, x};
use tensorport_core::DType::*;

pub(crate) fn add(cases: &mut Cases) {
    options(cases);
    sizes(cases);
    [false, true]
        .into_iter()
        .for_each(|interleaved| rope_cases(cases, interleaved));
}

fn options(cases: &mut Cases) {
    let plain = Attention::default();
    let (masked, causal) = (
        Attention {
            mask: true,
            ..plain
        },
        Attention {
            causal: true,
            ..plain
        },
    );
    let base = || heads([2, 4, 2, 5, 7, 8, 8]);
    cases.add_views(FLOATS, "", plain, &base());
    let with_mask = [base(), vec![mask(&[2, 4, 5, 7])]].concat();
    cases.add_views(&[F32], "masked", masked, &with_mask);

    let hidden = f64::NEG_INFINITY;
    let lengths = |values: [i32; 2]| list(values).dtype(I32);
    let counted = Attention {
        lengths: true,
        ..plain
    };
    let variants = [
        (
            "scaled",
            Attention {
                scale: Some(0.75),
                ..plain
            },
            vec![],
        ),
        ("causal", causal, vec![]),
        (
            "causal-negative-scale",
            Attention {
                scale: Some(-0.5),
                ..causal
            },
            vec![],
        ),
        (
            "causal-zero-scale",
            Attention {
                scale: Some(0.0),
                ..causal
            },
            vec![],
        ),
        ("padding-mask", masked, vec![mask(&[2, 1, 1, 7])]),
        ("added-mask", masked, vec![x(&[5, 7])]),
        (
            "infinite-mask",
            masked,
            vec![x(&[5, 7]).values([hidden, 0.0, hidden, -1.0])],
        ),
        (
            "blind-row",
            masked,
            vec![mask(&[5, 1]).values([1, 0, 1, 1, 0])],
        ),
        (
            "blind-row-added",
            masked,
            vec![x(&[5, 1]).values([0.0, hidden])],
        ),
        (
            "causal-mask",
            Attention {
                causal: true,
                ..masked
            },
            vec![mask(&[5, 7])],
        ),
        ("lengths", counted, vec![lengths([3, 7])]),
        ("clamped-lengths", counted, vec![lengths([-2, 99])]),
        (
            "causal-lengths",
            Attention {
                causal: true,
                ..counted
            },
            vec![lengths([6, 3])],
        ),
        (
            "everything",
            Attention {
                causal: true,
                lengths: true,
                ..masked
            },
            vec![x(&[4, 5, 7]), lengths([7, 5])],
        ),
    ];
    for (label, options, extra) in variants {
        cases.add(FLOATS, label, options, &[base(), extra].concat());
    }
    for queries in [1, 5, 70] {
        let mut inputs = heads([1, 2, 2, queries, 7, 8, 8]);
        inputs[0] =
            x(&[1, 2, queries, 8]).values((0..16).map(|at| if at == 3 { f64::NAN } else { 0.5 }));
        cases.add(
            FLOATS,
            &format!("nan-among-{queries}-queries"),
            plain,
            &inputs,
        );
    }
    let sharp = [
        x(&[1, 2, 5, 8]).between(-40.0, 40.0),
        x(&[1, 2, 9, 8]),
        x(&[1, 2, 9, 8]),
    ];
    cases.add(MODEL_FLOATS, "large-scores", plain, &sharp);
    cases.add(FLOATS, "empty", plain, &heads([1, 2, 2, 0, 3, 4, 4]));
    cases.add(FLOATS, "no-keys", plain, &heads([1, 2, 2, 3, 0, 4, 4]));
    let no_keys = [heads([2, 2, 2, 3, 0, 4, 4]), vec![lengths([0, 1])]].concat();
    cases.add(FLOATS, "no-keys-lengths", counted, &no_keys);
}

fn sizes(cases: &mut Cases) {
    let sizes = [
        [1, 1, 1, 1, 1, 1, 1],
        [1, 3, 3, 9, 4, 5, 3],
        [2, 3, 3, 16, 16, 32, 32],
        [1, 2, 1, 67, 131, 64, 64],
        [1, 2, 2, 130, 130, 32, 32],
        [1, 1, 1, 35, 70, 128, 128],
        [1, 2, 2, 19, 37, 80, 24],
        [1, 1, 1, 3, 20, 300, 260],
        [2, 9, 3, 1, 300, 64, 64],
        [1, 2, 1, 1, 2100, 16, 16],
    ];
    for size @ [batch, _, _, _, keys, ..] in sizes {
        let plain = Attention::default();
        // Models cut heads out of `[batch, tokens, heads × head_dim]`, so rows are not adjacent.
        let sliced: Vec<_> = heads(size)
            .into_iter()
            .map(|x| x.view(View::Sliced))
            .collect();
        let length = x(&[batch]).dtype(I32).whole(keys as i32 / 2, keys as i32);
        let variants = [
            ("", plain, heads(size)),
            (
                "-causal",
                Attention {
                    causal: true,
                    ..plain
                },
                sliced,
            ),
            (
                "-masked",
                Attention {
                    mask: true,
                    ..plain
                },
                [heads(size), vec![mask(&[keys])]].concat(),
            ),
            (
                "-cached",
                Attention {
                    causal: true,
                    lengths: true,
                    ..plain
                },
                [heads(size), vec![length]].concat(),
            ),
        ];
        for (suffix, options, inputs) in variants {
            let dtypes = if suffix.is_empty() {
                MODEL_FLOATS
            } else {
                &[BF16, F32]
            };
            cases.add(dtypes, &(label(&size) + suffix), options, &inputs);
        }
    }
}

fn rope_cases(cases: &mut Cases, interleaved: bool) {
    let (call, way) = (
        Rope { interleaved },
        if interleaved { "pairs" } else { "halves" },
    );
    let inputs = |[b, h, s, d]: [usize; 4]| {
        let table = x(&[s, d / 2]).between(-1.0, 1.0);
        [x(&[b, h, s, d]), table.clone(), table]
    };
    cases.add_views(FLOATS, way, call.clone(), &inputs([2, 3, 5, 6]));
    for shape in [[1, 2, 0, 4], [1, 1, 3, 2], [1, 9, 1, 64], [2, 4, 131, 80]] {
        cases.add(
            MODEL_FLOATS,
            &format!("{way}-{}", label(&shape)),
            call.clone(),
            &inputs(shape),
        );
    }
}
