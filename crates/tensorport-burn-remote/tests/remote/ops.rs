//! The ops that are new in Burn 0.22, or have another meaning than in 0.21.

use crate::support::{assert_close, counting, device, values};
use burn::tensor::module::{
    adaptive_avg_pool3d, avg_pool2d, batch_norm, conv1d, interpolate, max_pool2d,
    max_pool2d_with_indices,
};
use burn::tensor::ops::{
    AvgPoolOptions, ConvOptions, InterpolateMode, InterpolateOptions, MaxPoolOptions,
};
use burn::tensor::{DType, FloatDType, IndexingUpdateOp, Int, Tensor};

/// Checks `op`'s result for a counting tensor, and the gradient of that result's sum.
#[track_caller]
fn check<const D: usize>(
    shape: [usize; D],
    op: impl Fn(Tensor<D>) -> Tensor<D>,
    result: &[f32],
    gradient: &[f32],
) {
    let x = counting(shape, &device().autodiff()).require_grad();
    let y = op(x.clone());
    assert_close(y.clone(), result);
    assert_close(x.grad(&y.sum().backward()).unwrap(), gradient);
}

#[test]
fn ceil_mode_drops_a_window_that_starts_in_the_padding() {
    let max = MaxPoolOptions::new([1, 2])
        .with_padding([0, 1])
        .with_ceil_mode(true);
    check(
        [1, 1, 1, 3],
        |x| max_pool2d(x, max.clone()),
        &[0.0, 2.0],
        &[1.0, 0.0, 1.0],
    );
    let (_, positions) = max_pool2d_with_indices(counting([1, 1, 1, 3], &device()), max);
    assert_eq!(values(positions.float()), [0.0, 2.0]);

    let mean = AvgPoolOptions::new([1, 2])
        .with_padding([0, 1])
        .with_ceil_mode(true);
    check(
        [1, 1, 1, 3],
        |x| avg_pool2d(x, mean.clone()),
        &[0.0, 1.5],
        &[0.5; 3],
    );
}

#[test]
fn ceil_mode_keeps_a_window_that_is_wider_than_the_input() {
    let max = MaxPoolOptions::new([1, 3]).with_ceil_mode(true);
    check(
        [1, 1, 1, 2],
        |x| max_pool2d(x, max.clone()),
        &[1.0],
        &[0.0, 1.0],
    );
    let mean = AvgPoolOptions::new([1, 3]).with_ceil_mode(true);
    check(
        [1, 1, 1, 2],
        |x| avg_pool2d(x, mean.clone()),
        &[0.5],
        &[0.5; 2],
    );
}

#[test]
fn padding_may_differ_before_and_after() {
    let convolve = |padding| {
        move |x: Tensor<3>| {
            let weight = Tensor::from_floats([[[1.0, 10.0]]], &x.device());
            conv1d(
                x,
                weight,
                None,
                ConvOptions::new_with_padding([1], [padding], [1], 1),
            )
        }
    };
    check(
        [1, 1, 3],
        convolve((2, 1)),
        &[0.0, 0.0, 10.0, 21.0, 2.0],
        &[11.0; 3],
    );
    check(
        [1, 1, 3],
        convolve((0, 1)),
        &[10.0, 21.0, 2.0],
        &[1.0, 11.0, 11.0],
    );
}

#[test]
fn nearest_exact_takes_the_pixel_under_the_centre() {
    let resize = |mode: InterpolateMode| {
        move |x| {
            interpolate(
                x,
                InterpolateOptions::new(mode.clone()).with_output_size([1, 2]),
            )
        }
    };
    let shape = [1, 1, 1, 5];
    check(
        shape,
        resize(InterpolateMode::NearestExact),
        &[1.0, 3.0],
        &[0.0, 1.0, 0.0, 1.0, 0.0],
    );
    check(
        shape,
        resize(InterpolateMode::Nearest),
        &[0.0, 2.0],
        &[1.0, 0.0, 1.0, 0.0, 0.0],
    );
}

#[test]
fn adaptive_pooling_has_three_axes() {
    let gradient = [0.25, 0.25, 0.5, 0.5, 0.25, 0.25];
    check(
        [1, 1, 3, 1, 2],
        |x| adaptive_avg_pool3d(x, [2, 1, 1]),
        &[1.5, 3.5],
        &gradient,
    );
}

#[test]
fn scatter_and_select_assign_combine_in_each_way() {
    let device = device();
    let x = Tensor::<2>::from_floats([[2.0, 5.0, 7.0]], &device);
    let new = Tensor::<2>::from_floats([[3.0, 4.0]], &device);
    let at = Tensor::<1, Int>::from_ints([2, 0], &device);
    for (how, expected) in [
        (IndexingUpdateOp::Assign, [4.0, 5.0, 3.0]),
        (IndexingUpdateOp::Add, [6.0, 5.0, 10.0]),
        (IndexingUpdateOp::Mul, [8.0, 5.0, 21.0]),
        (IndexingUpdateOp::Min, [2.0, 5.0, 3.0]),
        (IndexingUpdateOp::Max, [4.0, 5.0, 7.0]),
    ] {
        let scattered = x
            .clone()
            .scatter(1, at.clone().unsqueeze(), new.clone(), how);
        let selected = x
            .clone()
            .int()
            .select_assign(1, at.clone(), new.clone().int(), how);
        assert_eq!(
            [values(scattered), values(selected.float())],
            [expected; 2],
            "{how:?}"
        );
    }
}

#[test]
fn batch_norm_takes_its_operands_in_burns_order() {
    let device = device();
    let [gain, bias, mean, variance] =
        [3.0, 10.0, 1.0, 4.0].map(|it| Tensor::from_floats([it], &device));
    let normal = batch_norm(counting([2, 1], &device), gain, bias, mean, variance, 1e-9);
    assert_close(normal, &[8.5, 10.0]);
}

#[test]
fn fourier_transforms_arrive_as_custom_ops() {
    let (real, imaginary) = burn_signal::rfft(counting([4], &device()), 0, None);
    assert_close(real.clone(), &[6.0, -2.0, -2.0]);
    assert_close(imaginary.clone(), &[0.0, 2.0, 0.0]);
    assert_close(
        burn_signal::irfft(real, imaginary, 0, None),
        &[0.0, 1.0, 2.0, 3.0],
    );
}

#[test]
fn a_client_chooses_its_float() {
    let mut device = device();
    device.configure(FloatDType::BF16).unwrap();
    let data = (counting([2], &device) + 256).into_data();
    assert_eq!(data.dtype(), DType::BF16);
    assert_eq!(Vec::from_iter(data.iter::<f32>()), [256.0, 256.0]);
}
