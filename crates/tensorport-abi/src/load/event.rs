//! A queued read as a future.
//!
//! The plugin gets a number in place of a waker, so that it owns nothing and may wake too late.

use super::device::Device;
use crate::{sys, wire};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::{future::poll_fn, sync::Arc};
use tensorport_core::Result;

static WAITING: Mutex<BTreeMap<u64, Waker>> = Mutex::new(BTreeMap::new());

pub extern "C" fn wake(token: u64) {
    let waker = WAITING.lock().remove(&token);
    let _ = wire::contain(|| waker.map(Waker::wake));
}

pub struct Event {
    device: Arc<Device>,
    handle: sys::Event,
    token: u64,
    size: usize,
}

impl Event {
    /// Queues a read of `size` bytes.
    ///
    /// # Safety
    /// The table has `read_start`, and the buffer is the device's and holds those bytes.
    pub unsafe fn start(
        device: &Arc<Device>,
        buffer: sys::Buffer,
        start: usize,
        size: usize,
    ) -> Result<Self> {
        static NEXT_TOKEN: AtomicU64 = AtomicU64::new(0);
        let mut handle = sys::Event::default();
        // SAFETY: the caller promised that the buffer holds those bytes.
        unsafe {
            attempt!(
                device.table,
                read_start(device.handle, buffer, start, size, &mut handle)
            )
        }?;
        let (device, token) = (device.clone(), NEXT_TOKEN.fetch_add(1, Relaxed));
        Ok(Self {
            device,
            handle,
            token,
            size,
        })
    }

    pub async fn bytes(self) -> Result<Vec<u8>> {
        let (mut bytes, table) = (vec![0; self.size], self.device.table);
        let done = poll_fn(|context| {
            let _previous = WAITING.lock().insert(self.token, context.waker().clone());
            let (target, mut is_done) = (bytes.as_mut_ptr(), false);
            // SAFETY: `bytes` has the read's size, and a finished future is not polled again.
            match unsafe {
                attempt!(
                    table,
                    event_poll(self.handle, self.token, target, &mut is_done)
                )
            } {
                Ok(()) if !is_done => Poll::Pending,
                result => Poll::Ready(result),
            }
        });
        done.await.map(|()| bytes)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Dropping a waker may drop a task that has an event, so it must outlive the lock.
        let _waker = WAITING.lock().remove(&self.token);
        // SAFETY: this was the handle's one owner.
        unsafe { call!(self.device.table, event_free(self.handle)) }
    }
}
