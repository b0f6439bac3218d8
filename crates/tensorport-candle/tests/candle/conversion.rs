use crate::{candle, candle_core, queued_candle};
use candle_core::{DType as CandleDType, Device::Cpu, Var};
use tensorport_candle::candle_0_11::{from_candle, share_device, to_candle};
use tensorport_runtime::{DType, Device, Error, Tensor};

fn counting() -> candle_core::Tensor {
    candle_core::Tensor::arange(0f32, 6.0, &Cpu)
        .unwrap()
        .reshape((2, 3))
        .unwrap()
}

fn values(tensor: &candle_core::Tensor) -> Vec<f32> {
    tensor
        .to_dtype(CandleDType::F32)
        .unwrap()
        .flatten_all()
        .unwrap()
        .to_vec1()
        .unwrap()
}

fn shares_storage(left: &candle_core::Tensor, right: &candle_core::Tensor) -> bool {
    std::ptr::eq(
        &*left.storage_and_layout().0,
        &*right.storage_and_layout().0,
    )
}

#[test]
fn every_common_dtype_and_view_makes_the_round_trip_through_any_device() {
    use CandleDType::*;
    for device in [candle(), Device::open("cpu").unwrap()] {
        for dtype in [U8, U32, I16, I32, I64, F16, BF16, F32, F64] {
            let whole = counting().to_dtype(dtype).unwrap();
            let views = [
                whole.t(),
                whole.get(1),
                whole.narrow(1, 1, 2),
                whole.get(1).and_then(|row| row.get(2)),
                whole.broadcast_left(2),
                whole.narrow(0, 0, 0),
            ];
            for theirs in views.map(Result::unwrap) {
                let ours = from_candle(&theirs, &device).unwrap();
                assert_eq!(
                    (ours.shape(), ours.dtype().name()),
                    (theirs.dims(), dtype.as_str())
                );
                let widened = ours.to_dtype(DType::F32).unwrap().to_vec::<f32>().unwrap();
                assert_eq!(widened, values(&theirs), "{theirs:?} on {device}");

                let back = to_candle(&ours, &Cpu).unwrap();
                assert_eq!((back.dims(), back.dtype()), (theirs.dims(), dtype));
                assert_eq!(values(&back), widened, "{theirs:?} on {device}");
            }
        }
    }
}

#[test]
fn a_contiguous_tensor_is_not_copied() {
    let (theirs, device) = (counting(), share_device(&Cpu).unwrap());
    assert_eq!(device, Device::open("candle").unwrap());
    let row = from_candle(&theirs, &device).unwrap().select(0, 1).unwrap();
    let back = to_candle(&row, &Cpu).unwrap();
    assert!(shares_storage(&theirs, &back));
    assert_eq!(values(&back), [3.0, 4.0, 5.0]);
}

#[test]
fn our_views_of_an_offset_tensor_convert() {
    let row = from_candle(&counting().get(1).unwrap(), &candle()).unwrap();
    assert_eq!(
        values(&to_candle(&row.flip(0).unwrap(), &Cpu).unwrap()),
        [5.0, 4.0, 3.0]
    );
}

#[test]
fn shared_memory_is_never_overwritten() {
    let device = candle();
    let nines = Tensor::full([2, 3], 9, DType::F32, &device).unwrap();
    let theirs = counting();
    let updated = from_candle(&theirs, &device)
        .unwrap()
        .copy_from(&nines)
        .unwrap();
    assert_eq!(values(&theirs), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);

    let exported = to_candle(&updated, &Cpu).unwrap();
    drop(updated.copy_from(&nines.neg().unwrap()).unwrap());
    assert_eq!(nines.add(1.0).unwrap().to_vec::<f32>().unwrap(), [10.0; 6]);
    assert_eq!(values(&exported), [9.0; 6]);
}

#[test]
fn a_step_of_training_does_not_change_a_converted_variable() {
    let variable = Var::from_tensor(&counting()).unwrap();
    let ours = from_candle(&variable, &candle()).unwrap();
    variable.set(&counting().neg().unwrap()).unwrap();
    assert_eq!(ours.to_vec::<f32>().unwrap(), values(&counting()));
}

#[test]
fn a_bool_becomes_a_mask_and_dtypes_that_one_side_lacks_are_errors() {
    let device = candle();
    let mask = Tensor::from_slice(&[true, false], [2], &device).unwrap();
    assert_eq!(
        to_candle(&mask, &Cpu).unwrap().to_vec1::<u8>().unwrap(),
        [1, 0]
    );
    for dtype in [DType::I8, DType::U16, DType::U64] {
        let refused = to_candle(&Tensor::zeros([1], dtype, &device).unwrap(), &Cpu);
        assert!(
            matches!(refused, Err(Error::InvalidDType { .. })),
            "{dtype}"
        );
    }
    let refused = from_candle(&counting().to_dtype(CandleDType::F8E4M3).unwrap(), &device);
    assert_eq!(
        refused.unwrap_err().to_string(),
        "from_candle: tensorport has no f8e4m3"
    );
}

#[test]
fn a_huge_broadcast_is_out_of_memory() {
    let huge = counting().broadcast_left(usize::MAX >> 20).unwrap();
    assert!(matches!(
        from_candle(&huge, &candle()),
        Err(Error::OutOfMemory { .. })
    ));
}

#[test]
fn a_late_error_is_not_lost() {
    let device = queued_candle();
    let index = Tensor::from_slice(&[2i64], [1], &device).unwrap();
    let spoiled = from_candle(&counting(), &device)
        .unwrap()
        .index_select(0, &index)
        .unwrap();
    assert!(matches!(
        to_candle(&spoiled, &Cpu),
        Err(Error::IndexOutOfRange { .. })
    ));
}
