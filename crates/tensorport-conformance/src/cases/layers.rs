//! Cases of matrix products, norms, softmax and rotary embedding.

use super::label;
use crate::call::{Call, Unary};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, NUMBERS};
use crate::input::{Input, View, x};
use tensorport_core::DType::*;

/// Rows around the widths of vectors, subgroups and work groups, and enough for several threads.
const ROWS: [[usize; 2]; 11] = [
    [3, 1],
    [131, 3],
    [3, 32],
    [5, 65],
    [9, 384],
    [3, 1024],
    [3, 1027],
    [2, 4096],
    [2, 8200],
    [1, 49_157],
    [257, 300],
];

pub(super) fn add(cases: &mut Cases) {
    matmul(cases);
    products(cases);
    linear(cases);
    [false, true].into_iter().for_each(|log| softmax(cases, log));
    norms(cases);
    channel_norms(cases);
    [false, true].into_iter().for_each(|interleaved| rope(cases, interleaved));
}

fn matmul(cases: &mut Cases) {
    cases.add_views(NUMBERS, "", Call::MatMul, &[x(&[2, 5, 7]), x(&[2, 7, 3])]);
    for view in &View::ALL[1..] {
        let (left, right) = (x(&[24, 40]), x(&[40, 32]));
        let inputs = [left.clone().view(*view), right.clone()];
        cases.add(&[BF16, F32], &format!("left-{view}"), Call::MatMul, &inputs);
        cases.add(&[BF16, F32], &format!("right-{view}"), Call::MatMul, &[left, right.view(*view)]);
    }
    let shapes: [(&[usize], &[usize]); 11] = [
        (&[7], &[7]),
        (&[7], &[2, 7, 3]),
        (&[2, 3, 7], &[7]),
        (&[2, 3, 7], &[7, 5]),
        (&[3, 7], &[2, 7, 5]),
        (&[3, 1, 2, 4], &[1, 5, 4, 6]),
        (&[2, 1, 3, 1, 2, 3], &[2, 1, 2, 3, 2]),
        (&[300, 2, 2], &[300, 2, 2]),
        (&[3, 0], &[0, 2]),
        (&[0, 3], &[3, 2]),
        (&[0, 2, 3], &[3, 2]),
    ];
    for (left, right) in shapes {
        let label = format!("{}-by-{}", label(left), label(right));
        cases.add(&[I32, F16, F32], &label, Call::MatMul, &[x(left), x(right)]);
    }
    cases.add(FLOATS, "special", Call::MatMul, &[x(&[19, 9]).spiked(40), x(&[9, 21]).spiked(40)]);
    let zeros = [x(&[5, 9]).all(0), x(&[9, 21]).spiked(9)];
    cases.add(FLOATS, "zero-times-nan", Call::MatMul, &zeros);
    let positive = [x(&[3, 3001]).between(0.5, 1.0), x(&[3001, 5]).between(0.5, 1.0)];
    cases.add(FLOATS, "accumulates", Call::MatMul, &positive);
}

/// Sizes `[m, k, n]` for the vector, small, tiled and threaded paths, with and without tails.
fn products(cases: &mut Cases) {
    let sizes = [
        [1, 1, 1],
        [1, 576, 192],
        [1, 515, 263],
        [4, 130, 70],
        [263, 67, 1],
        [17, 1, 33],
        [16, 16, 16],
        [33, 31, 65],
        [64, 64, 64],
        [128, 64, 256],
        [9, 1100, 50],
        [131, 270, 141],
    ];
    for [m, k, n] in sizes {
        let label = label(&[m, k, n]);
        let dtypes = if m * k * n > 1 << 20 { &[BF16, F32] } else { MODEL_FLOATS };
        cases.add(dtypes, &label, Call::MatMul, &[x(&[m, k]), x(&[k, n])]);
        cases.add(dtypes, &label, Call::Linear(None), &[x(&[m, k]), x(&[n, k]), x(&[n])]);
    }
    cases.add(&[I8, I64, F64], "tiled", Call::MatMul, &[x(&[67, 45]), x(&[45, 71])]);
    let batched = [x(&[2, 3, 37, 32]), x(&[2, 3, 32, 70]).view(View::Transposed)];
    cases.add(MODEL_FLOATS, "batched", Call::MatMul, &batched);
}

fn linear(cases: &mut Cases) {
    cases.add_views(FLOATS, "", Call::Linear(None), &[x(&[2, 5, 7]), x(&[9, 7]), x(&[9])]);
    cases.add(FLOATS, "no-bias", Call::Linear(None), &[x(&[5, 7]), x(&[9, 7])]);
    cases.add(FLOATS, "vector", Call::Linear(None), &[x(&[7]), x(&[9, 7]), x(&[9])]);
    cases.add(FLOATS, "empty", Call::Linear(None), &[x(&[0, 7]), x(&[9, 7]), x(&[9])]);
    cases.add(FLOATS, "no-features", Call::Linear(None), &[x(&[2, 0]), x(&[9, 0]), x(&[9])]);
    for activation in [Unary::Relu, Unary::Gelu, Unary::GeluTanh, Unary::Silu] {
        let (call, name) = (Call::Linear(Some(activation)), activation.name());
        for [m, k, n] in [[1, 40, 37], [35, 24, 72]] {
            let inputs = [x(&[m, k]), x(&[n, k]).between(-0.5, 0.5), x(&[n])];
            cases.add(
                MODEL_FLOATS,
                &format!("{name}-{}", label(&[m, k, n])),
                call.clone(),
                &inputs,
            );
        }
        let inputs = [x(&[2, 2]).values([f64::NAN, 1.0, 1.0, 1.0]), x(&[3, 2])];
        cases.add(FLOATS, &format!("{name}-nan"), call.clone(), &inputs);
        let bias = x(&[72]).values([f64::NEG_INFINITY, 0.0, f64::INFINITY]);
        cases.add(FLOATS, &format!("{name}-infinite"), call, &[x(&[35, 24]), x(&[72, 24]), bias]);
    }
}

fn softmax(cases: &mut Cases, log: bool) {
    let call = |axis| Call::Softmax { axis, log };
    let logits = |shape: &[usize]| [x(shape).between(-5.0, 5.0)];
    cases.add_views(FLOATS, "", call(2), &logits(&[3, 5, 7]));
    cases.add(FLOATS, "axis-0", call(0), &logits(&[3, 5, 7]));
    cases.add(FLOATS, "empty", call(1), &logits(&[2, 0]));
    cases.add(FLOATS, "special", call(1), &[x(&[40, 5]).spiked(5)]);
    cases.add(FLOATS, "special-long", call(1), &[x(&[12, 700]).spiked(700)]);
    cases.add(FLOATS, "far-above-zero", call(1), &[x(&[3, 37]).between(900.0, 920.0)]);
    cases.add(FLOATS, "far-below-zero", call(1), &[x(&[3, 37]).between(-920.0, -900.0)]);
    cases.add(FLOATS, "all-masked", call(1), &[x(&[2, 37]).all(f64::NEG_INFINITY)]);
    // A running maximum that starts at -∞ must not turn the row into NaN.
    let late = (0..2100).map(|at| if at < 2090 { f64::NEG_INFINITY } else { f64::from(at % 3) });
    cases.add(FLOATS, "masked-start", call(1), &[x(&[2, 2100]).values(late)]);
    for shape in ROWS {
        cases.add(MODEL_FLOATS, &label(&shape), call(1), &logits(&shape));
    }
}

fn norms(cases: &mut Cases) {
    for (call, extras) in [(Call::LayerNorm, 2), (Call::RmsNorm, 1)] {
        let with = |input: Input, extras: usize| {
            let extra = x(&input.shape[input.shape.len() - 1..]);
            [vec![input], vec![extra; extras]].concat()
        };
        cases.add_views(FLOATS, "", call.clone(), &with(x(&[3, 5, 7]), extras));
        for fewer in 0..extras {
            let label = format!("{fewer}-parameters");
            cases.add(FLOATS, &label, call.clone(), &with(x(&[5, 33]), fewer));
        }
        let inputs = [
            ("empty", x(&[0, 7])),
            ("constant", x(&[2, 64]).all(3)),
            ("zeros", x(&[2, 33]).all(0)),
            ("special", x(&[20, 9]).spiked(20)),
            ("far-from-zero", x(&[3, 70]).between(990.0, 1010.0)),
            ("near-epsilon", x(&[3, 70]).between(-0.004, 0.004)),
        ];
        let sized = ROWS.map(|shape| (label(&shape), x(&shape)));
        for (label, input) in
            inputs.map(|(l, input)| (l.to_owned(), input)).into_iter().chain(sized)
        {
            cases.add(MODEL_FLOATS, &label, call.clone(), &with(input, extras));
        }
    }
}

fn channel_norms(cases: &mut Cases) {
    let (image, vector) = (|batch| x(&[batch, 6, 3, 5]), || x(&[6]));
    let variance = || vector().between(0.1, 3.0);
    cases.add_views(FLOATS, "", Call::GroupNorm(2), &[image(2), vector(), vector()]);
    cases.add(FLOATS, "0-parameters", Call::GroupNorm(6), &[image(2)]);
    cases.add(FLOATS, "empty", Call::GroupNorm(2), &[image(0)]);
    cases.add_views(
        FLOATS,
        "",
        Call::BatchNorm,
        &[image(2), vector(), variance(), vector(), vector()],
    );
    cases.add(FLOATS, "0-parameters", Call::BatchNorm, &[image(2), vector(), variance()]);
    cases.add(FLOATS, "empty", Call::BatchNorm, &[image(0), vector(), variance()]);
}

fn rope(cases: &mut Cases, interleaved: bool) {
    let (call, way) = (Call::Rope { interleaved }, if interleaved { "pairs" } else { "halves" });
    let inputs = |[b, h, s, d]: [usize; 4]| {
        let table = x(&[s, d / 2]).between(-1.0, 1.0);
        [x(&[b, h, s, d]), table.clone(), table]
    };
    cases.add_views(FLOATS, way, call.clone(), &inputs([2, 3, 5, 6]));
    for shape in [[1, 2, 0, 4], [1, 1, 3, 2], [1, 9, 1, 64], [2, 4, 131, 80]] {
        cases.add(MODEL_FLOATS, &format!("{way}-{}", label(&shape)), call.clone(), &inputs(shape));
    }
}
