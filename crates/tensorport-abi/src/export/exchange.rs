//! Memory that crosses to other devices and libraries.

use super::boundary::{self, status};
use super::handle::{self, Borrowed, Handle};
use crate::sys;
use crate::wire::{self, failure::Failure};
use tensorport_core::{Interop, MemorySpace, PeerCopy, Stream};

pub unsafe extern "C" fn copy_peer(
    asked: sys::Device,
    from: sys::Device,
    source: sys::Buffer,
    start: usize,
    count: usize,
    to: sys::Device,
    target: sys::Buffer,
    is_queued: &mut bool,
) -> sys::Status {
    // SAFETY: the host passes two open devices, and a buffer of each that has room for the elements.
    status(|| unsafe {
        let (from, to) = (&*from.get().backend, &*to.get().backend);
        let copy = PeerCopy::new(
            (from, source.get()),
            start..start + count,
            (to, target.get()),
        );
        *is_queued = asked.get().backend.copy_peer(&copy)?;
        Ok(())
    })
}

/// # Safety
/// The device is open.
unsafe fn interop<'a>(device: sys::Device) -> Result<&'a dyn Interop, Failure> {
    // SAFETY: the caller promised that the device is open.
    let interop = unsafe { device.get() }.backend.interop();
    interop.ok_or_else(|| Failure::new(sys::FAILED, "it shares no memory"))
}

pub unsafe extern "C" fn space(device: sys::Device, space: &mut sys::Space) -> bool {
    // SAFETY: the device is open.
    let found = boundary::or(None, || unsafe { interop(device) }.ok().map(Interop::space));
    found
        .map(|MemorySpace { kind, index }| *space = sys::Space { kind, index })
        .is_some()
}

pub unsafe extern "C" fn address(
    device: sys::Device,
    buffer: sys::Buffer,
    address: &mut u64,
) -> sys::Status {
    status(|| {
        // SAFETY: the device is open, and the buffer is alive.
        *address = unsafe { interop(device)?.address(buffer.get()) }?;
        Ok(())
    })
}

pub unsafe extern "C" fn import(
    device: sys::Device,
    dtype: sys::Dtype,
    address: u64,
    count: usize,
    owner: sys::Owner,
    imported: &mut sys::Memory,
) -> sys::Status {
    status(|| {
        let owner = Box::new(Borrowed(owner));
        // SAFETY: the elements lie at that address until their owner is released.
        let buffer =
            unsafe { interop(device)?.import(wire::dtype(dtype)?, address, count, owner) }?;
        *imported = handle::memory(Some(buffer));
        Ok(())
    })
}

pub unsafe extern "C" fn stream(device: sys::Device, stream: &mut usize) -> bool {
    // SAFETY: the device is open.
    let found = boundary::or(None, || unsafe { interop(device) }.ok()?.stream());
    found.map(|handle| *stream = handle).is_some()
}

pub unsafe extern "C" fn wait_for(device: sys::Device, producer: usize) -> sys::Status {
    // SAFETY: the host passes a live stream of this device.
    status(|| Ok(unsafe { interop(device)?.wait_for(Stream::from_raw(producer)) }?))
}

pub unsafe extern "C" fn signal(device: sys::Device, consumer: usize) -> sys::Status {
    // SAFETY: the host passes a live stream of this device.
    status(|| Ok(unsafe { interop(device)?.signal(Stream::from_raw(consumer)) }?))
}
