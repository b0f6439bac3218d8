//! A failure travels with the tensor, and the session goes on.

use crate::support::{counting, device, ours, values};
use burn::tensor::distributed::{ReduceOperation, all_reduce};
use burn::tensor::ops::InterpolateMode;
use burn::tensor::{Int, Tensor};

#[track_caller]
fn assert_fails<const D: usize>(x: Tensor<D>, cause: &str) {
    let message = x.try_into_data().unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn exhausted_memory_reaches_gradients_and_other_devices() {
    let small = ours();
    small.set_memory_limit(Some(1 << 16));
    let (small, other) = (tensorport_burn_remote::device(&small).unwrap(), device());
    let x = Tensor::<2>::ones([512, 1], &small.clone().autodiff()).require_grad();
    let gradients = x.clone().matmul(x.clone().transpose()).sum().backward();
    assert_fails(
        x.grad(&gradients).unwrap().to_device(&other),
        "out of memory",
    );
    assert_eq!(values(counting([2], &small).to_device(&other)), [0.0, 1.0]);
}

#[test]
fn an_index_out_of_range_spoils_only_its_result() {
    let device = device();
    let (x, at) = (
        counting([3], &device),
        Tensor::<1, Int>::from_ints([3], &device),
    );
    assert_fails(x.clone().select(0, at) + 1, "out of range");
    assert_eq!(values(x), [0.0, 1.0, 2.0]);
}

#[test]
fn a_misuse_that_leaves_no_shape_spoils_only_its_result() {
    let device = device();
    let (x, grid) = (
        counting([1, 1, 2, 2], &device),
        counting([1, 1, 1, 2], &device),
    );
    let samples = x.clone().grid_sample_2d(grid, InterpolateMode::Lanczos3);
    let best = samples
        .sort_with_indices(3)
        .1
        .float()
        .max_dim_with_indices(2)
        .0;
    assert_fails(best, "only for resizing");
    assert_eq!(values(x.sum()), [6.0]);
}

#[test]
fn all_reduce_is_refused() {
    let device = device();
    let x = counting([2], &device);
    let reduced = all_reduce(x.clone(), ReduceOperation::Sum, vec![device]).resolve();
    assert_fails(reduced.reshape([2, 1]), "no collective ops");
    assert_eq!(values(x), [0.0, 1.0]);
}
