//! From a checked op to a kernel launch, or to the next best thing.

use super::recorder::Lowering;
use crate::call_site;
use crate::device::{Allocation, KernelSource, Prepared};
use crate::size::{Size, to_dims};
use crate::tensor::{Contents, Faults, Inputs, Lineage, Memory, Storage, Tensors, is_recording};
use crate::trace::Tracer;
use crate::{CustomOp, DType, Device, Error, Layout, Origin, Result, Scalar, Tensor};
use smallvec::{SmallVec, smallvec};
use std::{hash::Hash, sync::Arc};
use tensorport_core::{Buffer, Kernel, Launch, Op, Operand, Request};

/// An op on operands that follow its rules, though their axes need not be merged yet, and a
/// map's inputs need only broadcast to its output.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) device: &'a Device,
    pub(crate) op: &'a Op,
    pub(crate) inputs: &'a [&'a Tensor],
    pub(crate) scalars: &'a [Scalar],
    pub(crate) outputs: &'a [Operand],
    pub(crate) custom: Option<&'a Arc<dyn CustomOp>>,
}

/// What an op gives: one tensor, which is quicker to pass on, or any number.
pub(crate) trait Outcome: Sized {
    fn one(tensor: Tensor) -> Self;
    fn all(tensors: Tensors) -> Self;
}

impl Outcome for Tensor {
    #[inline]
    fn one(tensor: Tensor) -> Self {
        tensor
    }

    fn all(mut tensors: Tensors) -> Self {
        tensors.swap_remove(0)
    }
}

impl Outcome for Tensors {
    #[inline]
    fn one(tensor: Tensor) -> Self {
        [tensor].into()
    }

    fn all(tensors: Tensors) -> Self {
        tensors
    }
}

/// Runs or traces an op with at least one input and one new output.
#[inline]
pub(crate) fn run(
    op: &Op,
    inputs: &[&Tensor],
    scalars: &[Scalar],
    dims: &[impl Size],
    dtype: DType,
) -> Result<Tensor> {
    run_on(inputs[0].device(), op, inputs, scalars, dims, dtype)
}

/// Runs or traces an op with one new output.
#[inline]
pub(crate) fn run_on(
    device: &Device,
    op: &Op,
    inputs: &[&Tensor],
    scalars: &[Scalar],
    dims: &[impl Size],
    dtype: DType,
) -> Result<Tensor> {
    if let Some(tracer) = Tracer::of_op(device, inputs, dims) {
        return tracer
            .compute(device, op, inputs, scalars, &to_dims(dims), &[dtype])
            .map(Outcome::all);
    }
    let outputs = &[Operand::new(dtype, Layout::dense(&Size::numbers(dims)?)?)];
    Call {
        device,
        op,
        inputs,
        scalars,
        outputs,
        custom: None,
    }
    .run(None)
}

/// Runs an op that changes `part`, a view of the storage of `target`, which must be writable.
pub(crate) fn update(op: &Op, inputs: &[&Tensor], target: Tensor, part: Layout) -> Result<Tensor> {
    let (device, outputs) = (
        &target.device().clone(),
        &[Operand::new(target.dtype(), part)],
    );
    Call {
        device,
        op,
        inputs,
        scalars: &[],
        outputs,
        custom: None,
    }
    .run(Some(target))
}

impl Call<'_> {
    /// Gives the new outputs or, for an op that updates one, `target`.
    pub(crate) fn run<R: Outcome>(&self, target: Option<Tensor>) -> Result<R> {
        let prepared = self.prepare(self.inputs.iter().map(|it| (it.dtype(), &it.layout)))?;
        self.run_prepared(&prepared, target)
    }

    /// [`run`](Self::run), given the device's answer for these very operands.
    #[inline(always)]
    pub(crate) fn run_prepared<R: Outcome>(
        &self,
        prepared: &Arc<Prepared>,
        target: Option<Tensor>,
    ) -> Result<R> {
        for input in self.inputs {
            self.device.expect_same("dispatch", input.device())?;
        }
        let way = match &prepared.kernel {
            Ok(kernel) => match Lowering::of(self.inputs.iter().copied().chain(&target)) {
                None => return self.launch(&**kernel, &prepared.request, target),
                Some(lowering) => Ok(lowering),
            },
            Err(reason) => Err(reason.as_str()),
        };
        self.record_or_fall_back(prepared, way, target).map(R::all)
    }

    /// `way` is the lowering that records the kernel, or the reason why there is no kernel.
    #[inline(never)]
    fn record_or_fall_back(
        &self,
        prepared: &Arc<Prepared>,
        way: Result<Arc<Lowering>, &str>,
        target: Option<Tensor>,
    ) -> Result<Tensors> {
        let shape = self.outputs[0].layout.shape();
        if matches!(self.op, Op::Map(_)) && self.inputs.iter().any(|it| it.layout.shape() != shape)
        {
            return self.run_with(self.device, |input| input.expanded(shape), None);
        }
        match way {
            Ok(lowering) => lowering.record(
                self.device,
                prepared,
                self.inputs,
                self.scalars,
                target.as_ref(),
            ),
            Err(_) if prepared.key.operands().any(|it| it.layout.numel() == 0) => {
                self.run_empty(target)
            }
            Err(reason) => self.fall_back(target, reason),
        }
    }

    /// Runs the op on `device`, with what `convert` makes of each input.
    pub(super) fn run_with(
        &self,
        device: &Device,
        convert: impl Fn(&Tensor) -> Result<Tensor>,
        target: Option<Tensor>,
    ) -> Result<Tensors> {
        let inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|it| convert(it))
            .collect::<Result<_>>()?;
        Call {
            device,
            inputs: &Inputs::from_iter(&inputs),
            ..*self
        }
        .run(target)
    }

    #[inline]
    pub(super) fn prepare<'a>(
        &self,
        inputs: impl ExactSizeIterator<Item = (DType, &'a Layout)> + Clone,
    ) -> Result<Arc<Prepared>> {
        self.device.prepare(
            self.op,
            inputs,
            self.outputs,
            self.custom.map(|it| it as &dyn KernelSource),
        )
    }

    #[inline(always)]
    fn launch<R: Outcome>(
        &self,
        kernel: &dyn Kernel,
        request: &Request,
        target: Option<Tensor>,
    ) -> Result<R> {
        match (target, self.outputs) {
            (None, [output]) => {
                let (allocation, mut faults) = (self.allocate(output)?, Faults::default());
                // SAFETY: the kernel was prepared for this call, and the output is new.
                unsafe { self.queue(kernel, request, &[allocation.buffer()], &mut faults)? };
                Ok(R::one(self.result(0, allocation, faults)))
            }
            (None, _) => self.launch_many(kernel, request).map(R::all),
            (Some(target), _) => self.launch_update(kernel, request, target).map(R::one),
        }
    }

    fn launch_many(&self, kernel: &dyn Kernel, request: &Request) -> Result<Tensors> {
        let allocations: Vec<_> = self
            .outputs
            .iter()
            .map(|it| self.allocate(it))
            .collect::<Result<_>>()?;
        let (buffers, mut faults) = (
            allocations.iter().map(Allocation::buffer),
            Faults::default(),
        );
        // SAFETY: the kernel was prepared for this call, and the outputs are new.
        unsafe { self.queue(kernel, request, &Vec::from_iter(buffers), &mut faults)? };
        let results = allocations.into_iter().enumerate();
        Ok(results
            .map(|(at, it)| self.result(at, it, faults.clone()))
            .collect())
    }

    fn launch_update(
        &self,
        kernel: &dyn Kernel,
        request: &Request,
        mut target: Tensor,
    ) -> Result<Tensor> {
        let (lineage, mut faults) = (
            Lineage::of(|| (self.recipe(), target.lineage())),
            Faults::default(),
        );
        let shared = || Error::invalid_argument("dispatch", "the target is shared");
        let memory = target.own_memory().ok_or_else(shared)?;
        memory.mark_written();
        // SAFETY: the kernel was prepared for this call, and the target has no other owner.
        unsafe { self.queue(kernel, request, &[memory.plain()?.buffer()], &mut faults)? };
        // Only now, since this may merge the status that the launch sets.
        memory.faults.inherit(&faults)?;
        memory.lineage = lineage;
        Ok(target)
    }

    /// Launches the kernel, and adds to `faults` those that may spoil its outputs.
    ///
    /// # Safety
    /// `kernel` and `request` were prepared for this call. `outputs` hold its output layouts, and
    /// nothing else refers to them.
    #[inline(always)]
    unsafe fn queue(
        &self,
        kernel: &dyn Kernel,
        request: &Request,
        outputs: &[&Buffer],
        faults: &mut Faults,
    ) -> Result<()> {
        let mut held = SmallVec::<[_; 6]>::new();
        // Each entry is overwritten below. Pushing them instead costs a small op a tenth of its time.
        let (mut inline, mut spilled) = ([outputs[0]; 6], Vec::new());
        let inputs = match inline.get_mut(..self.inputs.len()) {
            Some(inputs) => inputs,
            None => {
                spilled.resize(self.inputs.len(), outputs[0]);
                &mut spilled[..]
            }
        };
        for (at, input) in self.inputs.iter().enumerate() {
            let memory = input.memory("dispatch")?;
            faults.inherit(&memory.faults)?;
            match &memory.contents {
                Contents::Small(allocation) => inputs[at] = allocation.buffer(),
                Contents::Large(packable) => held.push((at, packable.plain()?)),
            }
        }
        for (at, allocation) in &held {
            inputs[*at] = allocation.buffer();
        }
        let status = match self.op.checks_indices() && !self.device.info().synchronous {
            true => Some(faults.add_cleared(self.device, self.index_error(None))?),
            false => None,
        };
        let launch = Launch::new(request, inputs, outputs).with_scalars(self.scalars);
        // SAFETY: each input is on this device, its view lies in its buffer, and it is borrowed, so
        // nothing writes it. The caller vouches for the kernel and the outputs.
        unsafe {
            self.device
                .launch(kernel, &launch.with_status(status.as_ref()))
        }
    }

    #[inline(always)]
    fn allocate(&self, output: &Operand) -> Result<Allocation> {
        self.device.allocate(output.dtype, output.layout.numel())
    }

    #[inline(always)]
    fn result(&self, at: usize, allocation: Allocation, faults: Faults) -> Tensor {
        let lineage = Lineage::of(|| (self.recipe(), at));
        let (contents, origin) = (Contents::new(allocation), Origin::FromDevice);
        let memory = Memory {
            contents,
            origin,
            faults,
            lineage,
        };
        Tensor::new(Storage::Real(memory), self.outputs[at].layout.clone())
    }

    /// All that decides its results.
    fn recipe(&self) -> impl Hash {
        let inputs = Vec::from_iter(self.inputs.iter().map(|it| (it.lineage(), &it.layout)));
        (self.op, self.scalars, inputs, self.outputs)
    }

    /// The size of the axis that the op's indices point into, if it has any.
    fn indexed_size(&self) -> Option<usize> {
        Some(match *self.op {
            Op::Gather { axis } => self.inputs[0].shape()[axis],
            Op::Scatter { axis, .. } => self.outputs[0].layout.shape()[axis],
            Op::QuantizedRows(_) => self.inputs[0].shape()[0],
            Op::ExpertLinear { .. } => self.inputs[2].shape()[0],
            _ => return None,
        })
    }

    /// The error for an index of this op that is out of range.
    fn index_error(&self, index: Option<i64>) -> Error {
        let op = call_site::current()
            .label(is_recording())
            .unwrap_or("an indexing op");
        Error::IndexOutOfRange {
            op,
            index,
            size: self.indexed_size(),
        }
    }

    /// Settles an op with an empty operand, which plugins never see.
    #[cold]
    fn run_empty(&self, target: Option<Tensor>) -> Result<Tensors> {
        let output = &self.outputs[0];
        let fill =
            |value: Scalar| Tensor::full(output.layout.shape(), value, output.dtype, self.device);
        if self.indexed_size() == Some(0) && self.inputs[1].numel() > 0 {
            return Err(self.index_error(None));
        }
        let result = match (self.op, target) {
            (_, Some(target)) => target,
            _ if self.outputs.iter().all(|output| output.layout.numel() == 0) => {
                let empty = |output: &Operand| {
                    Tensor::unfilled(output.layout.shape(), output.dtype, self.device, [])
                };
                return self.outputs.iter().map(empty).collect();
            }
            (Op::Reduce { op, .. } | Op::MapReduce { op, .. }, _) => {
                fill(op.identity(output.dtype))?
            }
            (Op::MatMul, _) => fill(0.into())?,
            _ => return self.decomposed(),
        };
        Ok(smallvec![result])
    }
}
