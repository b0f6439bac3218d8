use crate::candle;
use tensorport_runtime::{DType, Device, DeviceOptions, Error, Tensor};

#[test]
fn both_names_open_one_device_that_ranks_below_our_cpu() {
    assert_eq!(
        Device::open("candle-cpu").unwrap(),
        Device::open("candle").unwrap()
    );
    let names: Vec<_> = Device::list()
        .devices
        .iter()
        .map(|it| it.name.to_string())
        .collect();
    let place = |name| names.iter().position(|it| it == name).unwrap();
    assert!(place("cpu") < place("candle"), "{names:?}");
}

#[test]
fn names_follow_the_features() {
    for (name, is_built) in [
        ("candle-accelerate", cfg!(feature = "accelerate")),
        ("candle-cuda", cfg!(feature = "cuda")),
        ("candle-metal", cfg!(feature = "metal")),
    ] {
        let is_unknown = matches!(Device::open(name), Err(Error::UnknownDevice { .. }));
        assert_eq!(is_unknown, !is_built, "{name}");
    }
}

#[test]
fn it_takes_no_option() {
    let opened = Device::open_with("candle", &DeviceOptions::new().with("threads", 1));
    assert!(matches!(opened, Err(Error::Parse { .. })), "{opened:?}");
}

#[test]
fn every_dtype_is_stored_and_moved_without_the_host() {
    let device = candle();
    device.set_strict(true);
    for &dtype in DType::ALL {
        let (width, top) = (
            dtype.bytes_for(1),
            if dtype == DType::Bool { 1 } else { 0xA5 },
        );
        let element = |index: u8| vec![if index == 0 { 0 } else { top }; width];
        let pair = Tensor::from_bytes(&[element(0), element(1)].concat(), [2], dtype, &device);
        let pair = pair.unwrap();
        let joined = Tensor::cat(&[pair.flip(0).unwrap(), pair], 0).unwrap();
        assert_eq!(
            joined.to_bytes().unwrap(),
            [1, 0, 0, 1].map(element).concat(),
            "{dtype}"
        );
    }
}

#[test]
fn a_bit_operation_goes_to_the_host_and_says_why() {
    let device = candle();
    let x = Tensor::from_slice(&[12i32], [1], &device).unwrap();
    assert_eq!(x.bitwise_xor(10).unwrap().item::<i32>().unwrap(), 6);
    assert_eq!(device.counters().host, 1);
    device.set_strict(true);
    let message = x.bitwise_xor(10).unwrap_err().to_string();
    assert!(message.contains("candle has no Xor of i32"), "{message}");
}
