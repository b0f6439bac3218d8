//! Cases labelled `exact` have an `x` that a kernel's rounding leaves alone, so one misread weight
//! shows. The others have runs of unequal magnitudes, so a misplaced scale of `x` shows.

use super::call::LayerCall::{self, Experts, Tied};
use super::call::{Gate, Layer};
use super::inputs::{name, weights, whole};
use crate::call::Call;
use crate::case::{Cases, FLOATS, MODEL_FLOATS, Refusal, label};
use crate::input::{Input, View, blocks, indices, x};
use crate::ops::unary::UnaryOp::{self, Gelu, GeluTanh, Relu, Silu};
use tensorport_core::BlockFormat::{self, *};
use tensorport_core::DType::{self, *};

const ACTIVATIONS: [UnaryOp; 4] = [Silu, GeluTanh, Gelu, Relu];

pub(super) fn add(cases: &mut Cases) {
    for (number, &format) in BlockFormat::ALL.iter().enumerate() {
        sizes(cases, format, number);
        let dtype = MODEL_FLOATS[number % 3];
        epilogues(cases, format, dtype, ACTIVATIONS[number % 4]);
        fused(cases, Some(format), &[dtype], ACTIVATIONS[number % 2]);
    }
    for activation in ACTIVATIONS {
        fused(cases, None, MODEL_FLOATS, activation);
    }
    views(cases);
    edges(cases);
}

impl From<Layer> for Box<dyn Call> {
    fn from(layer: Layer) -> Self {
        LayerCall::Layer(layer).into()
    }
}

/// Sizes `[m, k, n]` for GEMV, small batches and tiles, with and without tails.
fn sizes(cases: &mut Cases, format: BlockFormat, number: usize) {
    let sizes = [
        [1, 32, 1],
        [1, 2336, 19],
        [2, 512, 32],
        [3, 96, 19],
        [4, 768, 9],
        [7, 1056, 17],
        [16, 256, 16],
        [35, 288, 38],
        [259, 256, 41],
        [64, 256, 136],
    ];
    let layer = Layer::of(Some(format));
    for (turn, [m, k, n]) in (number..).zip(sizes) {
        let k = whole(Some(format), k);
        let name = |kind| format!("{kind}-{format}-{}", label(&[m, k, n]));
        let (exact, weight) = (x(&[m, k]).signs(), blocks(format, &[n, k]));
        cases.add(&[F32], &name("exact"), layer, &[exact, weight.clone()]);
        let inputs = [x(&[m, k]).uneven(), weight];
        let added = cases.add(&[MODEL_FLOATS[turn % 3]], &name("uneven"), layer, &inputs);
        if turn % 2 == 0 {
            added.compiled();
        }
    }
    for m in [1, 19] {
        let name = |kind| format!("{kind}-{format}-{m}");
        let (exact, weight) = (x(&[m, 512]).signs(), blocks(format, &[21, 512]));
        let part = Layer {
            skipped: 3,
            ..layer
        };
        cases.add(
            &[BF16],
            &name("rows"),
            part,
            &[exact.clone(), weight.clone()],
        );
        // Real files have scales that are denormal in f16, and real activations overflow it.
        let tiny = weight.clone().scaled(1.0 / 4096.0);
        cases.add(&[F32], &name("tiny"), layer, &[exact.clone(), tiny]);
        cases.add(
            &[BF16],
            &name("huge"),
            layer,
            &[exact.scaled(1048576.0), weight.clone()],
        );
        let special = [x(&[m, 512]).spiked(if m == 1 { 60 } else { 600 }), weight];
        cases.add(&[F32], &name("special"), layer, &special);
    }
}

/// What `compile` asks for: packed weights, epilogues, and a table that is also the head.
fn epilogues(cases: &mut Cases, format: BlockFormat, dtype: DType, activation: UnaryOp) {
    for [m, k, n] in [[1, 512, 19], [5, 256, 16], [45, 256, 35]] {
        let name = |form| format!("compiled-{form}-{format}-{}", label(&[m, k, n]));
        let inputs = [
            x(&[m, k]).signs(),
            blocks(format, &[n, k]),
            x(&[n]),
            x(&[m, n]),
        ];
        let layer = Layer::of(Some(format));
        let full = Layer {
            activation: Some(activation),
            ..layer
        };
        cases
            .add(&[F32], &name("exact"), layer, &inputs[..2])
            .compiled();
        cases
            .add(&[dtype], &name("residual"), layer, &inputs)
            .compiled();
        cases
            .add(&[dtype], &name("activation"), full, &inputs)
            .compiled();
        let tied = [indices(&[m], n), blocks(format, &[n, k])];
        cases
            .add(&[dtype], &name("tied"), Tied(format, dtype), &tied)
            .compiled();
    }
}

fn fused(cases: &mut Cases, format: Option<BlockFormat>, dtypes: &[DType], activation: UnaryOp) {
    for [m, k, n] in [[1, 512, 19], [3, 256, 16], [21, 64, 9]] {
        let k = whole(format, k);
        let (exact, uneven, norm) = (x(&[m, k]).signs(), x(&[m, k]).uneven(), x(&[k]));
        let (weight, joined) = (weights(format, &[n, k]), weights(format, &[2 * n, k]));
        let mut add = |form: &str, gate, normed, inputs: &[&Input]| {
            let layer = Layer {
                gate,
                normed,
                activation: Some(activation),
                ..Layer::of(format)
            };
            let (activation, sizes) = (activation.spec().name, label(&[m, k, n]));
            let label = format!("compiled-{form}-{}-{activation}-{sizes}", name(format));
            let inputs = Vec::from_iter(inputs.iter().copied().cloned());
            cases.add(dtypes, &label, layer, &inputs).compiled();
        };
        let (separate, halves) = (Some(Gate::Separate), Some(Gate::Joined));
        add("separate", separate, false, &[&exact, &weight, &weight]);
        add("joined", halves, false, &[&exact, &joined]);
        add("gated", separate, true, &[&uneven, &norm, &weight, &weight]);
        add(
            "residual",
            None,
            true,
            &[&uneven, &norm, &weight, &x(&[n]), &x(&[m, n])],
        );
    }
}

fn views(cases: &mut Cases) {
    for view in View::ALL {
        // Equal bytes throughout a block would give scales that overflow.
        let of_blocks = if view == View::Expanded {
            View::Contiguous
        } else {
            view
        };
        let (label, exact) = (view.to_string(), x(&[2, 2, 64]).signs().view(view));
        let inputs = [
            exact.clone(),
            blocks(Q4_0, &[5, 64]).view(of_blocks),
            x(&[5]).view(view),
        ];
        cases.add(FLOATS, &label, Layer::of(Some(Q4_0)), &inputs);
        for (format, weight_view) in [(None, view), (Some(Q8_0), of_blocks)] {
            let weight = |shape: &[usize]| weights(format, shape).view(weight_view);
            let inputs = [
                exact.clone(),
                weight(&[3, 5, 64]),
                indices(&[2, 2], 3).view(view),
            ];
            cases.add(MODEL_FLOATS, &label, Experts(format), &inputs);
            let label = format!("{view}-{}", name(format));
            let gated = Layer {
                gate: Some(Gate::Separate),
                activation: Some(Silu),
                ..Layer::of(format)
            };
            let inputs = [exact.clone(), weight(&[5, 64]), weight(&[5, 64])];
            cases.add(MODEL_FLOATS, &label, gated, &inputs).compiled();
            let normed = Layer {
                normed: true,
                ..Layer::of(format)
            };
            let inputs = [exact.clone(), x(&[64]).view(view), weight(&[5, 64])];
            cases.add(MODEL_FLOATS, &label, normed, &inputs).compiled();
        }
    }
}

fn edges(cases: &mut Cases) {
    let layer = Layer::of(Some(Q4_0));
    let inputs = |shape: &[usize], n, k| [x(shape), blocks(Q4_0, &[n, k]), x(&[n])];
    cases.add(&[F32], "vector", layer, &inputs(&[32], 3, 32));
    cases.add(&[F32], "empty", layer, &inputs(&[0, 32], 3, 32));
    cases.add(&[F32], "empty-weight", layer, &inputs(&[2, 32], 0, 32));
    cases.add(&[F32], "no-features", layer, &inputs(&[2, 0], 3, 0));
    cases
        .add(&[F32], "refuses-sizes", layer, &inputs(&[2, 18], 3, 32))
        .refused(Refusal::Shape);
    cases
        .add(&[I32], "refuses-integers", layer, &inputs(&[2, 32], 3, 32))
        .refused(Refusal::DType);
    for (format, m) in [(Q4_0, 1), (Q4_K, 1), (Q8_0, 19), (Q6_K, 19)] {
        let (layer, weight) = (Layer::of(Some(format)), blocks(format, &[5, 256]));
        let name = |kind| format!("{kind}-{format}");
        cases.add(
            MODEL_FLOATS,
            &name("zeros"),
            layer,
            &[x(&[m, 256]).all(0), weight.clone()],
        );
        // One NaN among finite values is lost by a maximum that ignores it.
        let one_nan = x(&[m, 256]).spoiled((0..256).map(|at| at == 77), &[f64::NAN]);
        cases.add(
            MODEL_FLOATS,
            &name("special-nan"),
            layer,
            &[one_nan, weight],
        );
    }
}
