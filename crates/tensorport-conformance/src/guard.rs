//! A backend around another, which poisons fresh memory and notices writes past an output's end.

use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use tensorport_core::graph::Graph;
use tensorport_core::{
    Backend, Buffer, Claim, DType, Error, GraphCompiler, Kernel, Launch, Offer, Request, Result,
};

/// The elements after each buffer: more than the widest vector that a kernel might overrun by.
const GUARD_LEN: usize = 80;

/// How much memory may wait for inspection. Inspecting waits for the queue, so it is put off.
const PENDING_BYTES: usize = 32 << 20;

/// `len` valid elements that no kernel would write by chance. As floats they are NaN, so that
/// reading them spoils a result too.
fn poison(dtype: DType, len: usize) -> Vec<u8> {
    let pattern = if dtype == DType::Bool {
        [1, 0]
    } else {
        0xFFF5_u16.to_ne_bytes()
    };
    let size = dtype.bytes_for(len);
    let mut bytes = pattern.repeat(size.div_ceil(2));
    bytes.truncate(size);
    bytes
}

/// A buffer of the inner backend, longer than was asked for.
struct Guarded {
    inner: Buffer,
    /// The bytes at its start that writes and kernels were entitled to.
    used: AtomicUsize,
    pending: AtomicBool,
}

fn inner(buffer: &Buffer) -> Result<&Buffer> {
    Ok(&buffer.downcast::<Guarded>()?.inner)
}

/// The outputs that have not been inspected yet, the first overrun among those that have, and all
/// that the backend was asked to prepare.
#[derive(Default)]
struct Ledger {
    pending: Vec<(Buffer, String)>,
    pending_bytes: usize,
    overrun: Option<String>,
    requests: Vec<Request>,
}

/// Serves one thread, so that nothing writes a buffer while it is inspected.
#[derive(Clone)]
pub(crate) struct Guard {
    backend: Arc<dyn Backend>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Guard {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            ledger: Arc::default(),
        }
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.ledger.lock().requests)
    }

    /// Describes the first write out of bounds since the last call, if there was one.
    pub fn take_overrun(&self) -> Result<Option<String>> {
        let mut ledger = self.ledger.lock();
        self.inspect(&mut ledger)?;
        Ok(ledger.overrun.take())
    }

    fn watch(&self, launch: &Launch<'_>) -> Result<()> {
        let mut ledger = self.ledger.lock();
        let Request { op, outputs, .. } = launch.request();
        for (&buffer, output) in launch.outputs().iter().zip(outputs) {
            let guarded = buffer.downcast::<Guarded>()?;
            let end = output.dtype.bytes_for(output.layout.span().end);
            let slack = if op.updates_output() { 1 } else { 4 };
            guarded.used.fetch_max(end.next_multiple_of(slack), Relaxed);
            if !guarded.pending.swap(true, Relaxed) {
                ledger.pending_bytes += buffer.dtype().bytes_for(buffer.capacity());
                ledger.pending.push((buffer.clone(), op.name().to_owned()));
            }
        }
        if ledger.pending_bytes > PENDING_BYTES {
            self.inspect(&mut ledger)
        } else {
            Ok(())
        }
    }

    fn inspect(&self, ledger: &mut Ledger) -> Result<()> {
        ledger.pending_bytes = 0;
        for (buffer, op) in std::mem::take(&mut ledger.pending) {
            let guarded = buffer.downcast::<Guarded>()?;
            guarded.pending.store(false, Relaxed);
            let dtype = buffer.dtype();
            // The pattern repeats every two bytes, so the comparison starts on an even element.
            let start = guarded.used.load(Relaxed) / dtype.bytes_for(1);
            let expected = poison(dtype, buffer.capacity() + GUARD_LEN - start / 2 * 2);
            let expected = &expected[dtype.bytes_for(start % 2)..];
            let mut found = vec![0; expected.len()];
            // SAFETY: `alloc` wrote every element of the inner buffer, the range ends where that
            // buffer does, and only this thread uses it.
            unsafe { self.backend.read(&guarded.inner, start, &mut found)? };
            if let Some(byte) = found.iter().zip(expected).position(|(a, b)| a != b) {
                let at = start + byte / dtype.bytes_for(1);
                let message = format!(
                    "a {op} kernel wrote past the end of its output: element {at} of a {dtype} \
                     buffer in which it may write {start}"
                );
                ledger.overrun.get_or_insert(message);
            }
        }
        Ok(())
    }
}

// SAFETY: buffers are the inner backend's with margins, and kernels are its answers to the request.
unsafe impl Backend for Guard {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        let inner = self.backend.alloc(dtype, len.saturating_add(GUARD_LEN))?;
        // SAFETY: the buffer is the inner backend's and new, and the poison fills it exactly.
        unsafe {
            self.backend
                .write(&inner, &poison(dtype, len + GUARD_LEN))?
        };
        Ok(Buffer::new(
            dtype,
            len,
            Guarded {
                inner,
                used: 0.into(),
                pending: false.into(),
            },
        ))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        let guarded = buffer.downcast::<Guarded>()?;
        // A write leaves the rest of a buffer undefined, so the poison is written with it.
        let mut whole = poison(buffer.dtype(), buffer.capacity() + GUARD_LEN);
        whole[..bytes.len()].copy_from_slice(bytes);
        guarded.used.store(bytes.len(), Relaxed);
        // SAFETY: `bytes` and the poison are valid elements that fill the inner buffer exactly, and
        // only this thread uses it.
        unsafe { self.backend.write(&guarded.inner, &whole) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the inner buffer is longer than the outer one, and `alloc` wrote all of it.
        unsafe { self.backend.read(inner(buffer)?, start, bytes) }
    }

    fn sync(&self) -> Result<()> {
        self.backend.sync()
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        self.ledger.lock().requests.push(request.clone());
        Ok(match self.backend.prepare(request)? {
            Offer::Kernel(kernel) => Offer::kernel(GuardedKernel {
                kernel,
                guard: self.clone(),
            }),
            other => other,
        })
    }

    fn graph_compiler(&self) -> Option<&dyn GraphCompiler> {
        self.backend.graph_compiler().map(|_| self as _)
    }
}

impl Guard {
    fn compiler(&self) -> Result<&dyn GraphCompiler> {
        let gone = || Error::backend("the device", "its graph compiler has gone");
        self.backend.graph_compiler().ok_or_else(gone)
    }
}

impl GraphCompiler for Guard {
    fn claim(&self, graph: &Graph) -> Result<Vec<Claim>> {
        self.compiler()?.claim(graph)
    }

    unsafe fn compile(&self, subgraph: &Graph, parameters: &[&Buffer]) -> Result<Arc<dyn Kernel>> {
        let parameters: Vec<_> = parameters
            .iter()
            .map(|it| inner(it))
            .collect::<Result<_>>()?;
        // SAFETY: each inner buffer is the inner backend's, and starts with the outer one's elements.
        let kernel = unsafe { self.compiler()?.compile(subgraph, &parameters)? };
        let guard = self.clone();
        Ok(Arc::new(GuardedKernel { kernel, guard }))
    }
}

struct GuardedKernel {
    kernel: Arc<dyn Kernel>,
    guard: Guard,
}

impl Kernel for GuardedKernel {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let inputs: Vec<_> = launch
            .inputs()
            .iter()
            .copied()
            .map(inner)
            .collect::<Result<_>>()?;
        let outputs: Vec<_> = launch
            .outputs()
            .iter()
            .copied()
            .map(inner)
            .collect::<Result<_>>()?;
        let scratch = launch.scratch().iter().map(|buffer| inner(buffer).cloned());
        let scratch: Vec<_> = scratch.collect::<Result<_>>()?;
        let unwrapped = Launch::new(launch.request(), &inputs, &outputs)
            .with_scratch(&scratch)
            .with_scalars(launch.scalars())
            .with_status(launch.status().map(inner).transpose()?);
        // SAFETY: it is the caller's launch, with each buffer replaced by the longer one inside it.
        let launched = unsafe { self.kernel.launch(&unwrapped) };
        self.guard.watch(launch).and(launched)
    }

    fn compile(&self) -> Result<()> {
        self.kernel.compile()
    }

    fn is_compiled(&self) -> bool {
        self.kernel.is_compiled()
    }

    fn scratch(&self, is_packed: bool) -> &[usize] {
        self.kernel.scratch(is_packed)
    }
}
