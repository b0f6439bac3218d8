//! Reading a buffer, by way of a copy that the host can map.

use crate::{breadcrumbs::SUM_BYTES, health::Health, platform, queue::Queue};
use futures_channel::oneshot;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{ops::Range, sync::Arc, time::Duration};
use tensorport_core::{Error, Result};
use wgpu::{BufferAsyncError, BufferUsages};

/// A read that has been submitted. Dropping it abandons the read.
pub(crate) struct Reading {
    pub submission: wgpu::SubmissionIndex,
    health: Arc<Health>,
    spin: Duration,
    staging: wgpu::Buffer,
    /// Where the wanted bytes lie among the whole words that were copied.
    wanted: Range<usize>,
    /// With breadcrumbs, the sum that follows those words if all work so far has run.
    expected: Option<u32>,
    mapped: oneshot::Receiver<Result<(), BufferAsyncError>>,
    /// Whether `mapped` has its answer.
    is_mapped: Arc<AtomicBool>,
}

impl Reading {
    pub fn start(queue: &Queue, buffer: &wgpu::Buffer, bytes: Range<usize>) -> Result<Self> {
        let first = bytes.start & !3;
        let words = first as u64..(bytes.end as u64).next_multiple_of(4);
        Self::submit(
            queue,
            Some((buffer, words)),
            bytes.start - first..bytes.end - first,
        )
    }

    /// A read of nothing but the breadcrumbs.
    pub fn of_breadcrumbs(queue: &Queue) -> Result<Self> {
        Self::submit(queue, None, 0..0)
    }

    fn submit(
        queue: &Queue,
        words: Option<(&wgpu::Buffer, Range<u64>)>,
        wanted: Range<usize>,
    ) -> Result<Self> {
        let size = (wanted.end as u64).next_multiple_of(4)
            + if queue.safeguards.breadcrumbs {
                SUM_BYTES
            } else {
                0
            };
        let staging = queue
            .heap
            .create(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        let (submission, expected) = queue.submit_read(words, &staging)?;
        let (sender, mapped) = oneshot::channel();
        let is_mapped = Arc::new(AtomicBool::new(false));
        let flag = is_mapped.clone();
        let tell = move |result| {
            _ = sender.send(result);
            flag.store(true, Relaxed);
        };
        queue
            .health
            .guard(0, |_| staging.map_async(wgpu::MapMode::Read, .., tell))?;
        Ok(Self {
            submission,
            health: queue.health.clone(),
            spin: queue.pacing.spin,
            staging,
            wanted,
            expected,
            mapped,
            is_mapped,
        })
    }

    /// Waits for the submission, and hands the bytes to `take`.
    pub async fn wait<T>(self, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        platform::spin(&self.health, self.spin, || self.is_mapped.load(Relaxed))?;
        platform::wait(&self.health, self.submission.clone())?;
        self.finish(take).await
    }

    /// Hands the bytes to `take`. In a process, someone must have waited for the submission.
    pub async fn finish<T>(self, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let Self {
            health,
            staging,
            wanted,
            expected,
            mapped,
            ..
        } = self;
        if !matches!(mapped.await, Ok(Ok(()))) {
            health.examine()?;
            return Err(health.lose("it would not map a buffer"));
        }
        health.check()?;
        let taken = staging.get_mapped_range(..).map(|view| match expected {
            Some(sum) if !view.ends_with(&sum.to_le_bytes()) => {
                Err(health.lose("its driver killed some work, which may have run too long"))
            }
            _ => Ok(take(&view[wanted])),
        });
        if cfg!(target_family = "wasm") {
            staging.destroy();
        }
        taken.unwrap_or_else(|error| {
            health
                .examine()
                .and(Err(Error::backend(&health.name, error)))
        })
    }
}
