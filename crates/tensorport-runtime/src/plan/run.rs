//! One call of a plan: finding its buffers, launching its tasks, and handing back its results.

use super::memory::{Role, SlotId};
use super::schedule::Schedule;
use super::status::Results;
use super::task::{KernelLaunch, Task};
use crate::device::{Allocation, Route, Scratch};
use crate::partition::Download;
use crate::tensor::{Faults, Held, Memory, Storage, host_vec};
use crate::{DType, Device, Error, Layout, Result, Tensor};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::atomic::Ordering::Relaxed;
use tensorport_core::{Buffer, Launch};

/// A call in progress.
pub(super) struct Frame<'a> {
    pub(super) schedule: &'a Schedule,
    /// What is in each slot but the scratch ones, which depend on how the call is run.
    pub(super) held: Vec<Option<Held<'a>>>,
}

/// By slot, the bytes that a call has uploaded and that a later transfer wants too.
type Staged = FxHashMap<SlotId, Vec<u8>>;

/// The buffers of one launch.
pub(super) struct Operands<'a> {
    inputs: SmallVec<[&'a Buffer; 6]>,
    outputs: SmallVec<[&'a Buffer; 2]>,
    status: Option<&'a Buffer>,
    packed: SmallVec<[Option<Buffer>; 4]>,
}

impl KernelLaunch {
    pub(super) fn launch<'a>(&'a self, operands: &'a Operands<'_>) -> Launch<'a> {
        let launch = Launch::new(&self.prepared.request, &operands.inputs, &operands.outputs);
        launch
            .with_scalars(&self.scalars)
            .with_status(operands.status)
            .with_packed(&operands.packed)
    }
}

impl Frame<'_> {
    pub(super) fn operands<'a>(&self, task: &Task, buffers: &[&'a Buffer]) -> Operands<'a> {
        let packed = |&slot: &SlotId| self.held[slot].as_ref()?.packed().cloned();
        Operands {
            inputs: task.inputs.iter().map(|&slot| buffers[slot]).collect(),
            outputs: task.outputs.iter().map(|&slot| buffers[slot]).collect(),
            status: task
                .launch
                .as_ref()
                .and_then(|ready| ready.status)
                .map(|slot| buffers[slot]),
            packed: task.inputs.iter().map(packed).collect(),
        }
    }

    /// The buffer of each slot that is [held](Self::held).
    pub(super) fn buffers(&self) -> impl Iterator<Item = Option<&Buffer>> {
        self.held.iter().map(|held| held.as_ref().map(Held::buffer))
    }

    /// Launches the tasks one by one.
    pub(super) fn launch_all(&self) -> Result<()> {
        self.launch_each(|_, launch| launch())
    }

    /// Gives `each` every task in turn, with a function that launches it.
    pub(super) fn launch_each(
        &self,
        mut each: impl FnMut(&Task, &mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        // The scratch memory is the pool's between calls, so all plans share it.
        let slots = self.schedule.slots.iter().zip(self.buffers());
        let unbound = slots.filter(|(_, buffer)| buffer.is_none());
        let scratch: Vec<_> = unbound
            .map(|(slot, _)| self.schedule.allocate(&slot.device, slot.dtype, slot.len))
            .collect::<Result<_>>()?;
        let mut spare = scratch.iter().map(Allocation::buffer);
        let buffers: Vec<_> = self
            .buffers()
            .filter_map(|buffer| buffer.or_else(|| spare.next()))
            .collect();
        // Kernels that each borrowed their own would leave every size of it in the pool.
        let shared =
            match self.schedule.is_on_one_device.then(|| {
                self.kernel_scratch(|on, dtype, len| self.schedule.allocate(on, dtype, len))
            }) {
                Some(Err(Error::OutOfMemory { .. })) => None,
                other => other.transpose()?,
            };
        let shared = shared.as_ref().map_or(&[][..], Scratch::buffers);
        let mut staged = Staged::default();
        let launched = self.schedule.tasks.iter().try_for_each(|task| {
            each(task, &mut || match &task.launch {
                Some(ready) => self.launch(task, ready, &buffers, shared),
                None => self.transfer(task, &buffers, &mut staged),
            })
        });
        // The pool gives out the latest first. So each slot gets the same buffer at the next call,
        // and a driver can reuse its bindings.
        scratch.into_iter().rev().for_each(drop);
        launched
    }

    /// Scratch memory that serves every kernel of a plan that is all on one device.
    pub(super) fn kernel_scratch(
        &self,
        allocate: impl Fn(&Device, DType, usize) -> Result<Allocation>,
    ) -> Result<Scratch> {
        let is_packed = |slot: SlotId| self.held[slot].as_ref().and_then(Held::packed).is_some();
        let sizes = self.schedule.kernel_scratch(is_packed);
        let device = &self.schedule.slots[0].device;
        Scratch::new(&sizes, |dtype, len| allocate(device, dtype, len))
    }

    fn launch(
        &self,
        task: &Task,
        ready: &KernelLaunch,
        buffers: &[&Buffer],
        scratch: &[Buffer],
    ) -> Result<()> {
        let device = &self.schedule.slots[task.outputs[0]].device;
        if let Some((declining, reason)) = &task.declined {
            if declining.is_strict() {
                let (op, device) = (
                    ready.prepared.request.op.name().into(),
                    declining.to_string(),
                );
                return Err(Error::Unsupported {
                    op,
                    device,
                    reason: format!("{reason}; strict mode forbids running it on the host"),
                });
            }
            declining.count_host(reason, log::Level::Warn);
        }
        let operands = self.operands(task, buffers);
        let launch = ready.launch(&operands).with_scratch(scratch);
        // SAFETY: the kernel was prepared for these slots' dtypes and for layouts within their
        // lengths. The memory plan keeps outputs apart from inputs, and they belong to this call, as
        // does any scratch memory, which is as large as every kernel asks.
        let launched = unsafe { device.launch(&*ready.kernel, &launch) };
        launched.map_err(|mut error| {
            task.site.blame(&mut error, true);
            error
        })
    }

    fn transfer(&self, task: &Task, buffers: &[&Buffer], staged: &mut Staged) -> Result<()> {
        let (source, target) = (task.inputs[0], task.outputs[0]);
        let [from, to] = [source, target].map(|slot| &self.schedule.slots[slot].device);
        let len = buffers[source].dtype().bytes_for(task.shape[0]);
        if len == 0 {
            return Ok(());
        }
        // SAFETY: both slots hold that many elements, and the target belongs to this call.
        if unsafe { from.copy_peer(buffers[source], 0..task.shape[0], to, buffers[target]) }? {
            return Ok(());
        }
        let bytes = match (task.download, staged.get(&source)) {
            (Some(Download::Staged), Some(bytes)) => bytes.clone(),
            _ => host_vec(len, |bytes| {
                from.count(Route::Download, 1);
                // SAFETY: the slot holds that many elements, and nothing writes it now.
                from.watch(unsafe { from.backend().read(buffers[source], 0, bytes) })
            })?,
        };
        to.count(Route::Upload, 1);
        // SAFETY: the slot has room for as many elements of the same dtype, and belongs to this call.
        to.watch(unsafe { to.backend().write(buffers[target], &bytes) })?;
        if self.schedule.staged.contains(&target) {
            staged.insert(target, bytes);
        }
        Ok(())
    }
}

impl Schedule {
    /// Calls the plan on inputs that fit it. `launch` queues its tasks.
    pub(super) fn run(
        &self,
        mut inputs: Vec<Tensor>,
        launch: impl FnOnce(&Frame<'_>) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        for (generator, device) in &self.keys {
            inputs.push(Tensor::from_slice(&generator.next_key(), [2], device)?);
        }
        (self.partition.devices()).for_each(|it| it.count(Route::Subgraph, 1));
        let mut owned = self.own_tensors(inputs)?;
        let tensors = self
            .slots
            .iter()
            .zip(&owned)
            .map(|(slot, tensor)| match &slot.role {
                Role::Constant(constant) => Some(constant),
                _ => tensor.as_ref(),
            });
        let tensors: Vec<_> = tensors.collect();
        let held = tensors
            .iter()
            .enumerate()
            .map(|(slot, tensor)| tensor.map(|tensor| self.hold(slot, tensor)).transpose());
        launch(&Frame {
            schedule: self,
            held: held.collect::<Result<_>>()?,
        })?;

        let faults = self.faults(&tensors)?;
        for (at, &(slot, _)) in self.outputs.iter().enumerate() {
            let is_written = matches!(
                self.slots[slot].role,
                Role::Result | Role::Input { updated: true, .. }
            );
            if let Some(memory) = owned[slot]
                .as_mut()
                .filter(|_| is_written)
                .and_then(Tensor::own_memory)
            {
                memory.mark_written();
                // An updated input's own faults are among those that it is given.
                memory.faults = Faults::default();
                let mut spoiling = faults.iter().filter(|(_, results)| results.contains(at));
                spoiling.try_for_each(|(faults, _)| memory.faults.inherit(faults))?;
            }
        }
        let result =
            |(slot, layout): &(SlotId, Layout)| match (&self.slots[*slot].role, &owned[*slot]) {
                (Role::Constant(tensor), _) | (_, Some(tensor)) => Ok(tensor.view(layout.clone())),
                _ => Err(Error::invalid_argument("call", "a result has no buffer")),
            };
        self.outputs.iter().map(result).collect()
    }

    fn allocate(&self, device: &Device, dtype: DType, len: usize) -> Result<Allocation> {
        match self.sizes_vary {
            true => device.allocate_with_room(dtype, len),
            false => device.allocate(dtype, len),
        }
    }

    /// A slot's tensor, in the form that its kernels read.
    fn hold<'a>(&self, slot: SlotId, tensor: &'a Tensor) -> Result<Held<'a>> {
        let contents = &tensor.memory("call")?.contents;
        self.packer(slot)
            .map_or_else(|| contents.plain(), |packer| packer.hold(contents))
    }

    /// For each slot, the input made dense and, if it is updated, its own; or a new result.
    fn own_tensors(&self, inputs: Vec<Tensor>) -> Result<Vec<Option<Tensor>>> {
        let mut inputs: Vec<_> = inputs.into_iter().map(Some).collect();
        let own = self
            .slots
            .iter()
            .zip(&self.copies)
            .map(|(slot, copies)| match slot.role {
                Role::Input { position, updated } => {
                    let Some(mut input) = inputs[position].take() else {
                        return Ok(None);
                    };
                    let suits =
                        input.layout.is_dense() && (!updated || input.own_memory().is_some());
                    if updated && !suits {
                        copies.fetch_add(1, Relaxed);
                    }
                    Ok(Some(if suits { input } else { input.copy()? }))
                }
                Role::Result => {
                    let allocation = self.allocate(&slot.device, slot.dtype, slot.len)?;
                    let storage = Storage::Real(Memory::new(allocation));
                    Ok(Some(Tensor::new(storage, Layout::dense(&[slot.len])?)))
                }
                Role::Constant(_) | Role::Scratch => Ok(None),
            });
        own.collect()
    }

    /// The late errors that this call may have, each with the results that it would spoil.
    fn faults(&self, tensors: &[Option<&Tensor>]) -> Result<Vec<(Faults, Results)>> {
        let mut all = Vec::new();
        for (tensor, results) in self
            .sources
            .iter()
            .filter_map(|&(slot, results)| Some((tensors[slot]?, results)))
        {
            let faults = &tensor.memory("call")?.faults;
            // The pieces of a cache all come with the same faults, which are best handled once.
            match all
                .iter_mut()
                .find(|(known, _): &&mut (Faults, Results)| known.is_same(faults))
            {
                Some((_, known)) => known.add(results),
                None if faults.is_clear() => {}
                None => all.push((faults.clone(), results)),
            }
        }
        // Merging them again for each result would cost many launches, at this and every later call.
        if Faults::are_many(all.iter().map(|(faults, _)| faults)) {
            let (mut merged, mut spoiled) = (Faults::default(), Results::default());
            for (faults, results) in all.drain(..) {
                merged.inherit(&faults)?;
                spoiled.add(results);
            }
            merged.merge()?;
            all.push((merged, spoiled));
        }
        for (slot, results, error) in &self.statuses {
            let (Some(status), results) = (tensors[*slot], *results) else {
                continue;
            };
            let mut faults = Faults::default();
            faults.add(status.clone(), error.clone());
            all.push((faults, results));
        }
        Ok(all)
    }
}
