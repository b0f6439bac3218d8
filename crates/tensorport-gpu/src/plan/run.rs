//! Queues a plan's passes, at once or as a recording.

use super::{Plan, Slot, builder::Packing, pass::PlannedDispatch};
use crate::{Binding, Capabilities, Command, Dispatch, Driver, Pipeline};
use crate::{compile::Cache, shader::words_of};
use smallvec::SmallVec;
use std::{any::Any, sync::Arc};
use tensorport_core::{
    Buffer, DType, Error, Kernel, Launch, Region, Replay, Result, Scalar, shared_scratch,
};

/// What the kernels of one device share.
pub(crate) struct Context {
    pub driver: Arc<dyn Driver>,
    pub capabilities: Capabilities,
    pub cache: Cache,
}

impl Context {
    pub fn new(driver: Arc<dyn Driver>) -> Self {
        let capabilities = driver.capabilities();
        Self {
            driver,
            capabilities,
            cache: Cache::default(),
        }
    }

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
    /// The same, less the buffer that a packed input stands in for.
    scratch_bytes_if_packed: Vec<usize>,
    packing: Option<Packing>,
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
        if let Some(Packing {
            scratch: Slot::Scratch(at),
            ..
        }) = plan.packing
        {
            scratch_bytes_if_packed[at] = 0;
        }
        Self {
            context,
            dispatches: plan.dispatches,
            scratch_bytes_if_packed,
            scratch_bytes: plan.scratch_bytes,
            packing: plan.packing,
        }
    }

    fn pipeline<'a>(&self, planned: &'a PlannedDispatch) -> Result<&'a Pipeline> {
        if let Some(pipeline) = planned.pipeline.get() {
            return Ok(pipeline);
        }
        let Context {
            driver,
            capabilities,
            cache,
            ..
        } = &*self.context;
        let pipeline = cache.load(&planned.recipe, capabilities, &**driver)?;
        Ok(planned.pipeline.get_or_init(|| pipeline))
    }

    /// The packed input of a launch, if it has one, and how that was made.
    #[inline]
    fn packed<'a>(&self, launch: &Launch<'a>) -> Option<(&Packing, &'a Buffer)> {
        let packing = self.packing.as_ref()?;
        Some((packing, launch.packed(packing.input)?))
    }

    /// The dispatches that a launch needs, each with its buffers.
    #[inline]
    fn bound_dispatches<'a>(
        &'a self,
        launch: Launch<'a>,
    ) -> impl Iterator<Item = Result<Bound<'a>>> {
        let packed = self.packed(&launch);
        let buffer = move |slot| match (slot, packed) {
            (_, Some((packing, buffer))) if slot == packing.scratch => Some(buffer),
            (Slot::Input(at), _) => launch.inputs().get(at).copied(),
            (Slot::Output(at), _) => launch.outputs().get(at).copied(),
            (Slot::Scratch(at), _) => launch.scratch().get(at),
            (Slot::Status, _) => launch.status(),
            (Slot::Positions, _) => None,
        };
        let done = packed.map_or(0..0, |(packing, _)| packing.dispatches.clone());
        let dispatches = self.dispatches[..done.start]
            .iter()
            .chain(&self.dispatches[done.end..]);
        dispatches.map(move |planned| self.bind(planned, buffer, launch.scalars()))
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
        let needs = self.scratch(launch.is_packed());
        let own;
        let launch = if launch.scratch().len() < needs.len() {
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

    fn packing(&self, input: usize) -> Option<&'static str> {
        self.packing
            .as_ref()
            .filter(|packing| packing.input == input)
            .map(|packing| packing.form)
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        let Some(packing) = self
            .packing
            .as_ref()
            .filter(|packing| packing.input == input)
        else {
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

    fn packed_regions(&self, _input: usize) -> Result<Vec<Region>> {
        Ok(self
            .packing
            .as_ref()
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
    let lent_none = launches
        .iter()
        .filter(|(_, launch)| launch.scratch().is_empty());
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
