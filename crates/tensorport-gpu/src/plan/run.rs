//! Queues a plan's passes, at once or as a recording.

use super::{Plan, Slot, builder::Packing, pass::PlannedDispatch};
use crate::{Binding, Command, Dispatch, Pipeline};
use crate::{compile::Context, shader::words_of};
use smallvec::SmallVec;
use std::{any::Any, sync::Arc};
use tensorport_core::{
    Buffer, DType, Error, Kernel, Launch, Region, Replay, Result, Scalar, shared_scratch,
};

impl Context {
    /// Scratch buffers of these sizes in bytes, for a caller that lends none.
    fn scratch(&self, sizes: &[usize]) -> Result<Vec<Buffer>> {
        sizes
            .iter()
            .map(|bytes| self.driver.alloc(DType::U32, bytes.div_ceil(4).max(1)))
            .collect()
    }
}

/// A finished plan.
pub(crate) struct PlanKernel {
    context: Arc<Context>,
    dispatches: Vec<PlannedDispatch>,
    scratch_bytes: Vec<usize>,
    /// The same, less the buffers that packed inputs stand in for.
    scratch_bytes_if_packed: Vec<usize>,
    packings: Vec<Packing>,
}

/// A dispatch with one launch's buffers and scalars.
struct Bound<'a> {
    pipeline: &'a Pipeline,
    groups: [u32; 3],
    bindings: SmallVec<[Binding<'a>; 8]>,
    parameters: SmallVec<[u32; 64]>,
    work: u64,
}

impl Bound<'_> {
    fn dispatch(&self) -> Dispatch<'_> {
        let Self {
            pipeline,
            groups,
            bindings,
            parameters,
            work,
        } = self;
        Dispatch {
            pipeline,
            groups: *groups,
            bindings,
            parameters,
            work: *work,
        }
    }
}

impl PlanKernel {
    pub fn new(context: Arc<Context>, plan: Plan<'_>) -> Self {
        let mut scratch_bytes_if_packed = plan.scratch_bytes.clone();
        for packing in &plan.packings {
            packing.free(&mut scratch_bytes_if_packed);
        }
        Self {
            context,
            dispatches: plan.dispatches,
            scratch_bytes_if_packed,
            scratch_bytes: plan.scratch_bytes,
            packings: plan.packings,
        }
    }

    fn pipeline<'a>(&self, planned: &'a PlannedDispatch) -> Result<&'a Pipeline> {
        if let Some(pipeline) = planned.pipeline.get() {
            return Ok(pipeline);
        }
        let pipeline = self.context.load(&planned.recipe)?;
        Ok(planned.pipeline.get_or_init(|| pipeline))
    }

    fn packing_of(&self, input: usize) -> Option<&Packing> {
        self.packings.iter().find(|packing| packing.input == input)
    }

    /// Whether a launch has one input packed and not another. It was then lent no room for that one.
    #[inline]
    fn is_partly_packed(&self, launch: &Launch<'_>) -> bool {
        let is_plain = |packing: &Packing| launch.packed(packing.input).is_none();
        self.packings.iter().any(is_plain) && launch.is_packed()
    }

    /// The dispatches that a launch needs, each with its buffers.
    #[inline]
    fn bound_dispatches<'a>(
        &'a self,
        launch: Launch<'a>,
    ) -> impl Iterator<Item = Result<Bound<'a>>> {
        let buffer = move |slot| match slot {
            Slot::Input(at) => launch.inputs().get(at).copied(),
            Slot::Output(at) => launch.outputs().get(at).copied(),
            Slot::Scratch(at) => (self.packings.iter().find(|it| it.scratch == slot))
                .and_then(|packing| launch.packed(packing.input))
                .or(launch.scratch().get(at)),
            Slot::Status => launch.status(),
            Slot::Positions => None,
        };
        let is_needed = move |at| {
            let skips = |it: &Packing| it.skips(at, launch.packed(it.input).is_some());
            !self.packings.iter().any(skips)
        };
        let dispatches = self.dispatches.iter().enumerate();
        dispatches
            .filter(move |&(at, _)| is_needed(at))
            .map(move |(_, planned)| self.bind(planned, buffer, launch.scalars()))
    }

    #[inline]
    fn bind<'a>(
        &self,
        planned: &'a PlannedDispatch,
        buffer: impl Fn(Slot) -> Option<&'a Buffer>,
        scalars: &[Scalar],
    ) -> Result<Bound<'a>> {
        let missing = |what| Error::invalid_argument("launch", format!("it lacks {what}"));
        let mut bound = Bound {
            pipeline: self.pipeline(planned)?,
            groups: planned.groups,
            bindings: SmallVec::new(),
            parameters: SmallVec::from_slice(&planned.parameters),
            work: planned.work,
        };
        for (slot, bytes) in &planned.bindings {
            let buffer = buffer(*slot).ok_or_else(|| missing("a buffer"))?;
            let (offset, size) = (bytes.start, bytes.end - bytes.start);
            bound.bindings.push(Binding {
                buffer,
                offset,
                size,
            });
        }
        for &(scalar, at) in &planned.scalars {
            let scalar = scalars.get(scalar).ok_or_else(|| missing("a scalar"))?;
            bound.parameters[at..at + 2].copy_from_slice(&words_of(*scalar));
        }
        Ok(bound)
    }
}

impl Kernel for PlanKernel {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let is_partly_packed = self.is_partly_packed(launch);
        let needs = self.scratch(launch.is_packed() && !is_partly_packed);
        let own;
        let launch = if is_partly_packed || launch.scratch().len() < needs.len() {
            own = self.context.scratch(needs)?;
            launch.with_scratch(&own)
        } else {
            *launch
        };
        for bound in self.bound_dispatches(launch) {
            // SAFETY: the dispatch was planned for these layouts, which the buffers hold.
            unsafe { self.context.driver.dispatch(&bound?.dispatch())? };
        }
        Ok(())
    }

    fn scratch(&self, is_packed: bool) -> &[usize] {
        if is_packed {
            &self.scratch_bytes_if_packed
        } else {
            &self.scratch_bytes
        }
    }

    fn compile(&self) -> Result<()> {
        self.dispatches
            .iter()
            .try_for_each(|planned| self.pipeline(planned).map(drop))
    }

    fn is_compiled(&self) -> bool {
        self.dispatches.iter().all(|planned| {
            let found = || self.context.loaded(&planned.recipe);
            planned.pipeline.get().is_some() || found().map(|it| planned.pipeline.set(it)).is_some()
        })
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        self.packing_of(input).map(|packing| packing.form)
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        let Some(packing) = self.packing_of(input) else {
            return Ok(None);
        };
        let packed = self.context.driver.alloc(packing.dtype, packing.len)?;
        let either = |slot| {
            Some(if slot == packing.scratch {
                &packed
            } else {
                buffer
            })
        };
        for planned in &self.dispatches[packing.dispatches.clone()] {
            // SAFETY: the dispatch reads only the input, whose layout `buffer` holds, and writes
            // only the new buffer, which has the scratch's size.
            unsafe {
                self.context
                    .driver
                    .dispatch(&self.bind(planned, either, &[])?.dispatch())?
            };
        }
        Ok(Some(packed))
    }

    fn packed_regions(&self, input: usize) -> Result<Vec<Region>> {
        Ok(self
            .packing_of(input)
            .map(|packing| packing.regions.clone())
            .unwrap_or_default())
    }
}

/// A driver's recording, and what it needs alive.
struct Recording {
    replay: Box<dyn Replay>,
    _pipelines: Vec<Pipeline>,
    _scratch: Vec<Buffer>,
}

impl Replay for Recording {
    unsafe fn replay(&self) -> Result<()> {
        // SAFETY: the caller keeps the launches' buffers, and this keeps the rest.
        unsafe { self.replay.replay() }
    }
}

/// Records launches. Those that were lent no scratch memory share some of the recording's.
///
/// # Safety
/// As for [`Backend::record`](tensorport_core::Backend::record).
pub(crate) unsafe fn record(
    context: &Context,
    launches: &[(&dyn Kernel, Launch<'_>)],
) -> Result<Option<Box<dyn Replay>>> {
    fn plan_of(kernel: &dyn Kernel) -> Option<&PlanKernel> {
        (kernel as &dyn Any).downcast_ref()
    }
    let allocates = |(kernel, launch): &(&dyn Kernel, Launch<'_>)| {
        plan_of(*kernel).is_some_and(|kernel| kernel.is_partly_packed(launch))
    };
    if launches.iter().any(allocates) {
        return Ok(None);
    }
    let lent_none = launches
        .iter()
        .filter(|(_, launch)| launch.scratch().is_empty())
        .map(|(kernel, launch)| kernel.scratch(launch.is_packed()));
    let scratch = context.scratch(&shared_scratch(lent_none))?;
    let launches = Vec::from_iter(launches.iter().map(|&(kernel, launch)| {
        (
            kernel,
            if launch.scratch().is_empty() {
                launch.with_scratch(&scratch)
            } else {
                launch
            },
        )
    }));
    let mut bound = Vec::new();
    for &(kernel, launch) in &launches {
        kernel.compile()?;
        let dispatches = plan_of(kernel).map(|kernel| kernel.bound_dispatches(launch));
        bound.push(
            dispatches
                .map(Iterator::collect::<Result<Vec<_>>>)
                .transpose()?,
        );
    }
    let mut commands = Vec::new();
    for (&(kernel, launch), dispatches) in launches.iter().zip(&bound) {
        match dispatches {
            Some(dispatches) => {
                commands.extend(dispatches.iter().map(|it| Command::Dispatch(it.dispatch())))
            }
            None => commands.push(Command::Launch(kernel, launch)),
        }
    }
    // SAFETY: each dispatch was planned for its launch's layouts, which the caller vouches that the
    // buffers hold, and its scratch is as large as its kernel asked.
    let replay = unsafe { context.driver.record(&commands)? };
    Ok(replay.map(|replay| {
        let pipelines = bound
            .iter()
            .flatten()
            .flatten()
            .map(|planned| planned.pipeline.clone())
            .collect();
        Box::new(Recording {
            replay,
            _pipelines: pipelines,
            _scratch: scratch.clone(),
        }) as _
    }))
}
