//! A backend's future as an event.

use super::boundary::status;
use super::handle::{Handle, HostWake, Reading};
use crate::sys;
use crate::wire::failure::Failure;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

pub unsafe extern "C" fn read_start(
    device: sys::Device,
    buffer: sys::Buffer,
    start: usize,
    size: usize,
    event: &mut sys::Event,
) -> sys::Status {
    // SAFETY: the host passes this device's buffer, and whole elements that it holds.
    status(|| unsafe {
        let (device, buffer) = (device.get(), buffer.get());
        let elements = start..start + size / buffer.dtype().bytes_for(1);
        let bytes = device.backend.read_async(buffer, elements);
        *event = Handle::new(Reading {
            bytes,
            size,
            wake: device.wake,
        });
        Ok(())
    })
}

struct Token(HostWake, u64);

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        if let Self(Some(wake), token) = *self {
            // SAFETY: the host takes any token, at any time.
            unsafe { wake(token) }
        }
    }
}

pub unsafe extern "C" fn poll(
    event: sys::Event,
    token: u64,
    target: *mut u8,
    is_done: &mut bool,
) -> sys::Status {
    status(|| {
        // SAFETY: the event is alive, and one thread polls it at a time.
        let reading = unsafe { &mut *event.pointer() };
        let waker = Waker::from(Arc::new(Token(reading.wake, token)));
        if let Poll::Ready(bytes) = reading
            .bytes
            .as_mut()
            .poll(&mut Context::from_waker(&waker))
        {
            let bytes = bytes?;
            if bytes.len() != reading.size {
                return Err(Failure::new(
                    sys::FAILED,
                    "a read gave the wrong number of bytes",
                ));
            }
            // SAFETY: the host passes room for the read's size.
            unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            *is_done = true;
        }
        Ok(())
    })
}
