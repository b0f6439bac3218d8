//! A fork-join thread pool with work stealing. Workers spin for a moment after each job, so that
//! the next starts at once, and then park.
//!
//! The caller works too, and waits only for chunks that a worker has already begun. While the
//! workers serve one caller, any other runs its job alone. So no call waits for another.

use crate::host::NAME;
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};
use std::{hint, ops::Range, ptr, thread};
use tensorport_core::{Error, Result};

/// The least work, in cycles, that repays handing it to another thread.
const GRAIN: usize = 8192;
const CHUNKS_PER_THREAD: usize = 16;
const SPIN_TIME: Duration = Duration::from_micros(500);
const SPINS_PER_YIELD: usize = 256;

type Task<'a> = dyn Fn(Range<usize>) -> Result<()> + Sync + 'a;

pub struct Threads {
    shared: Arc<Shared>,
    /// Started by the first job that needs them. They work for whoever holds the lock.
    workers: Mutex<Option<Vec<thread::Thread>>>,
}

/// A counter on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

#[derive(Default)]
struct Shared {
    /// Rises with each job.
    epoch: Counter,
    job: AtomicPtr<()>,
    /// How many workers may be looking at `job`.
    visitors: Counter,
    /// The next chunk in each thread's share. Fixed shares keep data in one core's cache from op
    /// to op; a thread that has finished its own steals from the others.
    cursors: Box<[Counter]>,
    closed: AtomicBool,
}

struct Job<'a> {
    task: &'a Task<'a>,
    items: usize,
    chunks: usize,
    threads: usize,
    /// The error of the earliest chunk that failed.
    failure: Mutex<Option<(usize, Error)>>,
}

/// Part `index` of `0..total`, when that is cut into `parts` as evenly as can be.
pub fn share(total: usize, parts: usize, index: usize) -> Range<usize> {
    let bound = |index: usize| total / parts * index + total % parts * index / parts;
    bound(index)..bound(index + 1)
}

impl Threads {
    pub fn new(count: usize) -> Self {
        let cursors = (0..count).map(|_| Counter::default()).collect();
        let shared = Arc::new(Shared {
            cursors,
            ..Shared::default()
        });
        Self {
            shared,
            workers: Mutex::new(None),
        }
    }

    /// How many threads would share work of so many cycles.
    pub fn count_for(&self, cycles: usize) -> usize {
        (cycles / GRAIN).clamp(1, self.shared.cursors.len())
    }

    /// Calls `task` on ranges that cover `0..items` once, each item taking roughly `cycles`.
    #[inline]
    pub fn run(&self, items: usize, cycles: usize, task: &Task<'_>) -> Result<()> {
        let total = items.saturating_mul(cycles);
        match self.count_for(total).min(items) {
            0 | 1 => task(0..items),
            threads => {
                let each = (total / GRAIN / threads).min(CHUNKS_PER_THREAD);
                let chunks = items.min(each * threads);
                self.run_together(Job {
                    task,
                    items,
                    chunks,
                    threads,
                    failure: Mutex::new(None),
                })
            }
        }
    }

    fn run_together(&self, job: Job<'_>) -> Result<()> {
        let Some(mut workers) = self.workers.try_lock() else {
            return (job.task)(0..job.items);
        };
        let workers = workers.get_or_insert_with(|| self.spawn());
        let shared = &*self.shared;
        for (index, cursor) in shared.cursors[..job.threads].iter().enumerate() {
            cursor
                .0
                .store(share(job.chunks, job.threads, index).start, Relaxed);
        }
        shared
            .job
            .store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        shared.epoch.0.fetch_add(1, SeqCst);
        workers
            .iter()
            .take(job.threads - 1)
            .for_each(thread::Thread::unpark);
        shared.work_on(&job, 0);
        shared.job.store(ptr::null_mut(), SeqCst);
        while !spin_until(|| shared.visitors.0.load(SeqCst) == 0) {
            thread::yield_now();
        }
        job.failure
            .into_inner()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Starts as many workers as the system allows. The others' shares get taken over.
    fn spawn(&self) -> Vec<thread::Thread> {
        let spawn = |index| {
            let shared = self.shared.clone();
            let builder = thread::Builder::new().name(format!("tensorport-{index}"));
            Some(
                builder
                    .spawn(move || shared.serve(index))
                    .ok()?
                    .thread()
                    .clone(),
            )
        };
        (1..self.shared.cursors.len()).map_while(spawn).collect()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        self.workers
            .get_mut()
            .iter()
            .flatten()
            .for_each(thread::Thread::unpark);
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let (mut seen, mut idle_since) = (0, Instant::now());
        while !self.closed.load(SeqCst) {
            if spin_until(|| self.epoch.0.load(SeqCst) != seen) {
                seen = self.epoch.0.load(SeqCst);
                self.visitors.0.fetch_add(1, SeqCst);
                // SAFETY: a job's owner withdraws it and then waits until there is no visitor.
                let job = unsafe { self.job.load(SeqCst).cast::<Job<'_>>().as_ref() };
                if let Some(job) = job.filter(|job| index < job.threads) {
                    self.work_on(job, index);
                }
                self.visitors.0.fetch_sub(1, SeqCst);
                idle_since = Instant::now();
            } else if idle_since.elapsed() < SPIN_TIME {
                thread::yield_now();
            } else {
                thread::park();
            }
        }
    }

    /// Runs chunks until none is left. It never unwinds, since others may still use `job`.
    fn work_on(&self, job: &Job<'_>, index: usize) {
        for owner in (index..job.threads).chain(0..index) {
            let (cursor, end) = (
                &self.cursors[owner].0,
                share(job.chunks, job.threads, owner).end,
            );
            while cursor.load(Relaxed) < end {
                let chunk = cursor.fetch_add(1, Relaxed);
                if chunk >= end {
                    break;
                }
                let run = AssertUnwindSafe(|| (job.task)(share(job.items, job.chunks, chunk)));
                let panicked = |_| Err(Error::backend(NAME, "a kernel panicked"));
                if let Err(error) = catch_unwind(run).unwrap_or_else(panicked) {
                    let mut failure = job.failure.lock();
                    if failure
                        .as_ref()
                        .is_none_or(|(earliest, _)| chunk < *earliest)
                    {
                        *failure = Some((chunk, error));
                    }
                }
            }
        }
    }
}

/// Whether `done` came true within a few microseconds.
fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..SPINS_PER_YIELD).any(|_| {
        done() || {
            hint::spin_loop();
            false
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_runs_once_while_callers_compete() {
        let threads = Threads::new(3);
        let call = || {
            for items in 1..200 {
                let visits: Vec<_> = (0..items).map(|_| AtomicUsize::new(0)).collect();
                let visit = |range: Range<usize>| {
                    visits[range]
                        .iter()
                        .for_each(|count| _ = count.fetch_add(1, Relaxed));
                    Ok(())
                };
                threads.run(items, GRAIN, &visit).unwrap();
                assert!(
                    visits.iter().all(|count| count.load(Relaxed) == 1),
                    "{items} items"
                );
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(call)));
    }

    #[test]
    fn the_earliest_failure_is_reported_and_the_workers_survive() {
        let threads = Threads::new(4);
        let fail =
            |range: Range<usize>| Err(Error::index_out_of_range("test", range.start as i64, 0));
        assert_eq!(
            threads.run(64, GRAIN, &fail),
            Err(Error::index_out_of_range("test", 0, 0))
        );
        assert!(
            threads
                .run(64, GRAIN, &|_| std::panic::resume_unwind(Box::new(())))
                .is_err()
        );
        assert_eq!(threads.run(64, GRAIN, &|_| Ok(())), Ok(()));
    }
}
