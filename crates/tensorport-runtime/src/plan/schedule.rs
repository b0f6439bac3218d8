//! An optimised graph as a list of prepared kernels over numbered buffers.

use super::memory::{Assignment, Role, Slot, SlotId, assign};
use super::packing::{Packer, packers};
use super::status::{Results, add_slots, dependents, error_of};
use crate::device::Prepared;
use crate::lower::kernel_graph::{KernelGraph, Node, Provenance, Work};
use crate::{Device, Error, Generator, Layout, Pass, Result, Scalar};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::thread::{self, Scope};
use tensorport_core::Kernel;
use tensorport_core::graph::CallSite;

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
#[derive(Clone)]
pub struct Plan(pub(super) Arc<Schedule>);

pub(super) struct Schedule {
    pub(super) slots: Vec<Slot>,
    pub(super) tasks: Vec<Task>,
    /// By slot, for the constants that their kernels can read packed.
    pub(super) packers: Vec<Option<Packer>>,
    pub(super) outputs: Vec<(SlotId, Layout)>,
    /// The random keys that follow the caller's inputs, in the order of their draws.
    pub(super) keys: Vec<(Generator, Device)>,
    /// The results that depend on each input and constant.
    pub(super) sources: Vec<(SlotId, Results)>,
    /// The results that each status slot speaks for, and the error that it stands for.
    pub(super) statuses: Vec<(SlotId, Results, Error)>,
    /// Set until the plan's device turns out to record nothing.
    pub(super) recordable: AtomicBool,
    /// How many more calls are launched step by step before the plan is recorded.
    pub(super) calls_to_recording: AtomicUsize,
    /// By slot, how many calls copied an input before updating it.
    pub(super) copies: Vec<AtomicUsize>,
}

pub(super) struct Task {
    /// `None` moves the input to the output's device.
    pub(super) launch: Option<Ready>,
    pub(super) inputs: Vec<SlotId>,
    pub(super) outputs: Vec<SlotId>,
    pub(super) shape: Vec<usize>,
    pub(super) declined: Option<(Device, String)>,
    pub(super) fused: usize,
    pub(super) site: CallSite,
}

/// A kernel, with all that its launch needs but the call's buffers.
pub(super) struct Ready {
    pub(super) kernel: Arc<dyn Kernel>,
    pub(super) prepared: Arc<Prepared>,
    pub(super) scalars: Vec<Scalar>,
    pub(super) status: Option<SlotId>,
}

impl Plan {
    pub(crate) fn new(mut graph: KernelGraph, disabled: &[Pass]) -> Result<Self> {
        let dependents = dependents(&graph);
        let statuses = add_slots(&mut graph, &dependents)?;
        let returned = graph.outputs.iter().map(|output| output.value);
        let kept: Vec<_> = returned.chain(statuses.iter().map(|status| status.0)).collect();
        let memory = assign(&mut graph, &kept, !disabled.contains(&Pass::BufferReuse))?;

        let tasks: Vec<_> = graph
            .nodes
            .iter()
            .map(|node| Task::new(&graph, node, &memory))
            .collect::<Result<_>>()?;
        let Assignment { slots, slot_of } = memory;
        if slots.iter().any(|slot| !slot.device.info().synchronous) {
            compile_kernels(&tasks)?;
        }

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
        let on_one_queue = slots
            .iter()
            .all(|slot| slot.device == slots[0].device && !slot.device.info().synchronous);
        let status = |(value, results)| (slot_of[value], results, error_of(&graph, value));
        let statuses = statuses.into_iter().map(status).collect();
        let mut schedule = Schedule {
            outputs: graph
                .outputs
                .into_iter()
                .map(|output| (slot_of[output.value], output.layout))
                .collect(),
            statuses,
            // One launch is no slower than a replay with the copies around it.
            recordable: (on_one_queue && tasks.len() > 1).into(),
            calls_to_recording: 1.into(),
            packers: Vec::new(),
            copies: slots.iter().map(|_| 0.into()).collect(),
            slots,
            tasks,
            keys,
            sources,
        };
        if !disabled.contains(&Pass::Packing) {
            schedule.pack()?;
        }
        Ok(Self(Arc::new(schedule)))
    }

    /// How many kernels a call launches.
    pub fn kernel_count(&self) -> usize {
        self.0.tasks.len() - self.transfer_count()
    }

    /// How many of a call's transfers wait for a device's queue.
    pub fn wait_count(&self) -> usize {
        self.0.tasks.iter().filter(|task| self.0.waits(task)).count()
    }

    /// How many values a call moves between devices.
    pub fn transfer_count(&self) -> usize {
        self.0.tasks.iter().filter(|task| task.launch.is_none()).count()
    }

    /// The bytes that a call needs for its results and its scratch memory.
    pub fn peak_memory(&self) -> usize {
        self.0.call_bytes()
    }
}

impl Schedule {
    pub(super) fn waits(&self, task: &Task) -> bool {
        task.launch.is_none() && !self.slots[task.inputs[0]].device.info().synchronous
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
        self.packers.get(slot)?.as_ref()
    }

    /// Packs the weights now, so that the first call need not.
    fn pack(&mut self) -> Result<()> {
        self.packers = packers(self)?;
        for (slot, packer) in self.slots.iter().zip(&self.packers) {
            if let (Role::Constant(tensor), Some(packer)) = (&slot.role, packer) {
                packer.hold(&tensor.memory("compile")?.contents)?;
            }
        }
        Ok(())
    }
}

impl Task {
    fn new(graph: &KernelGraph, node: &Node, memory: &Assignment) -> Result<Self> {
        let [inputs, outputs]: [Vec<_>; 2] = [&node.inputs, &node.outputs]
            .map(|views| views.iter().map(|view| memory.slot_of[view.value]).collect());
        let launch = match &node.work {
            Work::Transfer => None,
            Work::Kernel { op, scalars } => {
                let prepared = graph.prepare(op, node)?;
                let kernel = prepared.kernel.clone().map_err(|reason| Error::Unsupported {
                    op: op.name().into(),
                    device: graph.device(node).to_string(),
                    reason,
                })?;
                Some(Ready {
                    status: node.status.map(|value| memory.slot_of[value]),
                    scalars: scalars.clone(),
                    kernel,
                    prepared,
                })
            }
        };
        let shape = node.outputs[0].layout.shape().into();
        Ok(Self {
            launch,
            inputs,
            outputs,
            shape,
            declined: node.declined.clone(),
            fused: node.fused,
            site: node.site,
        })
    }
}

/// Has every kernel do its slow work now, on all cores.
fn compile_kernels(tasks: &[Task]) -> Result<()> {
    let mut seen = rustc_hash::FxHashSet::default();
    let launches = tasks.iter().filter_map(|task| task.launch.as_ref());
    let kernels: Vec<_> =
        launches.map(|it| &it.kernel).filter(|it| seen.insert(Arc::as_ptr(it).addr())).collect();
    // Where threads cannot be counted, as in a browser, there are none.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let queue = Mutex::new(kernels);
    match *CORES {
        1 => drain(&queue),
        cores => thread::scope(|scope| share(scope, &queue, cores - 1)),
    }
}

type Queue<'a> = Mutex<Vec<&'a Arc<dyn Kernel>>>;

/// Each thread starts the next only if work is left, so kernels that are compiled already cost one.
fn share<'a>(scope: &'a Scope<'a, '_>, queue: &'a Queue<'_>, helpers: usize) -> Result<()> {
    let spawn = || {
        let builder = thread::Builder::new().stack_size(8 << 20);
        builder.spawn_scoped(scope, move || share(scope, queue, helpers - 1)).ok()
    };
    let is_needed = helpers > 0 && queue.lock().len() > 1;
    let (helper, own) = (is_needed.then(spawn).flatten(), drain(queue));
    let joined =
        helper.map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    own.and(joined.unwrap_or(Ok(())))
}

fn drain(queue: &Queue<'_>) -> Result<()> {
    std::iter::from_fn(|| queue.lock().pop()).try_for_each(|kernel| kernel.compile())
}
