//! The device type, and conversion of tensors.

use crate::support::{Tensor, device, device_of, normal, private_device, values};
use burn_backend::{Device as _, DeviceOps};
use burn_tensor::backend::Backend;
use burn_tensor::{Bool, BoolStore, DType, Float, Int};
use tensorport::Error;
use tensorport_burn::{Device, Tensorport, from_burn, to_burn};

#[test]
fn names_parse_and_print() {
    let cpu: Device = "nothing,cpu".parse().unwrap();
    assert_eq!(Tensorport::name(&cpu), "tensorport<cpu>");
    assert_eq!(
        tensorport::Device::from(cpu),
        tensorport::Device::open("cpu").unwrap()
    );
    assert!(matches!(
        "nothing".parse::<Device>(),
        Err(Error::UnknownDevice { .. })
    ));
    assert_eq!(Device::default(), "auto".parse().unwrap());
}

#[test]
fn each_instance_has_an_id_that_leads_back_to_it() {
    let (shared, private) = (device(), private_device());
    assert_eq!(shared.id(), device().id());
    assert_ne!(shared.id(), private.id());
    assert_eq!(Device::from_id(private.id()), private);
    assert!(Tensorport::device_count(private.id().type_id) > private.id().index_id.into());
}

#[test]
fn tensors_move_between_plugins() {
    let reference: Device = "ndarray".parse().unwrap();
    let moved = Tensor::<1, Int>::arange(0..3, &device()).to_device(&reference) * 2;
    assert_eq!((moved.device(), moved.dtype()), (reference, DType::I32));
    assert_eq!(values(moved), [0.0, 2.0, 4.0]);
}

#[test]
fn the_float_is_chosen_at_run_time_and_once() {
    for (ours, burns) in [
        (tensorport::DType::F16, DType::F16),
        (tensorport::DType::BF16, DType::BF16),
    ] {
        let device = device_of(ours);
        let x = Tensor::<2>::from_floats([[1.0, 2.0], [3.0, 4.0]], &device);
        let square = x.clone().matmul(x);
        assert_eq!(square.dtype(), burns);
        assert_eq!(values(square), [7.0, 10.0, 15.0, 22.0]);
        assert!(device.set_float_dtype(ours).is_ok());
        let refusal = device.set_float_dtype(tensorport::DType::F32).unwrap_err();
        assert!(
            refusal
                .to_string()
                .contains(&format!("already uses {ours}")),
            "{refusal}"
        );
    }
    let refusal = device().set_float_dtype(tensorport::DType::I8);
    assert!(matches!(refusal, Err(Error::InvalidDType { .. })));
}

#[test]
fn only_dtypes_that_come_back_unchanged_are_supported() {
    let supports = |dtype| Tensorport::supports_dtype(&device(), dtype);
    assert!(
        [DType::F64, DType::U8, DType::Bool(BoolStore::Native)]
            .into_iter()
            .all(supports)
    );
    assert!(
        ![DType::Flex32, DType::Bool(BoolStore::U32)]
            .into_iter()
            .any(supports)
    );
}

#[test]
fn a_seed_repeats_its_draws() {
    let device = private_device();
    let draw = |seed| {
        Tensorport::seed(&device, seed);
        values(normal([8], &device))
    };
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
}

#[test]
fn conversion_shares_storage_and_checks_rank_and_kind() {
    let ours = tensorport::Tensor::from_slice(&[1f32, 2.0], [2], device().as_ref()).unwrap();
    let back = from_burn(to_burn::<1, Float>(ours.clone()).unwrap()).unwrap();
    let id = |tensor: &tensorport::Tensor| tensor.export_buffer().unwrap().buffer().id();
    assert_eq!(id(&back), id(&ours));
    assert!(matches!(
        to_burn::<2, Float>(ours.clone()),
        Err(Error::InvalidShape { .. })
    ));
    assert!(matches!(
        to_burn::<1, Bool>(ours),
        Err(Error::InvalidDType { .. })
    ));
}
