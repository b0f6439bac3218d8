//! From a checked op to a kernel launch, or to the next best thing.

use super::kernel_graph::Work;
use super::recorder::Lowering;
use crate::call_site;
use crate::device::{Allocation, KernelSource, Prepared};
use crate::tensor::{Faults, Held, Lineage, Memory, Storage, Tensors, is_recording};
use crate::trace::Tracer;
use crate::{
    Bindings, CustomOp, DType, Device, Dim, Dims, Error, Layout, Result, Scalar, Tensor, TensorFact,
};
use smallvec::{SmallVec, smallvec};
use std::{hash::Hash, sync::Arc};
use tensorport_core::graph::Operation;
use tensorport_core::{Buffer, Kernel, Launch, Op, Operand, Request};

/// More elements than any device holds.
const VAST: u64 = 1 << 40;

/// An op on operands that follow its rules, though their axes need not be merged yet.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) device: &'a Device,
    pub(crate) op: &'a Op,
    pub(crate) inputs: &'a [Tensor],
    pub(crate) scalars: &'a [Scalar],
    pub(crate) outputs: &'a [Operand],
    pub(crate) custom: Option<&'a Arc<dyn CustomOp>>,
}

/// Runs or traces an op with at least one input and one new output.
pub(crate) fn run(
    op: &Op,
    inputs: &[Tensor],
    scalars: &[Scalar],
    dims: &[impl Clone + Into<Dim>],
    dtype: DType,
) -> Result<Tensor> {
    Ok(compute(inputs[0].device(), op, inputs, scalars, dims, &[dtype])?.swap_remove(0))
}

/// Runs or traces an op that has a new output of `dims` for each of `dtypes`.
pub(crate) fn compute(
    device: &Device,
    op: &Op,
    inputs: &[Tensor],
    scalars: &[Scalar],
    dims: &[impl Clone + Into<Dim>],
    dtypes: &[DType],
) -> Result<Tensors> {
    let dims: Dims = dims.iter().cloned().map(Into::into).collect();
    let tracer = match inputs {
        [] => Tracer::of_creation(&dims, device),
        _ => Tracer::of(inputs),
    };
    if let Some(tracer) = tracer {
        inputs.iter().try_for_each(|input| device.expect_same("dispatch", input.device()))?;
        let facts = Vec::from_iter(dtypes.iter().map(|&dtype| TensorFact::new(&dims, dtype)));
        return tracer.record(
            Operation::Compute(op.clone(), scalars.into()),
            inputs,
            device,
            &facts,
        );
    }
    let layout = Layout::dense(&Bindings::new().sizes_of(&dims)?)?;
    let outputs: SmallVec<[_; 2]> =
        dtypes.iter().map(|&it| Operand::new(it, layout.clone())).collect();
    Call { device, op, inputs, scalars, outputs: &outputs, custom: None }.run(None)
}

/// Runs an op that changes `part`, a view of the storage of `target`, which must be writable.
pub(crate) fn update(op: &Op, inputs: &[Tensor], target: Tensor, part: Layout) -> Result<Tensor> {
    let (device, outputs) = (&target.device().clone(), &[Operand::new(target.dtype(), part)]);
    Call { device, op, inputs, scalars: &[], outputs, custom: None }.run_one(Some(target))
}

impl Call<'_> {
    pub(crate) fn run_one(&self, target: Option<Tensor>) -> Result<Tensor> {
        self.run(target)?
            .pop()
            .ok_or_else(|| Error::invalid_argument("dispatch", "the op gave no result"))
    }

    /// Gives the new outputs or, for an op that updates one, `target`.
    pub(crate) fn run(&self, target: Option<Tensor>) -> Result<Tensors> {
        for input in self.inputs {
            self.device.expect_same("dispatch", input.device())?;
        }
        if self.has_empty_operand() {
            return self.run_empty(target);
        }
        self.expect_bounded_work()?;
        let prepared = self.prepare_own()?;
        match (&prepared.kernel, Lowering::of(self.inputs.iter().chain(&target))) {
            (Err(reason), _) => self.fall_back(target, reason),
            (Ok(_), Some(lowering)) => {
                let work = Work::Kernel { op: self.op.clone(), scalars: self.scalars.into() };
                let kernel = (work, self.custom.cloned());
                lowering.record(self.device, kernel, self.inputs, self.outputs, target.as_ref())
            }
            (Ok(kernel), None) => self.launch(&**kernel, &prepared.request, target),
        }
    }

    pub(super) fn has_empty_operand(&self) -> bool {
        self.inputs.iter().any(|input| input.numel() == 0)
            || self.outputs.iter().any(|output| output.layout.numel() == 0)
    }

    /// Memory bounds the work of an op, except where it folds a broadcast input into a small result.
    fn expect_bounded_work(&self) -> Result<()> {
        let Some(vast) = self.inputs.iter().find(|input| input.numel() as u64 >= VAST) else {
            return Ok(());
        };
        let inputs = self.inputs.iter().map(|input| &input.layout);
        let mut layouts = inputs.chain(self.outputs.iter().map(|output| &output.layout));
        let needs_the_memory = layouts.any(|layout| layout.span().len() as u64 >= VAST);
        if needs_the_memory || matches!(self.op, Op::Gather { .. }) {
            return Ok(());
        }
        let reason = format!("`{}` would read {VAST} or more broadcast elements", self.op.name());
        Err(Error::invalid_shape("dispatch", vast.shape(), reason))
    }

    pub(super) fn prepare_own(&self) -> Result<Arc<Prepared>> {
        self.prepare(self.inputs.iter().map(|input| (input.dtype(), &input.layout)))
    }

    pub(super) fn prepare<'a>(
        &self,
        inputs: impl Iterator<Item = (DType, &'a Layout)> + Clone,
    ) -> Result<Arc<Prepared>> {
        self.device.prepare(
            self.op,
            inputs,
            self.outputs,
            self.custom.map(|it| it as &dyn KernelSource),
        )
    }

    fn launch(
        &self,
        kernel: &dyn Kernel,
        request: &Request,
        mut target: Option<Tensor>,
    ) -> Result<Tensors> {
        let device = self.device;
        let mut faults = Faults::default();
        let mut held = SmallVec::<[Held<'_>; 6]>::new();
        for input in self.inputs {
            let memory = input.memory("dispatch")?;
            faults.inherit(&memory.faults)?;
            held.push(memory.plain()?);
        }
        let inputs: SmallVec<[_; 6]> = held.iter().map(Held::buffer).collect();
        let status = match self.op.checks_indices() && !device.info().synchronous {
            true => Some(faults.add_cleared(device, self.index_error(None))?),
            false => None,
        };
        let launch = |outputs: &[&Buffer]| {
            let launch = Launch::new(request, &inputs, outputs).with_scalars(self.scalars);
            // SAFETY: the kernel was prepared for these operands' dtypes and layouts, every view
            // lies in its buffer, and each output is new or has no other owner.
            unsafe { device.launch(kernel, &launch.with_status(status.as_ref())) }
        };

        if let Some(tensor) = &mut target {
            let lineage = Lineage::of(|| (self.recipe(), tensor.lineage()));
            let memory = tensor
                .own_memory()
                .ok_or_else(|| Error::invalid_argument("dispatch", "the target is shared"))?;
            memory.mark_written();
            launch(&[memory.plain()?.buffer()])?;
            // Only now, since this may merge the status that the launch sets.
            memory.faults.inherit(&faults)?;
            memory.lineage = lineage;
            return Ok(target.into_iter().collect());
        }
        let mut allocations = SmallVec::<[Allocation; 2]>::new();
        for output in self.outputs {
            allocations.push(device.allocate(output.dtype, output.layout.numel())?);
        }
        launch(&allocations.iter().map(Allocation::buffer).collect::<SmallVec<[_; 2]>>())?;
        let results = allocations.into_iter().enumerate().map(|(at, allocation)| {
            let (faults, lineage) = (faults.clone(), Lineage::of(|| (self.recipe(), at)));
            let memory = Memory { faults, lineage, ..Memory::new(allocation) };
            Tensor::new(Storage::Real(memory), self.outputs[at].layout.clone())
        });
        Ok(results.collect())
    }

    /// All that decides its results.
    fn recipe(&self) -> impl Hash {
        let inputs = Vec::from_iter(self.inputs.iter().map(|it| (it.lineage(), &it.layout)));
        (self.op, self.scalars, inputs, self.outputs)
    }

    /// The error for an index of this gather or scatter that is out of range.
    fn index_error(&self, index: Option<i64>) -> Error {
        let size = match *self.op {
            Op::Gather { axis } => self.inputs[0].shape()[axis],
            Op::Scatter { axis, .. } => self.outputs[0].layout.shape()[axis],
            _ => return Faults::SOME_INDEX,
        };
        let op = call_site::current().label(is_recording()).unwrap_or("an indexing op");
        Error::IndexOutOfRange { op, index, size: Some(size) }
    }

    /// Settles an op with an empty operand, which plugins never see.
    fn run_empty(&self, target: Option<Tensor>) -> Result<Tensors> {
        let output = &self.outputs[0];
        let fill =
            |value: Scalar| Tensor::full(output.layout.shape(), value, output.dtype, self.device);
        if self.op.checks_indices() && self.inputs[1].numel() > 0 {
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
