//! Where Burn's tensor ops mean something else than ours.

use crate::support::{Tensor, device, device_of, private_device, values};
use burn_tensor::{DType, Distribution, IndexingUpdateOp, Int, s};

fn count(end: i64) -> Tensor<1, Int> {
    Tensor::arange(0..end, &device())
}

#[test]
fn a_negative_step_starts_from_the_end_of_its_range() {
    assert_eq!(values(count(8).slice(s![1..7;-2])), [6.0, 4.0, 2.0]);
    let source = (count(4) + 1).reshape([2, 2]);
    let assigned = Tensor::<2, Int>::zeros([3, 4], &device()).slice_assign(s![..;2, ..;-2], source);
    assert_eq!(
        values(assigned),
        [0, 2, 0, 1, 0, 0, 0, 0, 0, 4, 0, 3].map(|it| it as f32)
    );
}

#[test]
fn assignment_to_a_tensor_with_one_owner_is_in_place() {
    let device = private_device();
    let cache = Tensor::<2>::zeros([64, 1024], &device);
    let cache = cache.slice_assign(s![3..4], Tensor::ones([1, 1024], &device));
    assert!(device.as_ref().memory().peak < 2 * 64 * 1024 * 4);
    assert_eq!(cache.sum().into_scalar(), 1024.0);
}

#[test]
fn integers_keep_their_dtype_and_positions_do_not_wrap() {
    for total in [
        count(5).sum(),
        count(5).cumsum(0),
        count(5).prod(),
        count(5).argmax(0),
    ] {
        assert_eq!(total.dtype(), DType::I32);
    }
    assert_eq!(values((count(3) * 3 - 4).mean()), [-1.0]);
    let bytes = count(300).equal_elem(299).int().cast(DType::U8);
    assert_eq!(values(bytes.argmax(0)), [299.0]);
    assert_eq!(
        values((count(4) * 2).select(0, count(2).cast(DType::U8))),
        [0.0, 2.0]
    );
}

#[test]
fn an_axis_shorter_than_a_window_has_none() {
    assert_eq!(count(2).unfold::<2, _>(0, 3, 1).dims(), [0, 3]);
}

#[test]
fn tuples_of_indices_gather_and_scatter() {
    let table = count(6).reshape([2, 3]);
    let at = Tensor::<2, Int>::from_ints([[1, 2], [0, 1]], &device());
    let picked: Tensor<1, Int> = table.clone().gather_nd(at.clone());
    assert_eq!(values(picked.clone()), [5.0, 1.0]);
    let updated = table.scatter_nd(at, picked, IndexingUpdateOp::Add);
    assert_eq!(values(updated), [0.0, 2.0, 2.0, 3.0, 4.0, 10.0]);
}

#[test]
fn a_uniform_draw_never_rounds_up_to_its_end() {
    let device = device_of(tensorport::DType::BF16);
    let drawn = values(Tensor::<1>::random(
        [4096],
        Distribution::Uniform(2.0, 3.0),
        &device,
    ));
    assert!(drawn.iter().all(|value| (2.0..3.0).contains(value)));
    assert!(drawn.iter().any(|&value| value > 2.9));
}
