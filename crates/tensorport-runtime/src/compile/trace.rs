//! Recording what a function does to placeholders.
//!
//! Dispatch records only ops that the device accepts. It decomposes, simplifies or moves the
//! others as it would when running them, so a plan needs nothing more from a plugin.

use super::graph::{Graph, Node, Source, ValueId, View, Work};
use crate::dispatch::{Call, Tensors};
use crate::tensor::Storage;
use crate::{DType, Device, Error, Generator, Layout, Result, Tensor};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::Arc;

const FINISHED: &str = "this tensor is a placeholder from a trace that has ended; \
    return it from the compiled function to get its value";

thread_local! {
    static CURRENT: RefCell<Option<Arc<Trace>>> = const { RefCell::new(None) };
}

/// The storage of a tensor that has a fact but no values yet.
pub(crate) struct Placeholder {
    pub(crate) trace: Arc<Trace>,
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    value: ValueId,
}

impl Placeholder {
    pub(crate) fn why_unreadable(&self) -> &'static str {
        match self.trace.0.lock().is_some() {
            true => {
                "a traced tensor has no values yet; read the compiled function's results instead"
            }
            false => FINISHED,
        }
    }
}

/// A recording, until it is finished.
pub(crate) struct Trace(Mutex<Option<Recording>>);

#[derive(Default)]
struct Recording {
    graph: Graph,
    /// The value of each captured storage, by its address.
    constants: FxHashMap<usize, ValueId>,
}

impl Trace {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Recording::default()))))
    }

    /// The trace that this thread is making.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// Whether this thread is making one.
    pub(crate) fn is_active() -> bool {
        CURRENT.try_with(|current| current.borrow().is_some()).unwrap_or(false)
    }

    /// The trace that an op on `operands` belongs in, if it is not to run at once.
    pub(crate) fn of<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> Option<Arc<Self>> {
        let (is_active, mut may_change) = (Self::is_active(), false);
        for operand in operands {
            match &*operand.storage {
                Storage::Traced(placeholder) => return Some(placeholder.trace.clone()),
                // Somebody else may write it between calls, so nothing made from it is constant.
                Storage::Real(memory) => may_change |= is_active && memory.contents.is_shared(),
            }
        }
        may_change.then(Self::current).flatten()
    }

    /// Runs `body` with `trace` as this thread's.
    pub(super) fn within<T>(trace: Option<Arc<Self>>, body: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Trace>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(trace));
        body()
    }

    fn recording(&self) -> Result<MappedMutexGuard<'_, Recording>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut)
            .map_err(|_| Error::Trace { op: "compile", reason: FINISHED })
    }

    /// A dense placeholder for a value that no node computes.
    pub(super) fn source(
        self: &Arc<Self>,
        source: Source,
        layout: Layout,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let graph = &mut self.recording()?.graph;
        let value = graph.add_value(device, dtype, layout.numel(), source);
        Ok(self.tensor(graph, value, layout))
    }

    pub(crate) fn unfilled(
        self: &Arc<Self>,
        layout: Layout,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.source(Source::Unfilled, layout, dtype, device)
    }

    pub(crate) fn random_key(
        self: &Arc<Self>,
        generator: &Generator,
        device: &Device,
    ) -> Result<Tensor> {
        self.source(Source::RandomKey(generator.clone()), Layout::dense(&[2])?, DType::U32, device)
    }

    /// Records a call that its device accepts.
    pub(crate) fn record(
        self: &Arc<Self>,
        call: &Call<'_>,
        target: Option<&Tensor>,
    ) -> Result<Tensors> {
        let mut recording = self.recording()?;
        let inputs = call
            .inputs
            .iter()
            .map(|input| self.view(&mut recording, input))
            .collect::<Result<_>>()?;
        let base = target.map(|target| self.view(&mut recording, target)).transpose()?;
        let graph = &mut recording.graph;

        let (mut outputs, mut results) = (Vec::new(), Tensors::new());
        for output in call.outputs {
            let (len, layout) = match &base {
                Some(base) => (graph.values[base.value].len, base.layout.clone()),
                None => (output.layout.numel(), output.layout.clone()),
            };
            let value = graph.add_value(call.device, output.dtype, len, Source::Computed);
            outputs.push(View { value, layout: output.layout.clone() });
            results.push(self.tensor(graph, value, layout));
        }
        let work = Work::Kernel { op: call.op.clone(), scalars: call.scalars.to_vec() };
        let node = Node::new(work, inputs, outputs, base.map(|base| base.value));
        graph.nodes.push(Node { custom: call.custom.cloned(), ..node });
        Ok(results)
    }

    /// Records a copy of all of `tensor`'s storage to `device`, so that its other views can share it.
    pub(crate) fn transfer(self: &Arc<Self>, tensor: &Tensor, device: &Device) -> Result<Tensor> {
        let mut recording = self.recording()?;
        let from = self.view(&mut recording, tensor)?.value;
        let graph = &mut recording.graph;
        let len = graph.values[from].len;
        let to = graph.add_value(device, tensor.dtype(), len, Source::Computed);
        let node =
            Node::new(Work::Transfer, vec![graph.whole(from)?], vec![graph.whole(to)?], None);
        graph.nodes.push(node);
        Ok(self.tensor(graph, to, tensor.layout.clone()))
    }

    /// Notes that the kernels which `body` records stand in for one that `device` declined.
    pub(crate) fn hosted(
        &self,
        device: &Device,
        reason: String,
        body: impl FnOnce() -> Result<Tensors>,
    ) -> Result<Tensors> {
        let first = self.recording()?.graph.nodes.len();
        let results = body()?;
        for node in &mut self.recording()?.graph.nodes[first..] {
            if node.work != Work::Transfer {
                node.declined = Some((device.clone(), reason.clone()));
            }
        }
        Ok(results)
    }

    /// Ends the trace, whether or not the function succeeded, and gives its graph.
    pub(super) fn finish(self: &Arc<Self>, outputs: Result<Vec<Tensor>>) -> Result<Graph> {
        let mut recording = self.0.lock().take().unwrap_or_default();
        let outputs = outputs?
            .iter()
            .map(|output| self.view(&mut recording, output))
            .collect::<Result<_>>()?;
        Ok(Graph { outputs, ..recording.graph })
    }

    fn tensor(self: &Arc<Self>, graph: &Graph, value: ValueId, layout: Layout) -> Tensor {
        let (device, dtype) = (graph.values[value].device.clone(), graph.values[value].dtype);
        Tensor::new(
            Storage::Traced(Placeholder { trace: self.clone(), device, dtype, value }),
            layout,
        )
    }

    fn view(self: &Arc<Self>, recording: &mut Recording, tensor: &Tensor) -> Result<View> {
        let value = match &*tensor.storage {
            Storage::Traced(placeholder) if Arc::ptr_eq(&placeholder.trace, self) => {
                placeholder.value
            }
            Storage::Traced(_) => {
                let reason = "this tensor is a placeholder from another trace";
                return Err(Error::Trace { op: "compile", reason });
            }
            Storage::Real(_) => {
                let Recording { graph, constants } = recording;
                let value =
                    *constants.entry(Arc::as_ptr(&tensor.storage).addr()).or_insert_with(|| {
                        graph.add_value(
                            tensor.device(),
                            tensor.dtype(),
                            0,
                            Source::Constant(tensor.clone()),
                        )
                    });
                let len = &mut graph.values[value].len;
                *len = tensor.layout.span().end.max(*len);
                value
            }
        };
        Ok(View { value, layout: tensor.layout.clone() })
    }
}
