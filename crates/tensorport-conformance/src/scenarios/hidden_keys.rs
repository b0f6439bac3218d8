//! Cases of attention with NaN and infinities where the queries do not look.

use crate::call::Call;
use crate::case::{Cases, FLOATS, label};
use crate::input::{Input, View, list, mask, x};
use crate::ops::attention::{Attention, AttentionCall, GARBAGE, heads};
use crate::{random::Random, script::Fault, transfer::upload};
use tensorport_core::DType::{self, *};
use tensorport_runtime::Device;

/// Sizes as [`heads`] takes them. The batch of 3 has the three [`lengths`].
const SIZES: [[usize; 7]; 5] = [
    // Decoding, over one tile of keys and over a cache that is split.
    [3, 4, 2, 1, 150, 32, 32],
    [3, 2, 1, 3, 700, 16, 16],
    // Several tiles of queries, several of keys with wide values, and heads that fit no vector.
    [3, 4, 2, 70, 150, 32, 32],
    [3, 2, 1, 20, 420, 64, 72],
    [3, 2, 2, 9, 37, 5, 3],
];
/// Enough queries for the largest tiles of a large GPU.
const PREFILL: [usize; 7] = [3, 12, 1, 1030, 101, 8, 8];

/// A label, the options and the inputs.
type Scenario = (&'static str, Attention, Vec<Input>);

pub(super) fn add(cases: &mut Cases) {
    let mut add = |dtypes: &[DType], suffix: &str, (name, options, inputs): Scenario| {
        cases.add(dtypes, &format!("hidden-{name}-{suffix}"), options, &inputs);
    };
    for size in SIZES {
        for scenario in padding(size, GARBAGE)
            .into_iter()
            .chain(hidden_from_some(size))
        {
            let dtypes = if scenario.1.lengths {
                FLOATS
            } else {
                &[BF16, F32]
            };
            add(dtypes, &label(&size), scenario);
        }
    }
    for (name, options, inputs) in padding([3, 2, 1, 12, 40, 8, 8], GARBAGE) {
        let inputs = inputs
            .into_iter()
            .map(|input| input.view(View::Transposed))
            .collect();
        add(&[F32], "transposed", (name, options, inputs));
    }
    let [beyond_lengths, .., behind_mask] = padding(PREFILL, GARBAGE);
    add(&[BF16], "prefill", beyond_lengths);
    add(&[BF16], "prefill", behind_mask);
    cases.script(
        &[BF16, F32],
        "attention",
        "hidden-bit-for-bit",
        padding_changes_no_bit,
    );
}

/// None, an odd number, and all but one.
fn lengths(keys: usize) -> [usize; 3] {
    [0, (keys * 2 / 3) | 1, keys - 1]
}

/// A flag for each key of each of `rows` in each batch entry, from the entry and the key.
fn flags(rows: usize, keys: usize, flag: impl Fn(usize, usize) -> bool) -> Vec<bool> {
    (0..3 * rows * keys)
        .map(|at| flag(at / keys / rows, at % keys))
        .collect()
}

/// The additive mask that hides the same keys as a boolean one.
fn additive(seen: &[bool]) -> impl Iterator<Item = f64> {
    seen.iter()
        .map(|&seen| if seen { 0.25 } else { f64::NEG_INFINITY })
}

/// Each way of saying that no query sees a key, with `garbage` in that key and its value.
fn padding(size: [usize; 7], garbage: &'static [f64]) -> [Scenario; 6] {
    let [batch, _, kv_heads, queries, keys, ..] = size;
    let inputs = |is_padding: &dyn Fn(usize, usize) -> bool, extra: &[Input]| {
        let spoil = |input: &Input| {
            input
                .clone()
                .spoiled(flags(kv_heads, keys, is_padding), garbage)
        };
        let clean = heads(size);
        [
            &[clean[0].clone(), spoil(&clean[1]), spoil(&clean[2])],
            extra,
        ]
        .concat()
    };
    let beyond = |entry: usize, key| key >= lengths(keys)[entry];
    let scattered = |entry, key| beyond(entry, key) || key < 3 || key % 7 == entry;

    let counts = [list(lengths(keys).map(|length| length as i32)).dtype(I32)];
    let bias = x(&[batch, 1, queries, keys]).spoiled(flags(queries, keys, beyond), garbage);
    let seen = flags(1, keys, |entry, key| !scattered(entry, key));
    let added = x(&[batch, 1, 1, keys]).values(additive(&seen));
    let boolean = mask(&[batch, 1, 1, keys]).values(seen);

    let plain = Attention::default();
    let (counted, masked) = (
        Attention {
            lengths: true,
            ..plain
        },
        Attention {
            mask: true,
            ..plain
        },
    );
    [
        ("lengths", counted, inputs(&beyond, &counts)),
        (
            "causal-lengths",
            Attention {
                causal: true,
                ..counted
            },
            inputs(&beyond, &counts),
        ),
        (
            "bias-lengths",
            Attention {
                mask: true,
                ..counted
            },
            inputs(&beyond, &[bias, counts[0].clone()]),
        ),
        (
            "causal-tail",
            Attention {
                causal: true,
                ..plain
            },
            inputs(&|_, key| key >= queries, &[]),
        ),
        ("added-padding", masked, inputs(&scattered, &[added])),
        ("boolean-padding", masked, inputs(&scattered, &[boolean])),
    ]
}

/// A key of NaN that the first half of the queries do not see. The others must give NaN.
fn hidden_from_some(size: [usize; 7]) -> [Scenario; 3] {
    let [_, _, kv_heads, queries, keys, ..] = size;
    let spoiled = queries.div_ceil(2);
    let mut inputs = heads(size);
    let is_spoiled = flags(kv_heads, keys, |_, key| key == spoiled);
    inputs[1] = inputs[1].clone().spoiled(is_spoiled, &[f64::NAN]);
    let with = |mask: Input| [&inputs[..], &[mask]].concat();
    let seen =
        Vec::from_iter((0..queries * keys).map(|at| at % keys != spoiled || at / keys >= spoiled));

    let plain = Attention::default();
    let masked = Attention {
        mask: true,
        ..plain
    };
    [
        (
            "causal-key",
            Attention {
                causal: true,
                ..plain
            },
            inputs.clone(),
        ),
        (
            "added-key",
            masked,
            with(x(&[queries, keys]).values(additive(&seen))),
        ),
        (
            "boolean-key",
            masked,
            with(mask(&[queries, keys]).values(seen)),
        ),
    ]
}

fn padding_changes_no_bit(device: &Device, dtype: DType) -> Result<(), Fault> {
    let bytes = |(name, options, inputs): Scenario| {
        let mut random = Random::new(0, name);
        let mut tensors = Vec::new();
        for input in inputs {
            let array = input.or_dtype(dtype).generate(&mut random);
            tensors.push(upload(&array, View::Contiguous, device)?.view);
        }
        AttentionCall::Attention(options).invoke(&tensors, dtype, device)?[0].to_bytes()
    };
    for size in SIZES {
        for (spoiled, zeroed) in padding(size, GARBAGE)
            .into_iter()
            .zip(padding(size, &[0.0]))
        {
            let name = spoiled.0;
            if bytes(spoiled)? != bytes(zeroed)? {
                return Err(Fault::Wrong(format!(
                    "{name} of {size:?} differs from that of zeros"
                )));
            }
        }
    }
    Ok(())
}
