//! An optimised graph as a list of prepared kernels over numbered buffers.

use super::graph::{Graph, Node, Source, Work};
use super::memory::{Assignment, Role, Slot, SlotId, assign};
use super::passes::{Pass, optimise, packing};
use super::status::{Results, add_slots, dependents};
use crate::device::{Allocation, Prepared};
use crate::{Device, Error, Generator, Layout, Result, Scalar};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use tensorport_core::{Buffer, Kernel};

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
    pub(super) outputs: Vec<(SlotId, Layout)>,
    /// The random keys that follow the caller's inputs, in the order of their draws.
    pub(super) keys: Vec<(Generator, Device)>,
    /// The results that depend on each input and constant.
    pub(super) sources: Vec<(SlotId, Results)>,
    /// The results that each status slot speaks for.
    pub(super) statuses: Vec<(SlotId, Results)>,
    /// Set until the plan's device turns out to record nothing.
    pub(super) recordable: AtomicBool,
    pub(super) has_run: AtomicBool,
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
    pub(super) packed: Vec<Option<Buffer>>,
    /// Keeps the packed copies on the device's account, and findable by other plans.
    pub(super) packed_owners: Vec<Arc<Allocation>>,
}

impl Plan {
    pub(super) fn new(mut graph: Graph, disabled: &[Pass]) -> Result<Self> {
        optimise(&mut graph, disabled)?;
        let dependents = dependents(&graph);
        let statuses = add_slots(&mut graph, &dependents)?;
        let returned = graph.outputs.iter().map(|output| output.value);
        let kept: Vec<_> = returned.chain(statuses.iter().map(|status| status.0)).collect();
        let memory = assign(&mut graph, &kept, !disabled.contains(&Pass::BufferReuse))?;

        let pack = !disabled.contains(&Pass::Packing);
        let steps: Vec<_> = graph
            .nodes
            .iter()
            .map(|node| Step::new(&graph, node, &memory, pack))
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
        Ok(Self(Arc::new(Schedule {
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
            has_run: false.into(),
            slots,
            steps,
            keys,
            sources,
        })))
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
        let allocated =
            self.0.slots.iter().filter(|slot| matches!(slot.role, Role::Scratch | Role::Result));
        allocated.map(Slot::bytes).fold(0, usize::saturating_add)
    }
}

impl Step {
    fn new(graph: &Graph, node: &Node, memory: &Assignment, pack: bool) -> Result<Self> {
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
                let packed_input = |(at, &slot): (usize, &SlotId)| match &memory.slots[slot].role {
                    Role::Constant(tensor) if pack => {
                        packing::pack(&*kernel, at, &prepared.request.inputs[at].layout, tensor)
                    }
                    _ => Ok(None),
                };
                let copies: Vec<_> =
                    inputs.iter().enumerate().map(packed_input).collect::<Result<_>>()?;
                Some(Ready {
                    packed: copies
                        .iter()
                        .map(|copy| copy.as_ref().map(|copy| copy.buffer().clone()))
                        .collect(),
                    packed_owners: copies.into_iter().flatten().collect(),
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
