//! A misuse panics, and a device's failure travels with the tensor.

use crate::support::{Tensor, device, private_device, values};
use burn_autodiff::Autodiff;
use burn_tensor::module::{adaptive_avg_pool2d, avg_pool2d, conv2d, ctc_loss, interpolate};
use burn_tensor::ops::{ConvOptions, InterpolateMode, InterpolateOptions};
use burn_tensor::{DType, Int, signal};
use std::panic::{AssertUnwindSafe, catch_unwind};
use tensorport::Error;
use tensorport_burn::{Device, Tensorport, from_burn};

fn small_device() -> Device {
    let device = private_device();
    device.as_ref().set_memory_limit(Some(1 << 16));
    device
}

#[test]
fn exhausted_memory_comes_back_from_reading() {
    let small = small_device();
    let images = Tensor::<4>::ones([1, 1, 512, 512], &small);
    let weight = Tensor::ones([2, 1, 3, 3], &small);
    let features = conv2d(
        images,
        weight,
        None,
        ConvOptions::new([2; 2], [0; 2], [1; 2], 1),
    );
    assert_eq!(
        (features.dims(), features.device()),
        ([1, 2, 255, 255], small.clone())
    );

    let best = features.argmax(1).to_device(&device());
    assert_eq!(
        (best.dims(), best.dtype(), best.device()),
        ([1, 1, 255, 255], DType::I32, device())
    );
    let message = best.clone().try_into_data().unwrap_err().to_string();
    assert!(message.contains("out of memory"), "{message}");
    assert!(matches!(from_burn(best), Err(Error::OutOfMemory { .. })));
    assert_eq!(values(Tensor::<1>::ones([2], &small) + 1), [2.0, 2.0]);
}

#[test]
fn a_failure_in_an_op_or_a_transfer_spoils_only_its_result() {
    let small = small_device();
    let column = Tensor::<2>::ones([512, 1], &small);
    let outer = column.clone() * column.clone().transpose();
    assert_eq!(outer.dims(), [512, 512]);
    assert!(outer.sum().try_into_data().is_err());
    assert!(
        Tensor::<1>::ones([1 << 20], &device())
            .to_device(&small)
            .try_into_data()
            .is_err()
    );
    assert_eq!(column.sum().into_scalar(), 512.0);
}

#[test]
fn a_failure_reaches_the_gradients() {
    let x = burn_tensor::Tensor::<Autodiff<Tensorport>, 2>::ones([512, 1], &small_device());
    let x = x.require_grad();
    let gradients = x.clone().matmul(x.clone().transpose()).sum().backward();
    let gradient = x.grad(&gradients).unwrap();
    assert_eq!(gradient.dims(), [512, 1]);
    assert!(matches!(
        from_burn(gradient),
        Err(Error::OutOfMemory { .. })
    ));
}

#[test]
#[should_panic(expected = "move one with `to_device`")]
fn mixing_devices_panics() {
    use burn_backend::ops::IntTensorOps;
    let one = |device| Tensor::<1, Int>::ones([1], &device).into_primitive();
    Tensorport::int_add(one(device()), one(private_device()));
}

#[test]
#[should_panic(expected = "out of range")]
fn a_stray_part_of_an_index_does_not_reach_the_next_row() {
    let at = Tensor::<2, Int>::from_ints([[0, 2]], &device());
    let picked: Tensor<1> = Tensor::<2>::ones([2, 2], &device()).gather_nd(at);
    picked.try_into_data().unwrap();
}

#[test]
fn a_vast_tensor_that_failed_can_still_be_summed() {
    let total = Tensor::<1>::ones([1usize << 44], &small_device()).sum();
    assert!(matches!(from_burn(total), Err(Error::OutOfMemory { .. })));
}

#[test]
fn a_vast_size_is_refused_before_the_host_works_on_it() {
    const VAST: usize = 1 << 40;
    let images = |shape| Tensor::<4>::ones(shape, &device());
    let lanczos = || InterpolateOptions::new(InterpolateMode::Lanczos3);
    let lengths = || Tensor::<1, Int>::ones([0], &device());
    let calls: [&dyn Fn(); 5] = [
        &|| drop(interpolate(images([0, 1, 2, 2]), [2, VAST], lanczos())),
        &|| drop(adaptive_avg_pool2d(images([1, 1, 2, 2]), [2, VAST])),
        &|| {
            drop(avg_pool2d(
                images([0, 1, 1, VAST]),
                [1, 1],
                [1, 1],
                [1, 1],
                true,
                false,
            ))
        },
        &|| drop(signal::rfft(images([0, 1, 1, VAST]), 3, None)),
        &|| {
            let inputs = Tensor::<3>::ones([VAST, 0, 2], &device());
            drop(ctc_loss(
                inputs,
                Tensor::ones([0, 1], &device()),
                lengths(),
                lengths(),
                0,
            ));
        },
    ];
    for call in calls {
        let panic = catch_unwind(AssertUnwindSafe(call)).unwrap_err();
        let message = panic.downcast_ref::<String>().unwrap();
        assert!(
            message.contains("the limit is") || message.contains("at most"),
            "{message}"
        );
    }
}
