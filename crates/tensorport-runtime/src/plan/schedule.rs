//! An optimised graph as a list of prepared kernels over numbered buffers.

use super::memory::{Assignment, Role, Slot, SlotId, assign};
use super::packing::{Packer, Packing, packers};
use super::precompile::precompile;
use super::status::{Results, add_slots, dependents, error_of};
use super::task::Task;
use crate::lower::Partition;
use crate::lower::kernel_graph::{KernelGraph, Provenance};
use crate::partition::Download;
use crate::{Device, Error, Generator, Layout, Pass, Result};
use rustc_hash::FxHashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use tensorport_core::shared_scratch;

/// What a [`Compiled`](crate::Compiled) function does for one set of input shapes.
///
/// It prints its kernels, what each fuses, where each runs and why, and its peak memory.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::*};
/// # let device = Device::auto()?;
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
/// let plan = compile(|x| Ok(vec![x[0].mul(2)?.tanh()?])).plan(&[x])?;
/// println!("{plan}");
/// assert_eq!(plan.transfer_count(), 0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("{self}")]
pub struct Plan(pub(super) Arc<Schedule>);

pub(super) struct Schedule {
    pub(super) slots: Vec<Slot>,
    pub(super) tasks: Vec<Task>,
    /// By slot, for the constants that their kernels can read packed.
    pub(super) packers: Vec<Option<Packing>>,
    pub(super) outputs: Vec<(SlotId, Layout)>,
    /// The random keys that follow the caller's inputs, in the order of their draws.
    pub(super) keys: Vec<(Generator, Device)>,
    /// The results that depend on each input and constant.
    pub(super) sources: Vec<(SlotId, Results)>,
    /// The results that each status slot speaks for, and the error that it stands for.
    pub(super) statuses: Vec<(SlotId, Results, Error)>,
    pub(super) is_on_one_device: bool,
    /// Whether its function has plans for other sizes, which its buffers should be able to serve.
    pub(super) sizes_vary: bool,
    /// The slots whose uploaded bytes a later transfer wants too.
    pub(super) staged: FxHashSet<SlotId>,
    /// Set until the plan's device turns out to record nothing.
    pub(super) recordable: AtomicBool,
    /// How many more calls are launched step by step before the plan is recorded.
    pub(super) calls_to_recording: AtomicUsize,
    /// By slot, how many calls copied an input before updating it.
    pub(super) copies: Vec<AtomicUsize>,
    pub(super) partition: Partition,
}

impl Plan {
    /// One whose kernels are not [compiled](Self::compile) yet, nor its weights [packed](Self::pack).
    pub(crate) fn new(graph: KernelGraph, disabled: &[Pass], sizes_vary: bool) -> Result<Self> {
        let mut schedule = Self::schedule(graph, disabled)?;
        schedule.sizes_vary = sizes_vary;
        if !disabled.contains(&Pass::Packing) {
            // While a weight is packed it exists twice, at a time when the call's buffers do not yet.
            let room = schedule.spare_bytes().saturating_add(schedule.call_bytes());
            schedule.packers = packers(&schedule.slots, &schedule.tasks, room)?;
        }
        Ok(Self(Arc::new(schedule)))
    }

    /// One that is only to be measured, as if no weight could be packed.
    pub(crate) fn draft(graph: KernelGraph, disabled: &[Pass]) -> Result<Self> {
        Ok(Self(Arc::new(Self::schedule(graph, disabled)?)))
    }

    /// Compiles the kernels of all these plans, side by side.
    pub(crate) fn compile<'a>(plans: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let is_queued = |it: &&Self| it.0.slots.iter().any(|it| !it.device.info().synchronous);
        let is_slow = |it: &&Self| is_queued(it) || it.subgraph_count() > 0;
        let tasks = (plans.into_iter().filter(is_slow)).flat_map(|plan| &plan.0.tasks);
        precompile(tasks.filter_map(|task| Some(&task.launch.as_ref()?.kernel)))
    }

    /// Packs the weights now, so that the first call need not.
    pub(crate) fn pack(&self) -> Result<()> {
        for (slot, packer) in self.0.slots.iter().zip(&self.0.packers) {
            if let (Role::Constant(tensor), Some(Ok(packer))) = (&slot.role, packer) {
                packer.hold(&tensor.memory("compile")?.contents)?;
            }
        }
        Ok(())
    }

    /// A device on which it reports bad indices late.
    pub(crate) fn indexing_device(&self) -> Option<&Device> {
        let (slot, ..) = self.0.statuses.first()?;
        Some(&self.0.slots[*slot].device)
    }

    fn schedule(mut graph: KernelGraph, disabled: &[Pass]) -> Result<Schedule> {
        let dependents = dependents(&graph);
        let statuses = add_slots(&mut graph, &dependents)?;
        let returned = graph.outputs.iter().map(|output| output.value);
        let kept: Vec<_> = returned
            .chain(statuses.iter().map(|status| status.0))
            .collect();
        let memory = assign(&mut graph, &kept, !disabled.contains(&Pass::BufferReuse))?;

        let status = |(value, results)| (memory.slot_of[value], results, error_of(&graph, value));
        let statuses = statuses.into_iter().map(status).collect();
        let mut tasks = Vec::with_capacity(graph.nodes.len());
        for node in std::mem::take(&mut graph.nodes) {
            tasks.push(Task::new(node, &memory)?);
        }
        let Assignment { slots, slot_of } = memory;

        let (mut keys, mut sources) = (Vec::new(), Vec::new());
        for ((value, &slot), results) in graph.values.iter().zip(&slot_of).zip(dependents) {
            match &value.provenance {
                Provenance::RandomKey(generator) => {
                    keys.push((generator.clone(), value.device.clone()))
                }
                Provenance::Input | Provenance::Constant(_) if slot < slots.len() => {
                    sources.push((slot, results))
                }
                _ => {}
            }
        }
        let is_on_one_device =
            !slots.is_empty() && slots.iter().all(|it| it.device == slots[0].device);
        let is_on_one_queue = is_on_one_device && !slots[0].device.info().synchronous;
        let staged = tasks
            .iter()
            .filter(|it| it.download == Some(Download::Staged));
        Ok(Schedule {
            outputs: graph
                .outputs
                .into_iter()
                .map(|output| (slot_of[output.value], output.layout))
                .collect(),
            statuses,
            // One launch is no slower than a replay with the copies around it.
            recordable: (is_on_one_queue && tasks.len() > 1).into(),
            calls_to_recording: 1.into(),
            is_on_one_device,
            sizes_vary: false,
            staged: staged.map(|it| it.inputs[0]).collect(),
            packers: Vec::new(),
            copies: slots.iter().map(|_| 0.into()).collect(),
            slots,
            tasks,
            keys,
            sources,
            partition: graph.partition,
        })
    }

    /// How many kernels a call launches.
    pub fn kernel_count(&self) -> usize {
        self.0.tasks.len() - self.transfer_count()
    }

    /// How many of those kernels are subgraphs that a backend compiled whole.
    pub fn subgraph_count(&self) -> usize {
        self.0.partition.devices().len()
    }

    /// What graph compilers left out of their subgraphs: each `op: reason`, and how often.
    pub fn unclaimed(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.partition.unclaimed()
    }

    /// How many of a call's transfers wait for a device's queue, if they pass through the host.
    pub fn wait_count(&self) -> usize {
        self.0.tasks.iter().filter(|task| task.waits()).count()
    }

    /// How many values a call moves between devices.
    pub fn transfer_count(&self) -> usize {
        self.0
            .tasks
            .iter()
            .filter(|task| task.launch.is_none())
            .count()
    }

    /// The bytes that a call needs for its results, its temporaries and its kernels' scratch memory.
    pub fn peak_memory(&self) -> usize {
        let scratch = self.0.kernel_scratch(|slot| self.0.is_packed(slot));
        scratch
            .into_iter()
            .fold(self.0.call_bytes(), usize::saturating_add)
    }
}

impl Schedule {
    /// The bytes of each scratch buffer, when the kernels use the same ones in turn.
    pub(super) fn kernel_scratch(&self, is_packed: impl Fn(SlotId) -> bool) -> Vec<usize> {
        shared_scratch(self.tasks.iter().filter_map(|task| {
            let is_packed = task.inputs.iter().any(|&slot| is_packed(slot));
            Some(task.launch.as_ref()?.kernel.scratch(is_packed))
        }))
    }

    pub(super) fn call_bytes(&self) -> usize {
        self.bytes_of(|role| matches!(role, Role::Scratch | Role::Result))
    }

    /// What may be spent on speed: a tenth of the weights.
    pub(super) fn spare_bytes(&self) -> usize {
        self.bytes_of(|role| matches!(role, Role::Constant(_))) / 10
    }

    fn bytes_of(&self, counts: impl Fn(&Role) -> bool) -> usize {
        let slots = self.slots.iter().filter(|slot| counts(&slot.role));
        slots.map(Slot::bytes).fold(0, usize::saturating_add)
    }

    pub(super) fn packer(&self, slot: SlotId) -> Option<&Packer> {
        self.packers.get(slot)?.as_ref()?.as_ref().ok()
    }
}
