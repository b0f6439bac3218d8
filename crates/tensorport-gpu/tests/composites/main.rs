//! The paths of matmul and the composites that only some sizes take.

mod decoders;
mod harness;
mod quantized;

use harness::{check, check_epilogue, check_unsplit, noise, tensor};
use tensorport_conformance::Sample;
use tensorport_core::DType::{self, *};
use tensorport_core::{Layout, Op, Operand, Request};
use tensorport_gpu::{Capabilities, DryRun, Language};
use tensorport_runtime::{Activation, AttentionOptions, ConvOptions, PoolOptions};

/// Under `TENSORPORT_SAMPLE`, every shape still runs, but in fewer dtypes.
fn sampled<const N: usize>(dtypes: [DType; N]) -> impl Iterator<Item = DType> {
    Sample::from_env().unwrap().pick(dtypes)
}

#[test]
fn matmuls_of_every_proportion() {
    let sizes = [
        [1020, 20, 1160],
        [70, 100, 132],
        [67, 45, 33],
        [1, 576, 200],
        [6, 2050, 84],
        [5, 1500, 1500],
        [300, 64, 2],
        [10, 40_000, 12],
        [45, 1000, 70],
        [3, 8, 130],
        [300, 408, 250],
    ];
    for [m, k, n] in sizes {
        for dtype in sampled([F32, BF16]) {
            check(&[noise(&[m, k], dtype), noise(&[k, n], dtype)], |x| {
                x[0].matmul(&x[1])
            });
            check(&[noise(&[k, m], dtype), noise(&[n, k], dtype)], |x| {
                x[0].transpose(0, 1)?.matmul(&x[1].transpose(0, 1)?)
            });
        }
    }
    check(
        &[noise(&[3, 1, 5, 9000], I16), noise(&[2, 9000, 16], I16)],
        |x| x[0].matmul(&x[1]),
    );
}

#[test]
fn a_linear_layer_activates_only_its_whole_sum() {
    for [m, k, n] in [[1, 576, 72], [130, 64, 136], [33, 768, 70], [3, 140_000, 4]] {
        let inputs = [noise(&[m, k], F32), noise(&[n, k], F32), noise(&[n], F32)];
        check_epilogue(&inputs, |x| {
            x[0].linear_activated(&x[1], Some(&x[2]), Activation::Gelu)
        });
    }
}

#[test]
fn a_split_layer_adds_its_residual_after_its_activation() {
    let layer = tensorport_runtime::compile(|x| {
        let sums = x[0].linear_activated(&x[1], Some(&x[2]), Activation::Relu)?;
        Ok(vec![sums.add(&x[3])?])
    });
    let shapes: [&[usize]; 4] = [&[20, 512], &[70, 512], &[70], &[20, 70]];
    check_epilogue(&shapes.map(|shape| noise(shape, F32)), |x| {
        Ok(layer.call(x.to_vec())?.remove(0))
    });
}

#[test]
fn rows_of_every_length_are_normalised() {
    for shape in [
        [700, 3],
        [33, 384],
        [5, 4097],
        [20, 8192],
        [3, 50_001],
        [2, 40_000],
    ] {
        for dtype in sampled([F32, BF16]) {
            let inputs = [noise(&shape, dtype), noise(&shape[1..], dtype)];
            check(&inputs, |x| x[0].softmax(-1));
            check(&inputs, |x| x[0].layer_norm(Some(&x[1]), Some(&x[1]), 1e-5));
            check(&inputs, |x| x[0].rms_norm(Some(&x[1]), 1e-5));
        }
    }
}

#[test]
fn variances_are_merged_from_splits_along_any_axes() {
    for shape in [
        [700, 3],
        [30_001, 3],
        [3, 50_001],
        [2, 70_000],
        [1001, 203],
        [2048, 64],
    ] {
        for dtype in sampled([F32, BF16]) {
            let input = [noise(&shape, dtype)];
            check_unsplit(&input, |x| x[0].var(0));
            check_unsplit(&input, |x| x[0].std(1));
        }
    }
    check_unsplit(&[noise(&[3, 90, 5, 131], F32)], |x| x[0].var([1, 3]));
    let offset = tensor(&[2, 30_000], F32, |at| 1e6 + (at % 30_000 / 4000) as f32);
    check(&[offset], |x| x[0].var(1));
}

#[test]
fn long_rows_survive_a_large_mean_and_masked_splits() {
    let offset = tensor(&[2, 30_000], F32, |at| 1e6 + (at % 30_000 / 4000) as f32);
    check(&[offset], |x| x[0].layer_norm(None, None, 1e-5));
    let masked = tensor(&[30_000], F32, |at| {
        if at < 20_000 { f32::NEG_INFINITY } else { 1.0 }
    });
    check(&[masked], |x| x[0].softmax(-1));
}

#[test]
fn attention_walks_many_blocks_of_keys() {
    let sizes = [
        [128, 128, 32],
        [70, 150, 64],
        [65, 67, 128],
        [9, 70, 200],
        [20, 90, 40],
        [1, 1300, 64],
        [18, 600, 64],
        [3, 300, 5],
    ];
    for [s, t, d] in sizes {
        for dtype in sampled([F32, BF16]) {
            let inputs = [
                noise(&[2, s, 4, d], dtype),
                noise(&[2, 2, t, d], dtype),
                noise(&[2, t, 2, d], dtype),
                tensor(&[2], I32, |at| (t - at * t / 3) as f32),
                tensor(&[2, 1, 1, t], Bool, |at| (at % 5) as f32),
                noise(&[s, t], dtype),
            ];
            for masking in 0..4 {
                check_unsplit(&inputs, |x| {
                    let options = AttentionOptions::new().scale(0.5);
                    let options = match masking {
                        0 => options.causal(true),
                        1 => options.causal(true).lengths(&x[3]),
                        2 => options.mask(&x[4]),
                        _ => options.mask(&x[5]),
                    };
                    x[0].transpose(1, 2)?
                        .attention(&x[1], &x[2].transpose(1, 2)?, &options)
                });
            }
        }
    }
}

#[test]
fn attention_keeps_infinities_that_it_sees() {
    let infinite = |at| if at == 5 { f32::INFINITY } else { 0.3 };
    let inputs = [
        tensor(&[1, 1, 20, 32], F32, |_| -0.7),
        tensor(&[1, 1, 40, 32], F32, infinite),
        tensor(&[1, 1, 40, 32], F32, |at| infinite(at % 64 * (at / 64 % 2))),
    ];
    // The first key's score is -∞, and one column of some other keys' values is ∞.
    check(&inputs, |x| {
        x[0].attention(&x[1], &x[2], &AttentionOptions::new())?
            .clamp(-2.0, 2.0)
    });
}

#[test]
fn a_convolution_activates_only_its_whole_sum() {
    for (channels, groups) in [(64, 1), (8, 1), (8, 8)] {
        let shapes: [&[usize]; 3] = [
            &[2, channels, 5, 7],
            &[channels, channels / groups, 3, 3],
            &[channels],
        ];
        let block = tensorport_runtime::compile(move |x| {
            let sums = x[0].conv2d(
                &x[1],
                Some(&x[2]),
                &ConvOptions::new().groups(groups).padding(1),
            )?;
            Ok(vec![sums.add(&x[0])?.relu()?])
        });
        check_unsplit(&shapes.map(|shape| noise(shape, F32)), |x| {
            Ok(block.call(x.to_vec())?.remove(0))
        });
    }
}

#[test]
fn convolutions_fill_several_tiles() {
    let cases = [
        (
            [3, 3, 30, 31],
            [70, 3, 7, 7],
            ConvOptions::new().stride(2).padding(3),
        ),
        (
            [2, 44, 9, 9],
            [24, 22, 3, 3],
            ConvOptions::new().groups(2).dilation(2).padding(1),
        ),
        (
            [2, 2, 9, 21],
            [17, 2, 2, 5],
            ConvOptions::new().dilation(2).padding(1),
        ),
        ([9, 5, 32, 32], [120, 5, 1, 1], ConvOptions::new()),
        (
            [3, 264, 6, 10],
            [38, 132, 1, 1],
            ConvOptions::new().groups(2),
        ),
        ([6, 8, 60, 48], [64, 8, 1, 1], ConvOptions::new()),
        ([20, 2, 30, 29], [60, 2, 2, 1], ConvOptions::new()),
        (
            [2, 5, 9, 8],
            [5, 1, 5, 5],
            ConvOptions::new().groups(5).padding(2),
        ),
        (
            [2, 64, 14, 14],
            [128, 64, 3, 3],
            ConvOptions::new().padding(1),
        ),
        ([3, 20, 7, 7], [40, 20, 3, 3], ConvOptions::new().padding(1)),
        (
            [1, 250, 6, 6],
            [130, 250, 3, 3],
            ConvOptions::new().padding(1),
        ),
        ([2, 48, 9, 9], [33, 48, 5, 5], ConvOptions::new().padding(2)),
        (
            [2, 6, 20, 20],
            [6, 1, 3, 3],
            ConvOptions::new().groups(6).padding(1),
        ),
    ];
    for dtype in sampled([F32, BF16]) {
        for (image, weight, options) in &cases {
            let inputs = [
                noise(image, dtype),
                noise(weight, dtype),
                noise(&weight[..1], dtype),
            ];
            check_unsplit(&inputs, |x| x[0].conv2d(&x[1], Some(&x[2]), options));
        }
        let options = ConvOptions::new().stride(2).padding(1).groups(2);
        check(
            &[
                noise(&[2, 10, 4, 5, 6], dtype),
                noise(&[10, 9, 3, 2, 3], dtype),
            ],
            |x| x[0].conv_transpose3d(&x[1], None, &options),
        );
        let inputs = [noise(&[2, 11, 9], dtype), noise(&[11, 17, 4], dtype)];
        check(&inputs, |x| {
            x[0].flip(1)?
                .conv_transpose1d(&x[1], None, &ConvOptions::new().stride(3))
        });
        let options = PoolOptions::new(3).stride(2).padding(1);
        for channels in [50, 52] {
            let inputs = [noise(&[3, channels, 33, 33], dtype)];
            check(&inputs, |x| x[0].max_pool2d(&options));
            check(&inputs, |x| {
                x[0].avg_pool2d(&PoolOptions::new(4).stride(2).padding(1))
            });
        }
    }
}

#[test]
fn long_rows_are_scanned_searched_and_sorted() {
    for shape in [[900, 7], [5, 1000], [3, 2049], [2, 21_000]] {
        for dtype in sampled([I8, F32, I64]) {
            let inputs = [noise(&shape, dtype)];
            check(&inputs, |x| x[0].cumsum(1));
            check(&inputs, |x| x[0].argmax(1));
            check(&inputs, |x| x[0].argmin(0));
            check(&inputs, |x| x[0].argsort(1, true));
        }
    }
}

#[test]
fn new_sequence_lengths_compile_few_kernels() {
    let dry_run = DryRun::new(Capabilities::new(Language::Wgsl));
    let operand = |shape: &[usize]| Operand::new(F32, Layout::dense(shape).unwrap());
    let kernels_for = |s: usize| {
        let linear = Op::Linear {
            bias: false,
            activation: None,
            residual: false,
        };
        let attention = Op::Attention {
            mask: false,
            causal: false,
            lengths: false,
        };
        let (rows, heads) = (operand(&[s, 384]), operand(&[1, 12, s, 32]));
        let requests = [
            Request::new(linear, vec![rows.clone(), operand(&[384, 384])], vec![rows]),
            Request::new(attention, vec![heads; 3], vec![operand(&[1, s, 12, 32])]),
            Request::new(
                Op::Softmax { log: false },
                vec![operand(&[s, s])],
                vec![operand(&[s, s])],
            ),
        ];
        requests
            .iter()
            .map(|request| dry_run.sources(request).unwrap().len())
            .sum::<usize>()
    };
    assert!((1..=10).map(kernels_for).sum::<usize>() >= 3);
    assert_eq!((11..=256).map(kernels_for).sum::<usize>(), 0);
}
