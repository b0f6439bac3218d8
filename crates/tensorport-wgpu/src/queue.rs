//! The device's one queue: work gathers in a batch, which is submitted before it grows long enough
//! to fire a watchdog, and only so many batches are in flight.

use crate::batch::{Batch, DataBuffer, Recording};
use crate::pipeline::PARAMETER_WINDOW;
use crate::{
    breadcrumbs::Breadcrumbs,
    encoder::Encoder,
    limits::{Pacing, Safeguards, Settings},
};
use crate::{health::Health, memory::Heap, platform};
use parking_lot::Mutex;
use std::{collections::VecDeque, ops::Range, sync::Arc};
use tensorport_core::Result;
use wgpu::SubmissionIndex;

/// Enough commands to spread a submission's cost, and few enough that the device starts early.
pub(crate) const BATCH_COMMANDS: usize = 64;
const MAX_BATCHES_IN_FLIGHT: usize = 8;
/// A write up to this size travels in the batch's data. A larger one ends the batch.
const SMALL_WRITE: usize = PARAMETER_WINDOW as usize;
/// Larger writes go in pieces, so that the staging memory in flight is bounded.
const STAGING_BYTES: usize = 16 << 20;

pub(crate) struct Queue {
    pub health: Arc<Health>,
    pub heap: Arc<Heap>,
    pub raw: wgpu::Queue,
    pub safeguards: Safeguards,
    pub pacing: Pacing,
    /// Every batch reuses it: the queue orders each write to it after the batch before.
    data: DataBuffer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    batch: Batch,
    /// The bytes that wgpu holds for writes until the next submission.
    staged: usize,
    in_flight: VecDeque<SubmissionIndex>,
    breadcrumbs: Option<Breadcrumbs>,
}

impl Queue {
    pub fn new(health: Arc<Health>, raw: wgpu::Queue, settings: Settings) -> Result<Self> {
        let adapter = health.device.adapter_info();
        let (safeguards, pacing) = (settings.safeguards(&adapter), settings.pacing(&adapter));
        let heap = Heap::new(health.clone());
        let data = DataBuffer::new(&health, &heap, BATCH_COMMANDS * SMALL_WRITE)?;
        let breadcrumbs = safeguards
            .breadcrumbs
            .then(|| Breadcrumbs::new(&health, &heap));
        let state = Mutex::new(State {
            breadcrumbs: breadcrumbs.transpose()?,
            ..State::default()
        });
        Ok(Self {
            health,
            heap,
            raw,
            safeguards,
            pacing,
            data,
            state,
        })
    }

    /// Adds one step of this much `work` to a batch, and waits if the device has fallen far behind.
    pub fn enqueue(&self, work: u64, add: impl FnOnce(&mut Batch) -> Result<()>) -> Result<()> {
        self.throttled(|state| {
            if !state.batch.has_room(work, self.safeguards.max_work) {
                self.submit_batch(state, None)?;
            }
            add(&mut state.batch)
        })
    }

    /// Queues a write to the start of `buffer`.
    pub fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        let staged = if bytes.len() <= SMALL_WRITE {
            0
        } else {
            bytes.len() & !3
        };
        let (words, rest) = bytes.split_at(staged);
        for (piece, offset) in words
            .chunks(STAGING_BYTES)
            .zip((0..).step_by(STAGING_BYTES))
        {
            self.throttled(|state| {
                // A staged write would overtake the batch, which may still read the buffer.
                if state.batch.commands > 0 {
                    self.submit_batch(state, None)?;
                }
                state.staged += piece.len();
                let stage = |_: &_| self.raw.write_buffer(buffer, offset, piece);
                self.health.guard(piece.len() as u64, stage)
            })?;
        }
        if rest.is_empty() {
            return Ok(());
        }
        self.enqueue(0, |batch| {
            batch.upload(buffer, staged as u64, rest);
            Ok(())
        })
    }

    /// Puts a batch's data on the device, so that it can be replayed.
    pub fn keep(&self, mut batch: Batch) -> Result<Recording> {
        let bytes = std::mem::take(&mut batch.data);
        let data = DataBuffer::new(&self.health, &self.heap, bytes.len())?;
        self.write(&data.raw, &bytes)?;
        Ok(Recording::new(batch, data))
    }

    /// Submits the batch. It never waits for the device.
    pub fn submit(&self) -> Result<SubmissionIndex> {
        self.submit_batch(&mut self.state.lock(), None)
    }

    /// Submits the batch, and then a copy of any `words` to the start of `staging`. With
    /// breadcrumbs, it also gives the sum that `staging` should end in.
    pub fn submit_read(
        &self,
        words: Option<(&wgpu::Buffer, Range<u64>)>,
        staging: &wgpu::Buffer,
    ) -> Result<(SubmissionIndex, Option<u32>)> {
        let mut state = self.state.lock();
        if let Some((buffer, words)) = words {
            state.batch.copy(buffer, words, staging);
        }
        let submission = self.submit_batch(&mut state, Some(staging))?;
        Ok((
            submission,
            state
                .breadcrumbs
                .as_ref()
                .map(|breadcrumbs| breadcrumbs.expected),
        ))
    }

    #[cfg(test)]
    pub fn with_breadcrumbs(&self, tamper: impl FnOnce(&mut Breadcrumbs)) {
        tamper(self.state.lock().breadcrumbs.as_mut().unwrap());
    }

    /// Submits the batch, and waits for all work.
    pub fn sync(&self) -> Result<()> {
        let submission = self.submit()?;
        platform::block_on(&self.health.name, "`Tensor::to_vec_async`", async {
            platform::wait(&self.health, submission)?;
            self.health.examine()
        })
    }

    fn throttled(&self, work: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        self.health.check()?;
        let mut state = self.state.lock();
        work(&mut state)?;
        if state.batch.commands >= BATCH_COMMANDS || state.staged >= STAGING_BYTES {
            self.submit_batch(&mut state, None)?;
        }
        let surplus = state.in_flight.len().saturating_sub(MAX_BATCHES_IN_FLIGHT);
        let overdue = state.in_flight.drain(..surplus).next_back();
        // Without the lock, so that other threads can start their reads meanwhile.
        drop(state);
        overdue.map_or(Ok(()), |submission| {
            platform::wait(&self.health, submission)
        })
    }

    fn submit_batch(
        &self,
        state: &mut State,
        staging: Option<&wgpu::Buffer>,
    ) -> Result<SubmissionIndex> {
        let State {
            batch, breadcrumbs, ..
        } = state;
        let submitted = self.health.guard(0, |device| {
            if !batch.data.is_empty() {
                self.raw.write_buffer(&self.data.raw, 0, &batch.data);
            }
            match breadcrumbs {
                Some(breadcrumbs) => breadcrumbs.end_writes(&self.raw),
                None if batch.commands == 0 => return self.raw.submit([]),
                None => {}
            }
            let mut encoder = Encoder::new(device, breadcrumbs.as_mut());
            batch.encode(&mut encoder, &self.data);
            self.raw.submit(encoder.finish(staging))
        });
        if self.pacing.encodes_ahead {
            state.batch.encode_ahead(&self.health);
        }
        state.batch.clear();
        state.staged = 0;
        self.heap.free_retired();
        // None of a refused batch runs, so any tensor may now hold wrong values.
        let submission = submitted.inspect_err(|error| {
            self.health.lose(&format!("it refused some work: {error}"));
        })?;
        // Reads and exports do not wait, so they add to a full list by moving its last entry on.
        state.in_flight.truncate(MAX_BATCHES_IN_FLIGHT);
        state.in_flight.push_back(submission.clone());
        Ok(submission)
    }
}
