//! Cases of attention as decoders run it: with a window, a soft cap, and i8 keys and values.

use crate::case::{Cases, FLOATS, Refusal, label};
use crate::input::{Input, list, mask, x};
use crate::ops::attention::{Attention, GARBAGE, heads};
use tensorport_core::DType::*;

const CACHED: Attention = Attention {
    mask: false,
    causal: true,
    lengths: true,
    scale: None,
    window: None,
    softcap: None,
    scales: false,
};

/// Sizes as [`heads`] takes them, each with a window.
const SIZES: [([usize; 7], usize); 10] = [
    // Decoding, over short caches and over those that are split, and a few queries at once.
    ([2, 4, 1, 1, 200, 64, 64], 77),
    ([2, 7, 1, 1, 90, 96, 96], 1),
    ([2, 4, 2, 1, 900, 128, 128], 550),
    ([2, 2, 1, 1, 700, 256, 256], 600),
    ([2, 2, 1, 3, 700, 32, 32], 530),
    // Prompts, in which later tiles of queries skip the first tiles of keys.
    ([2, 2, 1, 150, 330, 64, 64], 21),
    ([2, 2, 1, 20, 90, 96, 96], 40),
    ([2, 2, 2, 9, 300, 128, 128], 270),
    ([2, 2, 1, 70, 100, 256, 256], 33),
    ([2, 3, 3, 9, 37, 6, 3], 5),
];

pub(super) fn add(cases: &mut Cases) {
    for (size, window) in SIZES {
        let windowed = Attention {
            window: Some(window),
            ..CACHED
        };
        let capped = Attention {
            softcap: Some(1.5),
            ..windowed
        };
        let quantized = Attention {
            scales: true,
            ..CACHED
        };
        let both = Attention {
            scales: true,
            ..capped
        };
        for (name, options) in [
            ("window", windowed),
            ("softcap", capped),
            ("i8", quantized),
            ("all", both),
        ] {
            let label = format!("decoder-{name}-{}", label(&size));
            cases.add(&[BF16, F32], &label, options, &inputs(size, options));
        }
    }
    edges(cases);
    refusals(cases);
}

/// A cache that is nearly full and one that is half full, with garbage where no query looks.
fn inputs(size: [usize; 7], options: Attention) -> Vec<Input> {
    let [batch, _, kv_heads, queries, keys, head_dim, value_dim] = size;
    let lengths = [keys - 1, (keys / 2) | 1];
    let is_unseen = |row: usize| {
        let (length, key) = (lengths[row / keys / kv_heads], row % keys);
        let is_forgotten = |window| key + window + queries <= length;
        key >= length || options.window.is_some_and(is_forgotten)
    };
    let spoil = |input: Input| input.spoiled((0..batch * kv_heads * keys).map(is_unseen), GARBAGE);
    let mut inputs = heads(size);
    for (at, dim) in [(1, head_dim), (2, value_dim)] {
        if options.scales {
            let scales = x(&[batch, kv_heads, keys, (dim / 32).max(1)]).dtype(F32);
            inputs[at] = inputs[at].clone().dtype(I8).whole(-127, 127);
            inputs.push(spoil(scales.between(0.0, 0.02)));
        } else {
            inputs[at] = spoil(inputs[at].clone());
        }
    }
    inputs.push(list(lengths.map(|length| length as i32)).dtype(I32));
    inputs
}

const ALL: Attention = Attention {
    window: Some(3),
    softcap: Some(2.0),
    scales: true,
    ..CACHED
};

fn edges(cases: &mut Cases) {
    let floats = Attention {
        scales: false,
        ..ALL
    };
    for queries in [1, 6] {
        let size = [2, 4, 2, queries, 12, 8, 8];
        let label = |name| format!("decoder-{name}-{queries}");
        for (name, options) in [("views", floats), ("i8-views", ALL)] {
            let mut clean = inputs(size, options);
            clean
                .iter_mut()
                .for_each(|it| *it = it.clone().spoiled([], &[]));
            cases.add_views(&[F32], &label(name), options, &clean);
        }
        cases.add(FLOATS, &label("dtypes"), ALL, &inputs(size, ALL));

        let vast = Attention {
            window: Some(usize::MAX),
            ..floats
        };
        for (name, options, lengths) in [("blind", floats, [0, 2]), ("vast", vast, [99, 7])] {
            let inputs = [heads(size), vec![list(lengths).dtype(I32)]].concat();
            cases.add(FLOATS, &label(name), options, &inputs);
        }
    }
    let uncached = Attention {
        lengths: false,
        ..floats
    };
    let square = heads([2, 4, 2, 9, 9, 8, 8]);
    cases.add(FLOATS, "decoder-uncached", uncached, &square);
    cases
        .add(&[F32], "decoder-compiled", uncached, &square)
        .compiled();
}

fn refusals(cases: &mut Cases) {
    let size = [2, 4, 2, 3, 12, 8, 8];
    let floats = Attention {
        scales: false,
        ..ALL
    };
    let mut refuse = |name, options, inputs: &[Input], refusal| {
        let label = format!("refuses-decoder-{name}");
        cases.add(&[F32], &label, options, inputs).refused(refusal);
    };
    let (plain, quantized) = (inputs(size, floats), inputs(size, ALL));
    let arguments = [
        (
            "empty-window",
            Attention {
                window: Some(0),
                ..floats
            },
        ),
        (
            "zero-cap",
            Attention {
                softcap: Some(0.0),
                ..floats
            },
        ),
        (
            "acausal",
            Attention {
                causal: false,
                ..floats
            },
        ),
    ];
    for (name, options) in arguments {
        refuse(name, options, &plain, Refusal::Argument);
    }
    let masked = [heads(size), vec![mask(&[12]), plain[3].clone()]].concat();
    refuse(
        "mask",
        Attention {
            mask: true,
            ..floats
        },
        &masked,
        Refusal::Argument,
    );
    refuse(
        "no-lengths",
        Attention {
            lengths: false,
            ..floats
        },
        &heads(size),
        Refusal::Shape,
    );
    refuse("unscaled", floats, &quantized, Refusal::DType);
    let mut uneven = quantized;
    uneven[3] = x(&[2, 2, 12, 3]);
    refuse("uneven-runs", ALL, &uneven, Refusal::Shape);
}
