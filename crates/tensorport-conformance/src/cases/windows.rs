//! Cases of convolution, pooling and interpolation.

use super::label;
use crate::call::{Call, Resampling, Sliding};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, NUMBERS};
use crate::input::{Input, View, x};
use tensorport_core::DType::*;

/// The spatial sizes of small inputs, of which an op of `n` dimensions takes the first `n`.
const SPACE: [usize; 3] = [7, 5, 4];

pub(super) fn add(cases: &mut Cases) {
    for dimensions in 1..=3 {
        convolutions(cases, dimensions);
        pools(cases, dimensions);
    }
    network_layers(cases);
    resizing(cases);
}

/// The same stride, padding and dilation on each of `dimensions` axes.
pub(super) fn sliding(
    dimensions: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
) -> Sliding {
    let [stride, padding, dilation] = [stride, padding, dilation].map(|n| vec![n; dimensions]);
    Sliding { stride, padding, dilation }
}

fn image(batch: usize, channels: usize, space: &[usize]) -> Input {
    x(&[&[batch, channels], space].concat())
}

fn convolutions(cases: &mut Cases, dimensions: usize) {
    let (space, taps) = (&SPACE[..dimensions], &[3, 2, 2][..dimensions]);
    let cut = |values: [usize; 3]| values[..dimensions].to_vec();
    let uneven =
        Sliding { stride: cut([2, 1, 3]), padding: cut([2, 0, 1]), dilation: cut([1, 2, 1]) };
    let variants = [
        ("", sliding(dimensions, 1, 1, 1), 1, 6),
        ("uneven", uneven, 1, 3),
        ("dilated", sliding(dimensions, 2, 1, 2), 1, 3),
        ("grouped", sliding(dimensions, 1, 0, 1), 2, 6),
        ("depthwise", sliding(dimensions, 2, 1, 1), 4, 8),
    ];
    for (label, sliding, groups, outputs) in variants {
        let output_padding = sliding.stride.iter().map(|stride| stride - 1).collect();
        let forward = Call::Conv { sliding: sliding.clone(), groups };
        let backward = Call::ConvTranspose { sliding, output_padding, groups };
        let weights = [image(outputs, 4 / groups, taps), image(4, outputs / groups, taps)];
        for (call, weight) in [forward, backward].into_iter().zip(weights) {
            let inputs = [image(2, 4, space), weight.clone(), x(&[outputs])];
            if label.is_empty() {
                cases.add_views(FLOATS, "", call.clone(), &inputs);
                cases.add(FLOATS, "no-bias", call.clone(), &inputs[..2]);
                cases.add(FLOATS, "empty", call, &[image(0, 4, space), weight]);
            } else {
                cases.add(MODEL_FLOATS, label, call, &inputs);
            }
        }
    }
    let call = Call::Conv { sliding: sliding(dimensions, 1, 4, 1), groups: 1 };
    cases.add(
        &[F32],
        "no-channels",
        call.clone(),
        &[image(1, 0, space), image(2, 0, taps), x(&[2])],
    );
    cases.add(&[F32], "only-padding", call, &[image(1, 2, space), image(2, 2, taps), x(&[2])]);
    let call = Call::Conv { sliding: sliding(dimensions, 1, 1, 1), groups: 1 };
    cases.add(&[F32], "special", call, &[image(2, 1, space).spiked(15), image(2, 1, taps)]);
}

/// The layers of real networks, at sizes that fill several tiles and leave tails.
fn network_layers(cases: &mut Cases) {
    let layers = [
        ("stem", [2, 3, 37, 41], [16, 3, 7, 7], 2, 3),
        ("block", [2, 32, 14, 15], [40, 32, 3, 3], 1, 1),
        ("shrinking", [1, 16, 17, 16], [64, 16, 3, 3], 2, 1),
        ("pointwise", [3, 70, 9, 7], [67, 70, 1, 1], 1, 0),
        ("shortcut", [2, 32, 8, 8], [64, 32, 1, 1], 2, 0),
        ("patches", [1, 3, 32, 48], [24, 3, 16, 16], 16, 0),
        ("wide-depthwise", [1, 24, 19, 35], [24, 1, 3, 3], 1, 1),
    ];
    for (name, input, weight, stride, padding) in layers {
        let call =
            Call::Conv { sliding: sliding(2, stride, padding, 1), groups: input[1] / weight[1] };
        cases.add(MODEL_FLOATS, name, call.clone(), &[x(&input), x(&weight), x(&weight[..1])]);
        let channels_last = [x(&input).view(View::Permuted), x(&weight)];
        cases.add(&[F32], &format!("{name}-channels-last"), call, &channels_last);
    }
    let positive = [[1, 400, 4, 4], [2, 400, 3, 3]].map(|shape| x(&shape).between(0.5, 1.0));
    cases.add(
        FLOATS,
        "accumulates",
        Call::Conv { sliding: sliding(2, 1, 0, 1), groups: 1 },
        &positive,
    );
    let sliding = sliding(2, 2, 1, 1);
    let up =
        Call::ConvTranspose { sliding: sliding.clone(), output_padding: vec![0, 0], groups: 1 };
    cases.add(MODEL_FLOATS, "upsampling", up, &[x(&[2, 24, 9, 11]), x(&[24, 17, 4, 4]), x(&[17])]);
    let pool = Call::MaxPool { size: vec![3, 3], sliding, ceil: false };
    cases.add(MODEL_FLOATS, "stem", pool, &[x(&[2, 17, 56, 57])]);
}

fn pools(cases: &mut Cases, dimensions: usize) {
    let input = || image(2, 3, &SPACE[..dimensions]);
    let size = || [3, 2, 2][..dimensions].to_vec();
    let max = |sliding, ceil| Call::MaxPool { size: size(), sliding, ceil };
    let mean =
        |sliding, ceil, count_padding| Call::AvgPool { size: size(), sliding, ceil, count_padding };
    let padded = || sliding(dimensions, 2, 1, 1);
    for (call, dtypes) in [(max(padded(), false), NUMBERS), (mean(padded(), false, true), FLOATS)] {
        cases.add_views(dtypes, "", call.clone(), &[input()]);
        cases.add(dtypes, "special", call.clone(), &[input().spiked(9)]);
        cases.add(dtypes, "negative", call.clone(), &[input().whole(-9, -1)]);
        cases.add(dtypes, "empty", call, &[image(0, 3, &SPACE[..dimensions])]);
    }
    cases.add(FLOATS, "dilated", max(sliding(dimensions, 1, 1, 2), false), &[input()]);
    cases.add(FLOATS, "padding-uncounted", mean(padded(), false, false), &[input()]);
    for (stride, padding) in [(2, 0), (2, 1), (3, 0), (3, 1)] {
        let sliding = || sliding(dimensions, stride, padding, 1);
        let label = format!("ceil-stride-{stride}-padding-{padding}");
        cases.add(&[F32], &label, max(sliding(), true), &[input()]);
        cases.add(&[F32], &label, mean(sliding(), true, true), &[input()]);
        cases.add(&[F32], &format!("{label}-uncounted"), mean(sliding(), true, false), &[input()]);
    }
    let whole = [70, 65, 1][..dimensions].to_vec();
    let positive = [image(1, 2, &whole).between(0.5, 2.0)];
    let sliding = sliding(dimensions, 1, 0, 1);
    let call = Call::AvgPool { size: whole, sliding, ceil: false, count_padding: true };
    cases.add(MODEL_FLOATS, "accumulates", call, &positive);
}

fn resizing(cases: &mut Cases) {
    let ways = [
        ("area", Resampling::Area),
        ("nearest", Resampling::Nearest),
        ("nearest-exact", Resampling::NearestExact),
        ("linear", Resampling::Linear { align_corners: false }),
        ("linear-aligned", Resampling::Linear { align_corners: true }),
        ("cubic", Resampling::Cubic { align_corners: false }),
        ("cubic-aligned", Resampling::Cubic { align_corners: true }),
    ];
    for (way, resampling) in ways {
        let call = |sizes: &[usize]| Call::Resize(sizes.to_vec(), resampling);
        cases.add_views(FLOATS, way, call(&[4, 9]), &[x(&[2, 3, 7, 5])]);
        cases.add(FLOATS, &format!("{way}-empty"), call(&[4, 9]), &[x(&[0, 3, 7, 5])]);
        for sizes in [&[1, 1][..], &[3, 2], &[6, 8], &[12, 16], &[13], &[5, 3, 4]] {
            let input = [image(1, 2, &[6, 8, 2][..sizes.len()])];
            cases.add(&[BF16, F32], &format!("{way}-{}", label(sizes)), call(sizes), &input);
        }
        // On each axis, rounding the scale to f32 moves a nearest sample.
        cases.add(&[F32], &format!("{way}-rounded-scale"), call(&[82, 61]), &[x(&[1, 1, 4, 2])]);
    }
}
