//! An optimised graph as a list of prepared kernels over numbered buffers.

use super::graph::{Graph, Node, Source, Work};
use super::memory::{Assignment, Role, Slot, SlotId, assign};
use super::passes::packing::{Packer, packers};
use super::passes::{Pass, optimise};
use super::status::{Results, add_slots, dependents};
use crate::device::Prepared;
use crate::{Device, Error, Generator, Layout, Result, Scalar};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use tensorport_core::Kernel;

/// What a [`Compiled`](super::Compiled) function does for one set of input shapes.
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
    pub(super) steps: Vec<Step>,
    /// By slot, for the constants that their kernels can read packed.
    pub(super) packers: Vec<Option<Packer>>,
    pub(super) outputs: Vec<(SlotId, Layout)>,
    /// The random keys that follow the caller's inputs, in the order of their draws.
    pub(super) keys: Vec<(Generator, Device)>,
    /// The results that depend on each input and constant.
    pub(super) sources: Vec<(SlotId, Results)>,
    /// The results that each status slot speaks for.
    pub(super) statuses: Vec<(SlotId, Results)>,
    /// Set until the plan's device turns out to record nothing.
    pub(super) recordable: AtomicBool,
    /// How many more calls are launched step by step before the plan is recorded.
    pub(super) calls_to_recording: AtomicUsize,
}

pub(super) struct Step {
    /// `None` moves the input to the output's device.
    pub(super) launch: Option<Ready>,
    pub(super) inputs: Vec<SlotId>,
    pub(super) outputs: Vec<SlotId>,
    pub(super) shape: Vec<usize>,
    pub(super) declined: Option<(Device, String)>,
    pub(super) fused: usize,
}

/// A kernel, with all that its launch needs but the call's buffers.
pub(super) struct Ready {
    pub(super) kernel: Arc<dyn Kernel>,
    pub(super) prepared: Arc<Prepared>,
    pub(super) scalars: Vec<Scalar>,
    pub(super) status: Option<SlotId>,
}

impl Plan {
    pub(super) fn new(mut graph: Graph, disabled: &[Pass]) -> Result<Self> {
        optimise(&mut graph, disabled)?;
        let dependents = dependents(&graph);
        let statuses = add_slots(&mut graph, &dependents)?;
        let returned = graph.outputs.iter().map(|output| output.value);
        let kept: Vec<_> = returned.chain(statuses.iter().map(|status| status.0)).collect();
        let memory = assign(&mut graph, &kept, !disabled.contains(&Pass::BufferReuse))?;

        let steps: Vec<_> = graph
            .nodes
            .iter()
            .map(|node| Step::new(&graph, node, &memory))
            .collect::<Result<_>>()?;
        let Assignment { slots, slot_of } = memory;
        if slots.iter().any(|slot| !slot.device.info().synchronous) {
            compile_kernels(&steps)?;
        }

        let (mut keys, mut sources) = (Vec::new(), Vec::new());
        for ((value, &slot), results) in graph.values.iter().zip(&slot_of).zip(dependents) {
            match &value.source {
                Source::RandomKey(generator) => {
                    keys.push((generator.clone(), value.device.clone()))
                }
                Source::Input | Source::Constant(_) if slot < slots.len() => {
                    sources.push((slot, results))
                }
                _ => {}
            }
        }
        let on_one_queue = slots
            .iter()
            .all(|slot| slot.device == slots[0].device && !slot.device.info().synchronous);
        let mut schedule = Schedule {
            outputs: graph
                .outputs
                .into_iter()
                .map(|output| (slot_of[output.value], output.layout))
                .collect(),
            statuses: statuses
                .into_iter()
                .map(|(value, results)| (slot_of[value], results))
                .collect(),
            // One launch is no slower than a replay with the copies around it.
            recordable: (on_one_queue && steps.len() > 1).into(),
            calls_to_recording: 1.into(),
            packers: Vec::new(),
            slots,
            steps,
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
        self.0.steps.len() - self.transfer_count()
    }

    /// How many values a call moves between devices.
    pub fn transfer_count(&self) -> usize {
        self.0.steps.iter().filter(|step| step.launch.is_none()).count()
    }

    /// The bytes that a call needs for its results and its scratch memory.
    pub fn peak_memory(&self) -> usize {
        self.0.call_bytes()
    }
}

impl Schedule {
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

impl Step {
    fn new(graph: &Graph, node: &Node, memory: &Assignment) -> Result<Self> {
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
        })
    }
}

/// Has every kernel do its slow work now, on all cores.
fn compile_kernels(steps: &[Step]) -> Result<()> {
    let mut seen = rustc_hash::FxHashSet::default();
    let launches = steps.iter().filter_map(|step| step.launch.as_ref());
    let kernels: Vec<_> =
        launches.map(|it| &it.kernel).filter(|it| seen.insert(Arc::as_ptr(it).addr())).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::from_fn(|| kernels.get(next.fetch_add(1, Relaxed)))
            .try_for_each(|it| it.compile())
    };

    // Where threads cannot be counted, as in a browser, there are none.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(kernels.len());
    if threads <= 1 {
        return work();
    }
    std::thread::scope(|scope| {
        let spawn =
            |_| std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let own = work();
        let joined = helpers
            .into_iter()
            .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.fold(own, Result::and)
    })
}
