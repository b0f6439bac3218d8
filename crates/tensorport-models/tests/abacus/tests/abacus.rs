//! The plugin as an application meets it. `tests/models/outside.rs` runs these tests.

use abacus as _;
use tensorport_ndarray as _;
use tensorport_runtime::{Device, DeviceOptions, Error, Result, Tensor};

#[test]
fn auto_picks_it_over_the_cpu() -> Result<()> {
    assert_eq!(Device::auto()?.to_string(), "abacus:0");
    Ok(())
}

#[test]
fn its_two_cards_keep_their_tensors_apart() -> Result<()> {
    let (first, second) = (Device::open("abacus:0")?, Device::open("abacus:1")?);
    let x = Tensor::from_slice(&[1, 2, 3], [3], &first)?;
    let moved = x.to_device(&second)?;
    assert_eq!(moved.mul(2)?.to_vec::<i32>()?, [2, 4, 6]);
    assert!(matches!(x.add(&moved), Err(Error::DeviceMismatch { .. })));
    assert!(matches!(
        Device::open("abacus:2"),
        Err(Error::Unavailable { .. })
    ));
    Ok(())
}

#[test]
fn its_option_limits_its_memory() -> Result<()> {
    let device = Device::open_with("abacus", &DeviceOptions::new().with("cells", 1000))?;
    let upload = |len| Tensor::from_slice(&vec![0u8; len], [len], &device);
    assert!(matches!(upload(2000), Err(Error::OutOfMemory { .. })));
    assert_eq!(upload(500)?.to_vec::<u8>()?, [0; 500]);
    let misspelt = Device::open_with("abacus", &DeviceOptions::new().with("cell", 1000));
    assert!(matches!(misspelt, Err(Error::Parse { .. })));
    Ok(())
}
