//! The layers that the adapter writes itself, against their definitions.

use crate::support::{Tensor, assert_close, device, noise, values};
use burn_backend::ops::attention::attention_fallback;
use burn_backend::ops::{
    AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConvOptions,
    GridSampleOptions, GridSamplePaddingMode, InterpolateMode, InterpolateOptions, ModuleOps,
};
use burn_tensor::{Int, TensorPrimitive, module, s, signal};
use std::f32::consts::TAU;
use tensorport_burn::Tensorport;

type Primitive = burn_backend::tensor::FloatTensor<Tensorport>;

const MODES: [InterpolateMode; 4] = {
    use InterpolateMode::*;
    [Nearest, Bilinear, Bicubic, Lanczos3]
};

fn raw(x: &Tensor<4>) -> Primitive {
    x.clone().into_primitive().tensor()
}

fn wrap(primitive: Primitive) -> Tensor<4> {
    Tensor::from_primitive(TensorPrimitive::Float(primitive))
}

fn dot(left: Tensor<4>, right: Tensor<4>) -> Tensor<1> {
    (left * right).sum()
}

/// The gradient of a linear map is its transpose: `⟨f(x), g⟩ = ⟨x, fᵀ(g)⟩`.
#[track_caller]
fn assert_transposes(
    forward: &dyn Fn(Primitive) -> Primitive,
    backward: &dyn Fn(Primitive, Primitive) -> Primitive,
) {
    let x = noise([2, 2, 5, 7]);
    let output = wrap(forward(raw(&x)));
    let grad = noise(output.dims());
    assert_close(
        dot(wrap(backward(raw(&x), raw(&grad))), x),
        dot(output, grad),
    );
}

#[test]
fn nearest_resizing_scales_in_whole_numbers() {
    let x = Tensor::<1, Int>::arange(0..4, &device())
        .float()
        .reshape([1, 1, 1, 4]);
    let resized = module::interpolate(
        x,
        [1, 82],
        InterpolateOptions::new(InterpolateMode::Nearest),
    );
    assert_eq!(
        values(resized),
        Vec::from_iter((0..82).map(|at| (at * 4 / 82) as f32))
    );
}

#[test]
fn gradients_of_resizing_are_transposes() {
    for size in [[3, 11], [8, 2], [1, 7], [55, 77]] {
        for (mode, aligned) in MODES.iter().flat_map(|mode| [(mode, true), (mode, false)]) {
            let how = || InterpolateOptions::new(mode.clone()).with_align_corners(aligned);
            assert_transposes(&|x| Tensorport::interpolate(x, size, how()), &|x, grad| {
                Tensorport::interpolate_backward(x, grad, size, how())
            });
        }
        assert_transposes(
            &|x| Tensorport::adaptive_avg_pool2d(x, size),
            &Tensorport::adaptive_avg_pool2d_backward,
        );
    }
}

#[test]
fn gradients_of_average_pooling_are_transposes() {
    for (padding, counted, ceil) in [
        (1, true, true),
        (1, false, true),
        (0, true, false),
        (2, false, false),
    ] {
        let (size, stride, padding) = ([3, 4], [2, 2], [padding; 2]);
        assert_transposes(
            &|x| Tensorport::avg_pool2d(x, size, stride, padding, counted, ceil),
            &|x, grad| {
                Tensorport::avg_pool2d_backward(x, grad, size, stride, padding, counted, ceil)
            },
        );
    }
}

#[test]
fn max_pooling_gives_positions_even_with_wide_padding() {
    let x = Tensor::<3>::from_floats([[[-1.0, -5.0, -3.0, -2.0]]], &device());
    let (largest, at) = module::max_pool1d_with_indices(x, 3, 2, 2, 1, false);
    assert_eq!(values(largest), [-1.0, -1.0, -2.0]);
    assert_eq!(values(at), [0.0, 0.0, 3.0]);
}

#[test]
fn a_transposed_convolution_takes_any_output_padding() {
    let x = Tensor::<3>::from_floats([[[1.0, 2.0]]], &device());
    let (weight, bias) = (
        Tensor::ones([1, 1, 2], &device()),
        Tensor::from_floats([10.0], &device()),
    );
    let options = ConvTransposeOptions::new([1], [1], [2], [1], 1);
    assert_eq!(
        values(module::conv_transpose1d(x, weight, Some(bias), options)),
        [13.0, 12.0, 10.0]
    );
}

#[test]
fn attention_agrees_with_burns_definition() {
    for (queries, keys) in [(4, 4), (2, 5), (5, 2)] {
        let (query, key) = (noise([1, 2, queries, 8]), noise([1, 2, keys, 8]));
        let (value, bias) = (noise([1, 2, keys, 4]), noise([1, 2, queries, keys]));
        let hidden = bias.clone().flip([3]).greater_elem(0.0).into_primitive();
        for case in 0..8 {
            let options = AttentionModuleOptions {
                is_causal: case & 1 > 0,
                ..Default::default()
            };
            let [found, expected] =
                [Tensorport::attention, attention_fallback::<Tensorport>].map(|attend| {
                    let (hidden, bias) = (
                        (case & 2 > 0).then(|| hidden.clone()),
                        (case & 4 > 0).then(|| raw(&bias)),
                    );
                    wrap(attend(
                        raw(&query),
                        raw(&key),
                        raw(&value),
                        hidden,
                        bias,
                        options,
                    ))
                });
            assert_close(found, expected);
        }
    }
}

#[test]
fn the_fft_agrees_with_the_sum_that_defines_it() {
    for n in [1, 2, 4, 32] {
        let x = noise([n, 3]);
        let steps = |end: usize| Tensor::<1, Int>::arange(0..end as i64, &device());
        let turns = (steps(n / 2 + 1).reshape([-1, 1]) * steps(n).reshape([1, n])) % n as i32;
        let angles = turns.float() * (-TAU / n as f32);
        let (real, imaginary) = signal::rfft(x.clone(), 0, None);
        assert_close(real.clone(), angles.clone().cos().matmul(x.clone()));
        assert_close(imaginary.clone(), angles.sin().matmul(x.clone()));
        assert_close(signal::irfft(real, imaginary, 0, Some(n)), x);
    }
}

#[test]
fn sampling_an_even_grid_is_resizing() {
    let x = noise([1, 2, 4, 4]);
    let line = Tensor::<1, Int>::arange(0..7, &device()).float() / 3 - 1;
    let across = line.reshape([1, 1, 7, 1]).expand([1, 7, 7, 1]);
    let grid = Tensor::cat(vec![across.clone(), across.swap_dims(1, 2)], 3);
    let sample = |mode, grid| {
        let options = GridSampleOptions::new(mode).with_align_corners(true);
        x.clone().grid_sample_2d(
            grid,
            options.with_padding_mode(GridSamplePaddingMode::Border),
        )
    };
    for mode in [InterpolateMode::Bilinear, InterpolateMode::Bicubic] {
        let resized = module::interpolate(x.clone(), [7, 7], InterpolateOptions::new(mode.clone()));
        assert_close(sample(mode, grid.clone()), resized);
    }
    assert_close(
        sample(
            InterpolateMode::Nearest,
            grid.slice(s![.., ..;2, ..;2]) + 0.1,
        ),
        x.clone(),
    );
}

fn deformation() -> DeformConvOptions<2> {
    DeformConvOptions::new([2, 1], [1, 0], [1, 2], 2, 2)
}

#[test]
fn a_deformable_convolution_with_no_offsets_is_a_plain_one() {
    let (x, weight, bias) = (noise([2, 4, 5, 6]), noise([6, 2, 3, 2]), noise([6]));
    let options = ConvOptions::new([2, 1], [1, 0], [1, 2], 2);
    let plain = module::conv2d(x.clone(), weight.clone(), Some(bias.clone()), options);
    let still = Tensor::zeros([2, 24, 3, 4], &device());
    assert_close(
        module::deform_conv2d(x, still, weight, None, Some(bias), deformation()),
        plain,
    );
}

#[test]
fn gradients_of_a_deformable_convolution_match_differences() {
    // Half way between pixels, the output is linear in each operand for some way around.
    let offset = (noise([2, 24, 3, 4]) * 2).floor() + 0.5;
    let operands = [
        noise([2, 4, 5, 6]),
        offset,
        noise([6, 2, 3, 2]),
        noise([2, 12, 3, 4]),
    ];
    let grad = noise([2, 6, 3, 4]);
    let [x, offset, weight, mask] = operands.each_ref().map(raw);
    let found = Tensorport::deform_conv2d_backward(
        x,
        offset,
        weight,
        Some(mask),
        None,
        raw(&grad),
        deformation(),
    );
    let found = [
        found.x_grad,
        found.offset_grad,
        found.weight_grad,
        found.mask_grad.unwrap(),
    ];
    for (at, found) in found.into_iter().enumerate() {
        let step = noise(operands[at].dims()).flip([1]) * 0.4;
        let loss = |sign: f32| {
            let mut moved = operands.clone();
            moved[at] = moved[at].clone() + step.clone() * sign;
            let [x, offset, weight, mask] = moved;
            dot(
                module::deform_conv2d(x, offset, weight, Some(mask), None, deformation()),
                grad.clone(),
            )
        };
        assert_close(dot(wrap(found), step.clone()), (loss(1.0) - loss(-1.0)) / 2);
    }
}
