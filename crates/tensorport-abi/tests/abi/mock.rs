//! A Rust plugin with every optional power, over the CPU's memory and kernels.

use parking_lot::Mutex;
use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::{future::poll_fn, ops::Range};
use tensorport_core::graph::{Graph, Operation};
use tensorport_core::*;
use tensorport_cpu as _;
use tensorport_runtime::{Compiled, Device, Module, Tensor};

/// What a test can see of, and do to, one open device.
#[derive(Default)]
pub struct Controls {
    /// The methods that were called, in order.
    pub calls: Mutex<Vec<&'static str>>,
    /// The method that panics.
    pub panics_in: Mutex<&'static str>,
    /// What `sync` gives.
    pub failure: Mutex<Option<Error>>,
    /// A read ends at the poll after the one that put its waker here.
    pub reader: Mutex<Option<Waker>>,
}

impl Controls {
    fn enter(&self, method: &'static str) {
        self.calls.lock().push(method);
        assert_ne!(*self.panics_in.lock(), method, "as it was told to");
    }

    pub fn count(&self, method: &str) -> usize {
        self.calls.lock().iter().filter(|it| **it == method).count()
    }
}

thread_local! {
    /// Those of the next device that this thread opens.
    pub static NEXT: RefCell<Arc<Controls>> = RefCell::default();
}

pub fn description() -> DeviceInfo {
    let mut info = DeviceInfo::new("a mock", DeviceClass::IntegratedGpu);
    (info.memory, info.identity) = (Some(1 << 40), Some("0000:01:00.0".into()));
    (info.emulated_dtypes, info.host_dtypes) = (vec![DType::BF16], vec![DType::U64, DType::F64]);
    info.preferred_float = DType::F16;
    info.limits.insert("lanes".into(), u64::MAX);
    info.notes = vec!["one".into(), "två".into()];
    info
}

struct Mock;

register_plugin!(Mock);

impl Plugin for Mock {
    fn name(&self) -> &'static str {
        "mock"
    }

    fn is_automatic(&self) -> bool {
        false
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        Ok(vec![description()])
    }

    fn open(&self, _: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        options.allow_only(&["graphs"])?;
        let controls = NEXT.take();
        controls.enter("open");
        let takes_graphs = options.get("graphs")?.unwrap_or(false);
        Ok(Arc::new(Queue {
            cpu: Device::open("cpu")?,
            controls,
            takes_graphs,
        }))
    }
}

struct Queue {
    cpu: Device,
    controls: Arc<Controls>,
    takes_graphs: bool,
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.controls.enter("close");
    }
}

// SAFETY: its buffers and kernels are the CPU's.
unsafe impl Backend for Queue {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.controls.enter("alloc");
        self.cpu.backend().alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        self.controls.enter("write");
        // SAFETY: the buffer is the CPU's.
        unsafe { self.cpu.backend().write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.controls.enter("read");
        // SAFETY: the buffer is the CPU's.
        unsafe { self.cpu.backend().read(buffer, start, bytes) }
    }

    unsafe fn read_async(
        &self,
        buffer: &Buffer,
        elements: Range<usize>,
    ) -> BoxFuture<'static, Result<Vec<u8>>> {
        // SAFETY: the buffer is the CPU's.
        let mut bytes = unsafe { self.cpu.backend().read_async(buffer, elements) };
        let (controls, mut has_waited) = (self.controls.clone(), false);
        Box::pin(poll_fn(move |context| {
            controls.enter("poll");
            if std::mem::replace(&mut has_waited, true) {
                return bytes.as_mut().poll(context);
            }
            *controls.reader.lock() = Some(context.waker().clone());
            Poll::Pending
        }))
    }

    fn sync(&self) -> Result<()> {
        self.controls.enter("sync");
        self.controls.failure.lock().take().map_or(Ok(()), Err)
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        self.controls.enter("prepare");
        Ok(match self.cpu.backend().prepare(request)? {
            Offer::Kernel(inner) => Offer::kernel(Queued {
                inner,
                cpu: self.cpu.clone(),
                controls: self.controls.clone(),
            }),
            declined => declined,
        })
    }

    fn info(&self) -> Option<DeviceInfo> {
        let mut info = description();
        info.graphs_only = true;
        self.takes_graphs.then_some(info)
    }

    fn graph_compiler(&self) -> Option<&dyn GraphCompiler> {
        self.takes_graphs.then_some(self)
    }

    unsafe fn copy_peer(&self, copy: &PeerCopy<'_>) -> Result<bool> {
        if ![copy.from, copy.to]
            .iter()
            .all(|&it| (it as &dyn Any).is::<Self>())
        {
            return Ok(false);
        }
        self.controls.enter("copy_peer");
        let mut bytes = vec![0; copy.source.dtype().bytes_for(copy.elements.len())];
        // SAFETY: both buffers are the CPU's, and have room for the elements.
        unsafe {
            self.cpu
                .backend()
                .read(copy.source, copy.elements.start, &mut bytes)?;
            self.cpu.backend().write(copy.target, &bytes).map(|()| true)
        }
    }

    unsafe fn record(
        &self,
        launches: &[(&dyn Kernel, Launch<'_>)],
    ) -> Result<Option<Box<dyn Replay>>> {
        self.controls.enter("record");
        if self.takes_graphs {
            return Ok(None);
        }
        let keep = |buffers: &[&Buffer]| buffers.iter().copied().cloned().collect();
        let step = |&(kernel, launch): &(&dyn Kernel, Launch<'_>)| Step {
            kernel: (kernel as &dyn Any)
                .downcast_ref::<Queued>()
                .unwrap()
                .clone(),
            request: launch.request().clone(),
            buffers: [keep(launch.inputs()), keep(launch.outputs())],
            scalars: launch.scalars().into(),
            scratch: launch.scratch().into(),
        };
        Ok(Some(Box::new(Recording(
            launches.iter().map(step).collect(),
        ))))
    }
}

#[derive(Clone)]
struct Queued {
    inner: Arc<dyn Kernel>,
    cpu: Device,
    controls: Arc<Controls>,
}

impl Kernel for Queued {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        self.controls.enter("launch");
        let lent = Vec::from_iter(launch.scratch().iter().map(|it| it.capacity() * 4));
        assert!(lent[0] >= 64 && lent[1] >= 4096, "{lent:?}");
        // SAFETY: the launch suits the CPU's kernel, and a status is the CPU's buffer of a u32.
        unsafe {
            match (
                self.inner.launch(&launch.with_scratch(&[])),
                launch.status(),
            ) {
                (Err(Error::IndexOutOfRange { .. }), Some(status)) => {
                    self.cpu.backend().write(status, &1u32.to_ne_bytes())
                }
                (result, _) => result,
            }
        }
    }

    fn compile(&self) -> Result<()> {
        self.controls.enter("compile");
        Ok(())
    }

    fn is_compiled(&self) -> bool {
        self.controls.count("compile") > 0
    }

    fn scratch(&self, _: bool) -> &[usize] {
        &[64, 4096]
    }
}

struct Step {
    kernel: Queued,
    request: Request,
    buffers: [Vec<Buffer>; 2],
    scalars: Vec<Scalar>,
    scratch: Vec<Buffer>,
}

struct Recording(Vec<Step>);

impl Replay for Recording {
    unsafe fn replay(&self) -> Result<()> {
        self.0[0].kernel.controls.enter("replay");
        self.0.iter().try_for_each(|step| {
            let [inputs, outputs] = step.buffers.each_ref().map(Vec::from_iter);
            let launch = Launch::new(&step.request, &inputs, &outputs);
            let launch = launch
                .with_scalars(&step.scalars)
                .with_scratch(&step.scratch);
            // SAFETY: it is the launch that was recorded.
            unsafe { step.kernel.launch(&launch) }
        })
    }
}

impl GraphCompiler for Queue {
    fn claim(&self, graph: &Graph) -> Result<Vec<Claim>> {
        self.controls.enter("claim");
        let claims = graph.nodes().iter().map(|node| match node.operation {
            Operation::Compute(Op::Sort { .. }, _) => Claim::Declined("it cannot sort".into()),
            _ => Claim::Claimed,
        });
        Ok(claims.collect())
    }

    unsafe fn compile(&self, subgraph: &Graph, buffers: &[&Buffer]) -> Result<Arc<dyn Kernel>> {
        self.controls.enter("subgraph");
        let mut parameters = BTreeMap::new();
        for ((name, fact), &buffer) in subgraph.parameters().zip(buffers) {
            let layout = Layout::dense(&fact.shape(Bindings::NONE)?)?;
            // SAFETY: the buffer is the CPU's, and nothing writes it.
            let tensor = unsafe { Tensor::from_buffer(buffer.clone(), layout, &self.cpu) }?;
            parameters.insert(name.into(), tensor);
        }
        let function = Module::new(subgraph.clone(), &parameters, &self.cpu)?.compile();
        Ok(Arc::new(Subgraph(function, self.cpu.clone())))
    }
}

struct Subgraph(Compiled, Device);

impl Kernel for Subgraph {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let Self(function, cpu) = self;
        let inputs = launch.inputs().iter().zip(&launch.request().inputs);
        // SAFETY: every buffer is the CPU's, and each output has room for its result.
        unsafe {
            let inputs = inputs
                .map(|(&it, operand)| Tensor::from_buffer(it.clone(), operand.layout.clone(), cpu));
            let results = function.call(inputs.collect::<Result<Vec<_>>>()?)?;
            (results.iter().zip(launch.outputs()))
                .try_for_each(|(result, output)| cpu.backend().write(output, &result.to_bytes()?))
        }
    }
}
