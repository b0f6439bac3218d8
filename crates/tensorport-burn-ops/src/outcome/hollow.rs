//! A device that holds and computes nothing. An op that runs on it still checks its arguments and
//! works out its result's shape and dtype, which Burn needs even of a tensor that has failed.

use std::sync::{Arc, LazyLock};
use tensorport_runtime::plugin::{Backend, Buffer, Kernel, Launch, Offer, Request};
use tensorport_runtime::{DType, Device, DeviceClass, DeviceInfo, Result, Tensor};

pub(super) static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let mut info = DeviceInfo::new("tensors that have no values", DeviceClass::Cpu);
    info.synchronous = true;
    let name = "failed".parse().expect("a word is a device name");
    let device = Device::from_backend(name, info, Arc::new(Hollow));
    device.set_pooling(false);
    device
});

pub(super) fn tensor(shape: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::zeros(shape, dtype, &DEVICE)
}

struct Hollow;

// SAFETY: it has no memory, and offers no kernel.
unsafe impl Backend for Hollow {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        Ok(Buffer::new(dtype, len, ()))
    }

    unsafe fn write(&self, _: &Buffer, _: &[u8]) -> Result<()> {
        Ok(())
    }

    unsafe fn read(&self, _: &Buffer, _: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(0);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, _: &Request) -> Result<Offer> {
        Ok(Offer::kernel(Hollow))
    }
}

impl Kernel for Hollow {
    unsafe fn launch(&self, _: &Launch<'_>) -> Result<()> {
        Ok(())
    }
}
