//! Recording the kernels that dispatch chooses for ops on placeholders.
//!
//! Only ops that the device accepts arrive here. Dispatch decomposes, simplifies or moves the
//! others as it would when running them, so a plan needs nothing more from a plugin.

use super::kernel_graph::{Access, KernelGraph, Node, Provenance, Scalars, ValueId, Work};
use crate::device::Prepared;
use crate::partition::Residency;
use crate::tensor::{self, Lineage, Memory, Placeholder, Recorder, Storage, Tensors};
use crate::trace::Tracer;
use crate::{DType, Device, Generator, Layout, Result, Scalar, Tensor, TensorFact};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A recording, until it is finished.
pub(crate) struct Lowering(Mutex<Option<Recording>>);

#[derive(Default)]
struct Recording {
    graph: KernelGraph,
    /// The value of each captured storage, by its address.
    constants: FxHashMap<usize, ValueId>,
    residency: Residency,
}

impl Recorder for Lowering {
    fn is_finished(&self) -> bool {
        self.0.lock().is_none()
    }
}

impl Lowering {
    /// The kernels that `function` takes, on dense placeholders like `inputs`. There is room for
    /// `capacity` of them at first.
    pub(super) fn run(
        inputs: &[Tensor],
        capacity: usize,
        function: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<KernelGraph> {
        let mut recording = Recording::default();
        recording.graph.nodes.reserve(capacity);
        recording.graph.values.reserve(capacity);
        let this = Arc::new(Self(Mutex::new(Some(recording))));
        let placeholder = |like: &Tensor| {
            this.source(
                Provenance::Input,
                Layout::dense(like.shape())?,
                like.dtype(),
                like.device(),
            )
        };
        let inputs = inputs.iter().map(placeholder).collect::<Result<_>>()?;
        let outputs = tensor::recording(Some(this.clone()), || function(inputs));
        let mut recording = this.0.lock().take().unwrap_or_default();
        let outputs = outputs?;
        let outputs = outputs
            .iter()
            .map(|it| this.view(&mut recording, it))
            .collect::<Result<_>>()?;
        Ok(KernelGraph {
            outputs,
            ..recording.graph
        })
    }

    /// The lowering in which an op on `operands` belongs, if it is not to run at once.
    #[inline]
    pub(super) fn of<'a>(
        operands: impl IntoIterator<Item = &'a Tensor, IntoIter: Clone>,
    ) -> Option<Arc<Self>> {
        tensor::recorder_of(operands)
    }

    /// Whether this thread is lowering a graph.
    pub(crate) fn is_current() -> bool {
        tensor::current_recorder::<Self>().is_some()
    }

    fn recording(&self) -> Result<MappedMutexGuard<'_, Recording>> {
        MutexGuard::try_map(self.0.lock(), Option::as_mut).map_err(|_| Placeholder::FINISHED)
    }

    /// A dense placeholder for a value that no node computes.
    fn source(
        self: &Arc<Self>,
        source: Provenance,
        layout: Layout,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let graph = &mut self.recording()?.graph;
        let value = graph.add_value(device, dtype, layout.numel(), source);
        Ok(self.tensor(graph, value, layout))
    }

    pub(crate) fn random_key(
        self: &Arc<Self>,
        generator: &Generator,
        device: &Device,
    ) -> Result<Tensor> {
        self.source(
            Provenance::RandomKey(generator.clone()),
            Layout::dense(&[2])?,
            DType::U32,
            device,
        )
    }

    /// A placeholder for a tensor that may be real.
    fn capture(self: &Arc<Self>, tensor: &Tensor) -> Result<Tensor> {
        let mut recording = self.recording()?;
        let Access { value, layout } = self.view(&mut recording, tensor)?;
        if let Storage::Real(memory) = &*tensor.storage {
            // A transfer of the placeholder must serve later views too.
            recording.graph.values[value].len = memory.contents.len();
        }
        Ok(self.tensor(&recording.graph, value, layout))
    }

    /// Records a kernel that `device` accepts.
    pub(super) fn record(
        self: &Arc<Self>,
        device: &Device,
        prepared: &Arc<Prepared>,
        tensors: &[&Tensor],
        scalars: &[Scalar],
        target: Option<&Tensor>,
    ) -> Result<Tensors> {
        let mut recording = self.recording()?;
        let mut inputs = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            inputs.push(self.view(&mut recording, tensor)?);
        }
        let base = target
            .map(|target| self.view(&mut recording, target))
            .transpose()?;
        let graph = &mut recording.graph;

        let operands = &prepared.key.outputs;
        let (mut outputs, mut results) = (Vec::with_capacity(operands.len()), Tensors::new());
        for output in operands {
            let (len, layout) = match &base {
                Some(base) => (graph.values[base.value].len, base.layout.clone()),
                None => (output.layout.numel(), output.layout.clone()),
            };
            let value = graph.add_value(device, output.dtype, len, Provenance::Computed);
            outputs.push(Access {
                value,
                layout: output.layout.clone(),
            });
            results.push(self.tensor(graph, value, layout));
        }
        let work = Work::Kernel {
            prepared: prepared.clone(),
            scalars: Scalars::from_slice(scalars),
        };
        graph.nodes.push(Node::new(
            work,
            inputs,
            outputs,
            base.map(|base| base.value),
        ));
        Ok(results)
    }

    /// Records a copy of all of `tensor`'s storage to `device`, so that its other views can share it.
    pub(super) fn transfer(self: &Arc<Self>, tensor: &Tensor, device: &Device) -> Result<Tensor> {
        let mut recording = self.recording()?;
        let from = self.view(&mut recording, tensor)?.value;
        let Recording {
            graph, residency, ..
        } = &mut *recording;
        if let Storage::Real(memory) = &*tensor.storage {
            // A later view may reach further than those so far.
            graph.values[from].len = memory.contents.len();
        }
        let (len, dtype) = (graph.values[from].len, tensor.dtype());
        let fact = TensorFact::new([len], dtype);
        let to = residency.fetch(from, &fact, [tensor.device(), device], |source| {
            let to = graph.add_value(device, dtype, len, Provenance::Computed);
            let (inputs, outputs) = (vec![graph.whole(source.value)?], vec![graph.whole(to)?]);
            graph.nodes.push(Node::new(
                Work::Transfer(source.download()),
                inputs,
                outputs,
                None,
            ));
            Ok(to)
        })?;
        Ok(self.tensor(graph, to, tensor.layout.clone()))
    }

    /// Notes that the kernels which `body` records stand in for one that `device` declined.
    pub(super) fn hosted(
        &self,
        device: &Device,
        reason: String,
        body: impl FnOnce() -> Result<Tensors>,
    ) -> Result<Tensors> {
        let first = self.recording()?.graph.nodes.len();
        let results = body()?;
        for node in &mut self.recording()?.graph.nodes[first..] {
            if node.op().is_some() {
                node.declined = Some((device.clone(), reason.clone()));
            }
        }
        Ok(results)
    }

    fn tensor(self: &Arc<Self>, graph: &KernelGraph, value: ValueId, layout: Layout) -> Tensor {
        let (device, dtype) = (
            graph.values[value].device.clone(),
            graph.values[value].dtype,
        );
        let (recorder, symbolic_dims) = (self.clone(), Box::default());
        let placeholder = Placeholder {
            recorder,
            value,
            device,
            dtype,
            symbolic_dims,
        };
        Tensor::new(Storage::Traced(placeholder), layout)
    }

    fn view(&self, recording: &mut Recording, tensor: &Tensor) -> Result<Access> {
        let value = match &*tensor.storage {
            Storage::Traced(placeholder) => placeholder.value_in(self)?,
            Storage::Real(_) => {
                let Recording {
                    graph, constants, ..
                } = recording;
                let value = *constants
                    .entry(Arc::as_ptr(&tensor.storage).addr())
                    .or_insert_with(|| {
                        graph.add_value(
                            tensor.device(),
                            tensor.dtype(),
                            0,
                            Provenance::Constant(tensor.clone()),
                        )
                    });
                let len = &mut graph.values[value].len;
                *len = tensor.layout.span().end.max(*len);
                value
            }
        };
        Ok(Access {
            value,
            layout: tensor.layout.clone(),
        })
    }
}

impl Tensor {
    /// This tensor as a placeholder, if this thread is recording. Ops on a real tensor alone run
    /// at once and their results are kept, which must not happen to the floats of a quantised weight.
    pub(crate) fn deferred(&self) -> Result<Self> {
        if self.placeholder().is_some() {
            return Ok(self.clone());
        }
        match (
            tensor::current_recorder::<Tracer>(),
            tensor::current_recorder::<Lowering>(),
        ) {
            (Some(tracer), _) => tracer.capture(self),
            (_, Some(lowering)) => lowering.capture(self),
            _ => Ok(self.clone()),
        }
    }

    /// [`deferred`](Self::deferred), if an op on `operands` is being lowered.
    pub(crate) fn deferred_beside(&self, operands: &[&Self]) -> Result<Self> {
        match Lowering::of(operands.iter().copied()) {
            Some(lowering) => lowering.capture(self),
            None => Ok(self.clone()),
        }
    }

    /// A dense tensor that holds anything, for updates to fill from `sources`.
    pub(crate) fn unfilled<'a>(
        shape: &[usize],
        dtype: DType,
        device: &Device,
        sources: impl IntoIterator<Item = &'a Self, IntoIter: Clone>,
    ) -> Result<Self> {
        let layout = Layout::dense(shape)?;
        if let Some(lowering) = Lowering::of(sources) {
            return lowering.source(Provenance::Unfilled, layout, dtype, device);
        }
        let memory = Memory::new(device.allocate(dtype, layout.numel())?);
        let lineage = Lineage::of(|| (dtype, layout.numel()));
        Ok(Self::new(
            Storage::Real(Memory { lineage, ..memory }),
            layout,
        ))
    }
}
