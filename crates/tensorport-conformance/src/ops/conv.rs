//! Convolution and transposed convolution.

use self::ConvCall::*;
use crate::answer::{Answer, Sum};
use crate::array::{Array, for_each_index};
use crate::call::{Call, Spec};
use crate::case::{Cases, FLOATS, MODEL_FLOATS};
use crate::input::{View, x};
use crate::sliding::{SPACE, Sliding, image, plane, sliding};
use tensorport_core::DType::{self, F32};
use tensorport_runtime::{ConvOptions, Device, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum ConvCall {
    Conv {
        sliding: Sliding,
        groups: usize,
    },
    ConvTranspose {
        sliding: Sliding,
        output_padding: Vec<usize>,
        groups: usize,
    },
}

impl Call for ConvCall {
    fn spec(&self) -> Spec {
        let name = match self {
            Conv { sliding, .. } => sliding.pick(["conv1d", "conv2d", "conv3d"]),
            ConvTranspose { sliding, .. } => {
                sliding.pick(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"])
            }
        };
        Spec::new(name).within(32, 2)
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        let (Conv { sliding, groups }
        | ConvTranspose {
            sliding, groups, ..
        }) = self;
        let Sliding {
            stride,
            padding,
            dilation,
        } = sliding;
        let options = ConvOptions::new()
            .stride(stride)
            .padding(padding)
            .dilation(dilation);
        let options = options.groups(*groups);
        Ok(vec![match self {
            Conv { .. } => {
                let methods = [Tensor::conv1d, Tensor::conv2d, Tensor::conv3d];
                sliding.pick(methods)(&x[0], &x[1], x.get(2), &options)?
            }
            ConvTranspose { output_padding, .. } => {
                let methods = [
                    Tensor::conv_transpose1d,
                    Tensor::conv_transpose2d,
                    Tensor::conv_transpose3d,
                ];
                let options = options.output_padding(output_padding);
                sliding.pick(methods)(&x[0], &x[1], x.get(2), &options)?
            }
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        vec![match self {
            Conv { sliding, groups } => conv(x, sliding, *groups),
            ConvTranspose {
                sliding,
                output_padding,
                groups,
            } => conv_transpose(x, sliding, output_padding, *groups),
        }]
    }
}

/// A device may store the sum before it adds the bias.
fn with_bias(sums: &Array<Sum>, bias: Option<&Array>) -> Array<Answer> {
    Array::build(sums.dtype, &sums.shape, |index| {
        let mut sum = sums.at(index);
        let unbiased = sum.total();
        sum.add(bias.map_or(0.0, |bias| bias.float(&[index[1]])));
        sum.running().storing(unbiased.abs())
    })
}

fn conv(operands: &[Array], sliding: &Sliding, groups: usize) -> Array<Answer> {
    let (x, weight, bias) = (&operands[0], &operands[1], operands.get(2));
    let (outputs, inputs, taps) = (weight.shape[0], weight.shape[1], &weight.shape[2..]);
    let (space, area) = (plane(x, 0, 0).len(), plane(weight, 0, 0).len());
    let sums = Array::build(x.dtype, &sliding.shape(x, outputs, taps, false), |index| {
        let first_input = plane(x, index[0], index[1] / (outputs / groups) * inputs).start;
        let first_weight = plane(weight, index[1], 0).start;
        let mut sum = Sum::default();
        sliding.for_each_tap(&x.shape[2..], &index[2..], taps, |tap, position| {
            for channel in 0..inputs {
                let input = x.items[first_input + channel * space + position];
                sum.add(input.float() * weight.items[first_weight + channel * area + tap].float());
            }
        });
        sum
    });
    with_bias(&sums, bias)
}

fn conv_transpose(
    operands: &[Array],
    sliding: &Sliding,
    output_padding: &[usize],
    groups: usize,
) -> Array<Answer> {
    let (x, weight, bias) = (&operands[0], &operands[1], operands.get(2));
    let (outputs, taps) = (weight.shape[1], &weight.shape[2..]);
    let size = |axis: usize| {
        let last = sliding.reach(axis, x.shape[2 + axis] - 1, taps[axis] - 1);
        (last + 1 + output_padding[axis] as isize - sliding.padding[axis] as isize) as usize
    };
    let space: Vec<_> = (0..taps.len()).map(size).collect();
    let shape = [&[x.shape[0], outputs * groups], &space[..]].concat();
    let mut sums = Array::build(x.dtype, &shape, |_| Sum::default());
    for_each_index(&x.shape, |index| {
        let (group, input) = (index[1] / (x.shape[1] / groups), x.float(index));
        for output in 0..outputs {
            let weights = &weight.items[plane(weight, index[1], output)];
            let first = plane(&sums, index[0], group * outputs + output).start;
            sliding.for_each_tap(&space, &index[2..], taps, |tap, position| {
                sums.items[first + position].add(input * weights[tap].float());
            });
        }
    });
    with_bias(&sums, bias)
}

pub(super) fn add(cases: &mut Cases) {
    (1..=3).for_each(|dimensions| convolutions(cases, dimensions));
    network_layers(cases);
}

fn convolutions(cases: &mut Cases, dimensions: usize) {
    let (space, taps) = (&SPACE[..dimensions], &[3, 2, 2][..dimensions]);
    let cut = |values: [usize; 3]| values[..dimensions].to_vec();
    let uneven = Sliding {
        stride: cut([2, 1, 3]),
        padding: cut([2, 0, 1]),
        dilation: cut([1, 2, 1]),
    };
    let variants = [
        ("", sliding(dimensions, 1, 1, 1), 1, 6),
        ("uneven", uneven, 1, 3),
        ("dilated", sliding(dimensions, 2, 1, 2), 1, 3),
        ("grouped", sliding(dimensions, 1, 0, 1), 2, 6),
        ("depthwise", sliding(dimensions, 2, 1, 1), 4, 8),
    ];
    for (label, sliding, groups, outputs) in variants {
        let output_padding = sliding.stride.iter().map(|stride| stride - 1).collect();
        let forward = Conv {
            sliding: sliding.clone(),
            groups,
        };
        let backward = ConvTranspose {
            sliding,
            output_padding,
            groups,
        };
        let weights = [
            image(outputs, 4 / groups, taps),
            image(4, outputs / groups, taps),
        ];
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
    let call = Conv {
        sliding: sliding(dimensions, 1, 4, 1),
        groups: 1,
    };
    cases.add(
        &[F32],
        "no-channels",
        call.clone(),
        &[image(1, 0, space), image(2, 0, taps), x(&[2])],
    );
    cases.add(
        &[F32],
        "only-padding",
        call,
        &[image(1, 2, space), image(2, 2, taps), x(&[2])],
    );
    let call = Conv {
        sliding: sliding(dimensions, 1, 1, 1),
        groups: 1,
    };
    cases.add(
        &[F32],
        "special",
        call,
        &[image(2, 1, space).spiked(15), image(2, 1, taps)],
    );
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
        let call = Conv {
            sliding: sliding(2, stride, padding, 1),
            groups: input[1] / weight[1],
        };
        cases.add(
            MODEL_FLOATS,
            name,
            call.clone(),
            &[x(&input), x(&weight), x(&weight[..1])],
        );
        let channels_last = [x(&input).view(View::Permuted), x(&weight)];
        cases.add(
            &[F32],
            &format!("{name}-channels-last"),
            call,
            &channels_last,
        );
    }
    let positive = [[1, 400, 4, 4], [2, 400, 3, 3]].map(|shape| x(&shape).between(0.5, 1.0));
    cases.add(
        FLOATS,
        "accumulates",
        Conv {
            sliding: sliding(2, 1, 0, 1),
            groups: 1,
        },
        &positive,
    );
    // The stride divides the window on the first axis, but not on the second.
    let mixed = ConvTranspose {
        sliding: sliding(2, 3, 2, 1),
        output_padding: vec![1, 2],
        groups: 2,
    };
    cases.add(
        &[F32],
        "sub-pixel",
        mixed,
        &[x(&[2, 4, 5, 3]), x(&[4, 3, 6, 4]), x(&[6])],
    );
    let sliding = sliding(2, 2, 1, 1);
    let up = ConvTranspose {
        sliding,
        output_padding: vec![0, 0],
        groups: 1,
    };
    cases.add(
        MODEL_FLOATS,
        "upsampling",
        up,
        &[x(&[2, 24, 9, 11]), x(&[24, 17, 4, 4]), x(&[17])],
    );
}
