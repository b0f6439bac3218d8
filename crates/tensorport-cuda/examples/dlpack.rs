//! A shared library that exchanges tensors with any language through DLPack, on the CPU and CUDA.
//! `cargo xtask dlpack` tests it against PyTorch.
//!
//! A call that fails gives null, and `tp_error` then says why. A stream of -1 stands for none.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;
use tensorport_runtime::dlpack::{ManagedTensor, Stream};
use tensorport_runtime::{Device, DeviceOptions, Error, Result, Tensor};
use {tensorport_cpu as _, tensorport_cuda as _};

thread_local!(static ERROR: RefCell<CString> = RefCell::default());

fn report<T>(result: Result<T>) -> Option<T> {
    let keep = |error: Error| ERROR.set(CString::new(error.to_string()).unwrap_or_default());
    result.map_err(keep).ok()
}

/// # Safety
/// `handle` is -1, or a live stream of the device that it is used with.
unsafe fn stream(handle: isize) -> Option<Stream> {
    // SAFETY: the caller vouches for a handle that is not negative.
    (handle >= 0).then(|| unsafe { Stream::from_raw(handle as usize) })
}

#[unsafe(no_mangle)]
extern "C" fn tp_error() -> *const c_char {
    ERROR.with_borrow(|error| error.as_ptr())
}

/// A new instance of a device, with a stream of its own.
#[unsafe(no_mangle)]
unsafe extern "C" fn tp_open(name: *const c_char) -> Option<Box<Device>> {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    report(Device::open_with(&*name, &DeviceOptions::new())).map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn tp_close(_: Box<Device>) {}

#[unsafe(no_mangle)]
extern "C" fn tp_stream(device: &Device) -> isize {
    device.stream().map_or(-1, |handle| handle as isize)
}

#[unsafe(no_mangle)]
extern "C" fn tp_sync(device: &Device) -> Option<&Device> {
    report(device.sync()).map(|()| device)
}

/// Its uploads, downloads, peer copies and live bytes.
#[unsafe(no_mangle)]
extern "C" fn tp_counters(device: &Device, out: &mut [u64; 4]) {
    let (counts, live) = (device.counters(), device.memory().live as u64);
    *out = [counts.uploads, counts.downloads, counts.peer_copies, live];
}

/// Takes over `managed`, even if it fails.
#[unsafe(no_mangle)]
unsafe extern "C" fn tp_from_dlpack(
    device: &Device,
    managed: NonNull<c_void>,
    is_legacy: bool,
    producer: isize,
) -> Option<Box<Tensor>> {
    // SAFETY: the caller gives up a struct of that kind, and names one of the device's streams.
    let (managed, producer) = unsafe {
        match is_legacy {
            true => (
                ManagedTensor::from_raw_legacy(managed.cast()),
                stream(producer),
            ),
            false => (ManagedTensor::from_raw(managed.cast()), stream(producer)),
        }
    };
    report(Tensor::from_dlpack(managed, device, producer)).map(Box::new)
}

/// Takes over `tensor`, even if it fails.
#[unsafe(no_mangle)]
unsafe extern "C" fn tp_into_dlpack(
    tensor: Box<Tensor>,
    is_legacy: bool,
    consumer: isize,
) -> Option<NonNull<c_void>> {
    // SAFETY: the caller names one of the device's streams.
    let consumer = unsafe { stream(consumer) };
    let managed = match is_legacy {
        true => tensor.into_legacy_dlpack(consumer),
        false => tensor.into_dlpack(consumer),
    };
    report(managed).map(ManagedTensor::into_raw)
}

#[unsafe(no_mangle)]
extern "C" fn tp_to_device(tensor: &Tensor, device: &Device) -> Option<Box<Tensor>> {
    report(tensor.to_device(device)).map(Box::new)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tp_apply(op: *const c_char, x: &Tensor, y: &Tensor) -> Option<Box<Tensor>> {
    // SAFETY: the caller passes a C string.
    let result = match unsafe { CStr::from_ptr(op) }.to_bytes() {
        b"clone" => Ok(x.clone()),
        b"copy" => x.copy(),
        b"flip" => x.flip(0),
        b"add" => x.add(y),
        b"matmul" => x.matmul(y),
        _ => Err(Error::invalid_argument("tp_apply", "no op has that name")),
    };
    report(result).map(Box::new)
}

/// Takes over `target`, which is updated in place if nothing else can see it.
#[unsafe(no_mangle)]
extern "C" fn tp_copy_from(target: Box<Tensor>, source: &Tensor) -> Option<Box<Tensor>> {
    report(target.copy_from(source)).map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn tp_free(_: Box<Tensor>) {}
