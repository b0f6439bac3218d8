//! Who is asked for a copy between two devices.

use crate::support::{floats, gpu_like, tensor};
use std::sync::{Arc, Mutex};
use tensorport_runtime::plugin::{Backend, Buffer, Offer, PeerCopy, Request};
use tensorport_runtime::{DType, Device, Error, Result, compile};

/// The devices that were asked, in order.
type Asked = Arc<Mutex<Vec<&'static str>>>;

struct Peer {
    name: &'static str,
    inner: Device,
    answer: Result<bool>,
    asked: Asked,
}

// SAFETY: buffers and kernels are the inner backend's.
unsafe impl Backend for Peer {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.inner.backend().alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffer is the inner backend's.
        unsafe { self.inner.backend().write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the buffer is the inner backend's.
        unsafe { self.inner.backend().read(buffer, start, bytes) }
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        self.inner.backend().prepare(request)
    }

    unsafe fn copy_peer(&self, copy: &PeerCopy<'_>) -> Result<bool> {
        self.asked.lock().unwrap().push(self.name);
        if self.answer == Ok(true) {
            let mut bytes = vec![0; copy.source.dtype().bytes_for(copy.elements.len())];
            // SAFETY: each buffer is its backend's, and has room for the elements.
            unsafe {
                copy.from
                    .read(copy.source, copy.elements.start, &mut bytes)?;
                copy.to.write(copy.target, &bytes)?;
            }
        }
        self.answer.clone()
    }
}

/// The devices `from` and `to`, which give these answers.
fn pair([from, to]: [Result<bool>; 2]) -> ([Device; 2], Asked) {
    let asked = Asked::default();
    let open = |(name, answer): (&'static str, _)| {
        let (inner, asked) = (gpu_like(|_| true), asked.clone());
        let info = inner.info().clone();
        let peer = Peer {
            name,
            inner,
            answer,
            asked,
        };
        Device::from_backend(name.parse().unwrap(), info, Arc::new(peer))
    };
    ([("from", from), ("to", to)].map(open), asked)
}

#[test]
fn the_source_is_asked_then_the_target_and_the_host_comes_last() -> Result<()> {
    let cases = [
        ([true, true], &["from"][..], (1, 0)),
        ([false, true], &["from", "to"], (1, 0)),
        ([false, false], &["from", "to"], (0, 1)),
    ];
    for (answers, order, (direct, hosted)) in cases {
        for is_compiled in [false, true] {
            let ([from, to], asked) = pair(answers.map(Ok));
            let x = tensor(&[1f32, 2., 3., 4.], &[4], &from).narrow(0, 1, 3)?;
            let far = to.clone();
            let moved = match is_compiled {
                true => compile(move |x| Ok(vec![x[0].to_device(&far)?])).call([x])?,
                false => vec![x.to_device(&to)?],
            };
            assert_eq!(*asked.lock().unwrap(), order);
            assert_eq!(to.counters().peer_copies, direct);
            assert_eq!(from.counters().downloads, hosted);
            assert_eq!(to.counters().uploads, hosted);
            assert_eq!(floats(&moved[0]), [2., 3., 4.]);
        }
    }
    Ok(())
}

#[test]
fn a_failure_is_no_refusal() {
    let failure = Error::backend("from", "the link is down");
    let ([from, to], _) = pair([Err(failure.clone()), Ok(true)]);
    let moved = tensor(&[1f32], &[1], &from).to_device(&to);
    assert_eq!(moved.unwrap_err(), failure);
}

#[test]
fn a_bad_index_spoils_the_copy_too() -> Result<()> {
    let ([from, to], _) = pair([Ok(true), Ok(true)]);
    let spoiled = tensor(&[1f32], &[1], &from).index_select(0, &tensor(&[5i64], &[1], &from))?;
    let read = spoiled.to_device(&to)?.add(1.0)?.to_vec::<f32>();
    assert!(matches!(read, Err(Error::IndexOutOfRange { .. })));
    let lent = spoiled.into_dlpack(None);
    assert!(matches!(lent, Err(Error::IndexOutOfRange { .. })));
    Ok(())
}

#[test]
fn a_device_without_addresses_says_so() {
    let lent = tensor(&[1f32], &[1], &gpu_like(|_| true)).into_dlpack(None);
    assert!(matches!(lent, Err(Error::Unsupported { .. })));
}
