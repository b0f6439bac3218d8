//! Queuing a whole plan as one launch.
//!
//! A recording bakes in its buffers. So it belongs to an instance, which owns scratch memory and
//! serves one call at a time. Small inputs and results are copied to and from buffers of the
//! instance's; large and updated ones are used where they are, and choose among its recordings.

use super::memory::{Role, Slot};
use super::run::Frame;
use super::schedule::{Plan, Schedule};
use crate::device::{Allocation, Reclaim, Route, Scratch};
use crate::tensor::Held;
use crate::{Device, Error, Layout, Result, Tensor};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use tensorport_core::{Buffer, Replay};

/// Copying this many bytes takes a GPU about as long as a launch does.
const SMALL: usize = 4 << 20;
/// An instance remembers this many sets of large buffers.
const MOST_RECORDINGS: usize = 8;
/// A function keeps at most this many idle instances.
const MOST_INSTANCES: usize = 16;
/// All but the newest of them must fit in this many bytes, with what their recordings may hold.
const IDLE_BYTES: usize = 1 << 30;
/// Together they may own as much as the largest, plus this or a tenth of the weights.
const SPARE_BYTES: usize = 4 << 20;
/// A plan whose instance gave way waits this many calls for another, so that plans which take
/// turns are not recorded at every call.
const CALLS_AFTER_EVICTION: usize = 16;

struct Recording {
    replay: Box<dyn Replay>,
    /// What its kernels use in turn.
    scratch: Scratch,
}

/// A function's idle instances, the most recently used first.
#[derive(Default)]
pub(crate) struct Instances(Mutex<VecDeque<Instance>>);

struct Instance {
    schedule: Weak<Schedule>,
    /// By the ids of the buffers that are not the instance's, which a recording may keep alive. A
    /// set is recorded when it comes again.
    recordings: VecDeque<(Vec<usize>, Option<Recording>)>,
    /// For each slot that is scratch, or that is copied.
    own: Vec<Option<Allocation>>,
    slot_bytes: usize,
    spare_bytes: usize,
    /// The size of one set of the other buffers, constants apart.
    foreign_bytes: usize,
}

impl Reclaim for Instances {
    fn reclaim(&self, device: &Device) {
        let is_elsewhere =
            |it: &Instance| it.own.iter().flatten().any(|own| own.device() != device);
        let mut idle = self.0.lock();
        let (kept, freed) = idle.drain(..).partition(is_elsewhere);
        *idle = kept;
        drop(idle);
        drop::<VecDeque<_>>(freed);
    }
}

impl Plan {
    /// Calls the plan on inputs that fit it. With `instances`, it may be recorded and replayed.
    pub(crate) fn call(
        &self,
        inputs: Vec<Tensor>,
        instances: Option<&Arc<Instances>>,
    ) -> Result<Vec<Tensor>> {
        self.0.run(inputs, |frame| match instances {
            Some(instances) => instances.run(&self.0, frame),
            None => frame.launch_all(),
        })
    }
}

impl Instances {
    /// Queues a call's tasks, through a recording if that is possible and has come to pay.
    fn run(self: &Arc<Self>, schedule: &Arc<Schedule>, frame: &Frame<'_>) -> Result<()> {
        if !schedule.recordable.load(Relaxed) {
            return frame.launch_all();
        }
        let mut idle = self.0.lock();
        let found = idle
            .iter()
            .position(|instance| instance.schedule.as_ptr() == Arc::as_ptr(schedule));
        let found = found.and_then(|at| idle.remove(at));
        drop(idle);
        let count_down = |calls: usize| calls.checked_sub(1);
        if found.is_none()
            && schedule
                .calls_to_recording
                .try_update(Relaxed, Relaxed, count_down)
                .is_ok()
        {
            return frame.launch_all();
        }
        let new = || {
            schedule.slots[0]
                .device
                .reclaim_when_trimmed(Arc::<Self>::downgrade(self));
            Instance::new(schedule)
        };
        let mut instance = match found.map_or_else(new, Ok) {
            Err(Error::OutOfMemory { .. }) => return frame.launch_all(),
            other => other?,
        };
        if !instance.replay(frame)? {
            if schedule.recordable.load(Relaxed) {
                self.keep(instance);
            }
            return frame.launch_all();
        }
        self.keep(instance);
        Ok(())
    }

    fn keep(&self, instance: Instance) {
        let mut idle = self.0.lock();
        idle.retain(|older| older.schedule.strong_count() > 0);
        let newest = instance.own_bytes();
        let largest = idle
            .iter()
            .map(Instance::own_bytes)
            .fold(newest, usize::max);
        let (mut count, mut own, mut all) = (1, newest, 0);
        idle.retain(|older| {
            let fits = count < MOST_INSTANCES
                && own + older.own_bytes() <= largest + instance.spare_bytes
                && all + older.bytes() <= IDLE_BYTES;
            if fits {
                (count, own, all) = (count + 1, own + older.own_bytes(), all + older.bytes());
            } else if let Some(schedule) = older.schedule.upgrade() {
                schedule
                    .calls_to_recording
                    .store(CALLS_AFTER_EVICTION, Relaxed);
            }
            fits
        });
        idle.push_front(instance);
    }
}

impl Instance {
    fn new(schedule: &Arc<Schedule>) -> Result<Self> {
        let is_own = |slot: &&Slot| match slot.role {
            Role::Scratch => true,
            Role::Input { updated: false, .. } | Role::Result => {
                (1..=SMALL).contains(&slot.bytes())
            }
            Role::Input { updated: true, .. } | Role::Constant(_) => false,
        };
        let is_foreign = |slot: &&Slot| !is_own(slot) && !matches!(slot.role, Role::Constant(_));
        let allocate = |slot: &Slot| {
            is_own(&slot)
                .then(|| slot.device.allocate(slot.dtype, slot.len))
                .transpose()
        };
        Ok(Self {
            schedule: Arc::downgrade(schedule),
            recordings: VecDeque::new(),
            own: schedule.slots.iter().map(allocate).collect::<Result<_>>()?,
            slot_bytes: schedule.slots.iter().filter(is_own).map(Slot::bytes).sum(),
            spare_bytes: schedule.spare_bytes().max(SPARE_BYTES),
            foreign_bytes: schedule
                .slots
                .iter()
                .filter(is_foreign)
                .map(Slot::bytes)
                .sum(),
        })
    }

    fn recorded(&self) -> impl Iterator<Item = &Recording> {
        self.recordings
            .iter()
            .filter_map(|(_, recording)| recording.as_ref())
    }

    fn own_bytes(&self) -> usize {
        self.slot_bytes + self.recorded().map(|it| it.scratch.bytes()).sum::<usize>()
    }

    fn bytes(&self) -> usize {
        self.own_bytes() + self.recorded().count() * self.foreign_bytes
    }

    /// Queues the call, or says that it has no recording for these buffers.
    fn replay(&mut self, frame: &Frame<'_>) -> Result<bool> {
        let (schedule, device) = (frame.schedule, &frame.schedule.slots[0].device);
        let slots = || {
            schedule
                .slots
                .iter()
                .zip(&self.own)
                .zip(frame.buffers())
                .map(|((slot, own), given)| (slot, own, given))
        };
        let foreign = self
            .own
            .iter()
            .zip(&frame.held)
            .filter(|(own, _)| own.is_none());
        // A constant's buffer changes when it is packed or unpacked.
        let id = |held: &Held<'_>| held.packed().unwrap_or(held.buffer()).id();
        let key: Vec<_> = foreign
            .filter_map(|(_, held)| held.as_ref().map(id))
            .collect();

        let known = self.recordings.iter().position(|(known, _)| *known == key);
        let is_worth_recording = known.is_some() || self.recordings.is_empty();
        let entry = known
            .and_then(|at| self.recordings.remove(at))
            .unwrap_or((key, None));
        self.recordings.push_front(entry);
        let affordable = IDLE_BYTES / self.foreign_bytes.max(1);
        // A result and its successor take turns in two buffers.
        self.recordings
            .truncate(affordable.clamp(2, MOST_RECORDINGS));
        let recording = &mut self.recordings[0].1;
        if recording.is_none() && is_worth_recording {
            let buffers: Vec<_> = slots()
                .filter_map(|(_, own, given)| own.as_ref().map(Allocation::buffer).or(given))
                .collect();
            *recording = match record(frame, &buffers) {
                Err(Error::OutOfMemory { .. }) => return Ok(false),
                other => other?,
            };
            schedule.recordable.store(recording.is_some(), Relaxed);
        }
        let Some(recording) = recording else {
            return Ok(false);
        };

        let copied = || {
            slots().filter_map(|(slot, own, given)| Some((slot, own.as_ref()?.buffer(), given?)))
        };
        let is_result = |slot: &Slot| matches!(slot.role, Role::Result);
        copied()
            .filter(|it| !is_result(it.0))
            .try_for_each(|(slot, own, given)| copy(slot, given, own))?;
        device.count(Route::Native, schedule.tasks.len());
        device.count(Route::Replay, 1);
        // SAFETY: it was recorded with this instance's buffers, and buffers with the ids of this
        // call's, which are therefore the same. No other call has the instance.
        device.watch(unsafe { recording.replay.replay() })?;
        copied()
            .filter(|it| is_result(it.0))
            .try_for_each(|(slot, own, given)| copy(slot, own, given))?;
        Ok(true)
    }
}

fn record(frame: &Frame<'_>, buffers: &[&Buffer]) -> Result<Option<Recording>> {
    let (tasks, device) = (&frame.schedule.tasks, &frame.schedule.slots[0].device);
    let operands: Vec<_> = tasks
        .iter()
        .map(|task| frame.operands(task, buffers))
        .collect();
    let ready = tasks.iter().filter_map(|task| task.launch.as_ref());
    let launches: Vec<_> = ready
        .zip(&operands)
        .map(|(ready, operands)| (&*ready.kernel, ready.launch(operands)))
        .collect();
    let scratch = frame.kernel_scratch(Device::allocate)?;
    let launches = launches
        .iter()
        .map(|&(kernel, it)| (kernel, it.with_scratch(scratch.buffers())));
    // SAFETY: a recordable plan is all on this device, and its launches are as a plain call's are.
    let replay = device.watch(unsafe { device.backend().record(&Vec::from_iter(launches)) })?;
    Ok(replay.map(|replay| Recording { replay, scratch }))
}

fn copy(slot: &Slot, from: &Buffer, to: &Buffer) -> Result<()> {
    let whole = Layout::dense(&[slot.len])?;
    let copy = slot.device.prepare_copy(slot.dtype, &whole, &whole)?;
    // SAFETY: the two buffers differ, both hold the slot's elements, and `to` belongs to this call.
    unsafe { slot.device.copy(&copy, from, to) }
}
