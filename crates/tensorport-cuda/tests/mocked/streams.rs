//! The mock's memory, streams and events. Work runs as late as it may, when something waits for it,
//! so a missing wait leaves wrong bytes.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};

const INVALID_HANDLE: i32 = 400;

/// A stream, and how much work it had been given.
type Point = (usize, usize);

enum Work {
    Upload(usize, Vec<u8>),
    Copy { to: usize, from: usize, bytes: usize },
    Wait(Point),
}

struct Stream {
    context: usize,
    done: usize,
    queued: VecDeque<Work>,
}

struct Driver {
    /// A handle is an index plus 1, here and among the events.
    streams: Vec<Stream>,
    events: Vec<(usize, Option<Point>)>,
    live_events: usize,
    /// Each allocation's context, by its address.
    allocations: BTreeMap<usize, usize>,
    peer_access: Vec<(usize, usize)>,
    copies_done: usize,
}

thread_local!(static CONTEXT: Cell<usize> = const { Cell::new(0) });

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: Mutex<Driver> = Mutex::new(Driver {
        streams: Vec::new(),
        events: Vec::new(),
        live_events: 0,
        allocations: BTreeMap::new(),
        peer_access: Vec::new(),
        copies_done: 0,
    });
    DRIVER.lock().unwrap()
}

impl Driver {
    fn queue(&mut self, stream: usize, work: Work) {
        self.streams[stream - 1].queued.push_back(work);
    }

    fn end_of(&self, stream: usize) -> Point {
        let Stream { done, queued, .. } = &self.streams[stream - 1];
        (stream, done + queued.len())
    }

    fn run_to(&mut self, (stream, count): Point) {
        while self.streams[stream - 1].done < count {
            match self.streams[stream - 1].queued.pop_front().unwrap() {
                Work::Upload(to, bytes) => copy(to, bytes.as_ptr() as usize, bytes.len()),
                Work::Copy { to, from, bytes } => {
                    copy(to, from, bytes);
                    self.copies_done += 1;
                }
                Work::Wait(point) => self.run_to(point),
            }
            self.streams[stream - 1].done += 1;
        }
    }

    fn context_of(&self, address: usize) -> usize {
        *self.allocations.range(..=address).next_back().unwrap().1
    }
}

fn copy(to: usize, from: usize, bytes: usize) {
    unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes) }
}

pub fn drain(stream: usize) {
    let mut driver = driver();
    let end = driver.end_of(stream);
    driver.run_to(end);
}

functions! {
    cuDevicePrimaryCtxRetain(out: &mut usize, device: i32) { *out = device as usize + 1 }
    cuCtxGetCurrent(out: &mut usize) { *out = CONTEXT.get() }
    cuCtxSetCurrent(context: usize) { CONTEXT.set(context) }
    cuCtxEnablePeerAccess(peer: usize) { driver().peer_access.push((CONTEXT.get(), peer)) }
    cuStreamCreate(out: &mut usize) {
        let streams = &mut driver().streams;
        streams.push(Stream { context: CONTEXT.get(), done: 0, queued: VecDeque::new() });
        *out = streams.len()
    }
    cuMemAlloc_v2(out: &mut usize, bytes: usize) {
        *out = (vec![0u8; bytes + 256].leak().as_mut_ptr() as usize).next_multiple_of(256);
        driver().allocations.insert(*out, CONTEXT.get());
    }
    cuMemcpyHtoDAsync_v2(to: usize, from: *const u8, bytes: usize, stream: usize) {
        let staged = unsafe { std::slice::from_raw_parts(from, bytes) }.to_vec();
        driver().queue(stream, Work::Upload(to, staged))
    }
    cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        drain(stream);
        copy(to, from, bytes)
    }
    cuEventCreate(out: &mut usize) {
        let mut driver = driver();
        driver.events.push((CONTEXT.get(), None));
        driver.live_events += 1;
        *out = driver.events.len()
    }
    cuEventDestroy_v2(event: usize) {
        let mut driver = driver();
        driver.events[event - 1].1 = None;
        driver.live_events -= 1
    }
    cuStreamWaitEvent(stream: usize, event: usize) {
        let mut driver = driver();
        let point = driver.events[event - 1].1.unwrap();
        driver.queue(stream, Work::Wait(point))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, stream: usize) -> i32 {
    let mut driver = driver();
    if driver.events[event - 1].0 != driver.streams[stream - 1].context {
        return INVALID_HANDLE;
    }
    driver.events[event - 1].1 = Some(driver.end_of(stream));
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: usize,
    to_context: usize,
    from: usize,
    from_context: usize,
    bytes: usize,
    stream: usize,
) -> i32 {
    let mut driver = driver();
    let contexts = (from_context, to_context);
    if (driver.context_of(from), driver.context_of(to)) != contexts
        || from_context != to_context && !driver.peer_access.contains(&contexts)
    {
        return INVALID_HANDLE;
    }
    driver.queue(stream, Work::Copy { to, from, bytes });
    0
}

#[unsafe(no_mangle)]
extern "C" fn mock_copies_done() -> usize {
    driver().copies_done
}

#[unsafe(no_mangle)]
extern "C" fn mock_live_events() -> usize {
    driver().live_events
}
