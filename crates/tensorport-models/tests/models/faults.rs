//! A device fails at each of its calls in turn, while a model is loaded and run.

use crate::support::{TinyLlama, sample_on};
use serde_json::json;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport::plugin::{Backend, Buffer, Kernel, Launch, Offer, Region, Replay, Request};
use tensorport::{DType, Device, DeviceOptions, Error, Result};
use tensorport_conformance::open_or_skip;
use tensorport_models::{self as models, GenerateOptions, LanguageModel};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Alloc,
    Write,
    Prepare,
    Launch,
    Read,
    Sync,
}

/// Fails one call: the one of this kind that comes after `spared` others.
struct Fuse {
    kind: Call,
    spared: usize,
    seen: AtomicUsize,
}

impl Fuse {
    fn pass(&self, call: Call) -> Result<()> {
        match call == self.kind && self.seen.fetch_add(1, Relaxed) == self.spared {
            true => Err(planted()),
            false => Ok(()),
        }
    }
}

fn planted() -> Error {
    Error::backend("failing", "as planned")
}

/// A backend, a kernel or a recording, behind a fuse.
struct Failing<T>(T, Arc<Fuse>);

// SAFETY: buffers and kernels are the inner backend's.
unsafe impl Backend for Failing<Arc<dyn Backend>> {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.1
            .pass(Call::Alloc)
            .and_then(|()| self.0.alloc(dtype, len))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffers are the inner backend's.
        self.1
            .pass(Call::Write)
            .and_then(|()| unsafe { self.0.write(buffer, bytes) })
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the buffers are the inner backend's.
        self.1
            .pass(Call::Read)
            .and_then(|()| unsafe { self.0.read(buffer, start, bytes) })
    }

    fn sync(&self) -> Result<()> {
        self.1.pass(Call::Sync).and_then(|()| self.0.sync())
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        self.1.pass(Call::Prepare)?;
        Ok(match self.0.prepare(request)? {
            Offer::Kernel(kernel) => Offer::kernel(Failing(kernel, self.1.clone())),
            declined => declined,
        })
    }

    unsafe fn record(
        &self,
        launches: &[(&dyn Kernel, Launch<'_>)],
    ) -> Result<Option<Box<dyn Replay>>> {
        fn inner(kernel: &dyn Kernel) -> &dyn Kernel {
            &*(kernel as &dyn Any)
                .downcast_ref::<Failing<Arc<dyn Kernel>>>()
                .unwrap()
                .0
        }
        self.1.pass(Call::Prepare)?;
        let launches = Vec::from_iter(launches.iter().map(|&(kernel, it)| (inner(kernel), it)));
        // SAFETY: these are the caller's launches, with the inner backend's own kernels.
        let recording = unsafe { self.0.record(&launches)? };
        Ok(recording.map(|recording| Box::new(Failing(recording, self.1.clone())) as _))
    }
}

impl Kernel for Failing<Arc<dyn Kernel>> {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the launch suits the inner kernel.
        self.1
            .pass(Call::Launch)
            .and_then(|()| unsafe { self.0.launch(launch) })
    }

    fn compile(&self) -> Result<()> {
        self.1.pass(Call::Prepare).and_then(|()| self.0.compile())
    }

    fn scratch(&self, is_packed: bool) -> &[usize] {
        self.0.scratch(is_packed)
    }

    fn packed_regions(&self, input: usize) -> Result<Vec<Region>> {
        self.0.packed_regions(input)
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        self.0.packing(input)
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        // SAFETY: the buffer suits the inner kernel.
        self.1
            .pass(Call::Alloc)
            .and_then(|()| unsafe { self.0.pack(input, buffer) })
    }
}

impl Replay for Failing<Box<dyn Replay>> {
    unsafe fn replay(&self) -> Result<()> {
        // SAFETY: this is the inner backend's recording, whose buffers the runtime keeps alive and
        // idle.
        self.1
            .pass(Call::Launch)
            .and_then(|()| unsafe { self.0.replay() })
    }
}

/// Loads the model unless an earlier run did, and gives the logits of enough steps for a replay.
fn run(
    files: &TinyLlama,
    model: &mut Option<LanguageModel>,
    device: &Device,
) -> models::Result<Vec<Vec<f32>>> {
    let model = match model {
        Some(model) => model,
        None => model.insert(files.load_on(device)?),
    };
    let (mut conversation, options) = (model.conversation(), GenerateOptions::new().max_tokens(4));
    let pieces = conversation.generate("w1 w2 w3", &options)?;
    let logits = pieces
        .map(|piece| Ok(piece?.logits.to_vec()?))
        .collect::<models::Result<_>>()?;
    device.sync()?;
    Ok(logits)
}

fn fail_every_call(name: &str) {
    let Some(inner) = open_or_skip(name, &DeviceOptions::new()) else {
        return;
    };
    // A GPU prepares a step of each length that the context allows.
    let files = TinyLlama::new();
    files.configure(json!({"max_position_embeddings": 8}));
    let expected = run(&files, &mut None, &inner).unwrap();
    assert_eq!(expected.len(), 4);
    let fused = |kind, spared| {
        let seen = 0.into();
        let fuse = Arc::new(Fuse { kind, spared, seen });
        let backend = Arc::new(Failing(inner.backend().clone(), fuse.clone()));
        let device = Device::from_backend(inner.name().clone(), inner.info().clone(), backend);
        (fuse, device)
    };

    for kind in [
        Call::Alloc,
        Call::Write,
        Call::Prepare,
        Call::Launch,
        Call::Read,
        Call::Sync,
    ] {
        let (counter, device) = fused(kind, usize::MAX);
        assert_eq!(run(&files, &mut None, &device).unwrap(), expected);
        let calls = counter.seen.load(Relaxed);
        assert!(calls > 0, "{name} has no {kind:?}");
        for spared in sample_on(&inner).pick(0..calls) {
            let (fuse, device) = fused(kind, spared);
            let (mut model, place) = (None, format!("{kind:?} {spared} on {name}"));
            match run(&files, &mut model, &device) {
                Err(models::Error::Runtime(error)) => assert_eq!(error, planted(), "{place}"),
                other => panic!("{place} became {other:?}"),
            }
            assert_eq!(
                run(&files, &mut model, &device).unwrap(),
                expected,
                "after {place}"
            );
            drop(model);
            assert_eq!(device.memory().live, 0, "{place} leaked memory");
            drop(device);
            assert_eq!(
                Arc::strong_count(&fuse),
                1,
                "{place} leaked the device or a kernel"
            );
        }
    }
}

#[test]
fn cpu() {
    fail_every_call("cpu");
}

#[test]
fn cuda() {
    fail_every_call("cuda");
}

#[test]
fn wgpu() {
    fail_every_call("wgpu");
}
