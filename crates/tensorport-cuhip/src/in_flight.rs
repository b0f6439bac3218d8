//! The copies that a queue has not waited for yet.
//!
//! A peer copy runs on a stream of its own. Were the two queues to wait for it at once, nothing
//! could run beside it. So each notes the buffer, and waits only before work that conflicts: any use
//! of the target, or a write to the source.

use crate::event::Event;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};
use tensorport_core::Result;

/// What work does to a buffer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
}

/// What some work does to each buffer, by the buffer's address.
pub(crate) type Accesses = HashMap<u64, Access>;

type Copies = HashMap<u64, (Access, Arc<Event>)>;

#[derive(Default)]
pub(crate) struct InFlight {
    /// By a buffer's address, its last copy. That began after all of the buffer's earlier ones.
    copies: Mutex<Copies>,
    /// Spares launches the lock. It is cleared only once the waits are queued.
    has_copies: AtomicBool,
}

impl Access {
    fn conflicts_with(self, other: Self) -> bool {
        self.max(other) == Self::Write
    }
}

impl InFlight {
    pub(crate) fn add(&self, address: u64, access: Access, done: Arc<Event>) {
        let mut copies = self.copies.lock();
        copies.insert(address, (access, done));
        self.has_copies.store(true, Release);
    }

    /// Waits for a copy that conflicts with this access to one buffer.
    #[inline]
    pub(crate) fn await_one(
        &self,
        address: u64,
        access: Access,
        wait: impl Fn(&Event) -> Result<()>,
    ) -> Result<()> {
        self.await_chosen(wait, |copies| {
            let copy = copies.get(&address);
            Vec::from_iter(copy.and_then(|copy| access.conflicts_with(copy.0).then_some(address)))
        })
    }

    /// Waits for the copies that conflict with work that has these accesses.
    #[inline]
    pub(crate) fn await_conflicts(
        &self,
        accesses: &Accesses,
        wait: impl Fn(&Event) -> Result<()>,
    ) -> Result<()> {
        self.await_chosen(wait, |copies| {
            let conflicting = copies.iter().filter(|(address, copy)| {
                let access = accesses.get(address);
                access.is_some_and(|access| access.conflicts_with(copy.0))
            });
            conflicting.map(|(&address, _)| address).collect()
        })
    }

    #[inline]
    pub(crate) fn await_all(&self, wait: impl Fn(&Event) -> Result<()>) -> Result<()> {
        self.await_chosen(wait, |copies| copies.keys().copied().collect())
    }

    #[inline]
    fn await_chosen(
        &self,
        wait: impl Fn(&Event) -> Result<()>,
        choose: impl FnOnce(&Copies) -> Vec<u64>,
    ) -> Result<()> {
        let Self { copies, has_copies } = self;
        if !has_copies.load(Acquire) {
            return Ok(());
        }
        let mut copies = copies.lock();
        for address in choose(&copies) {
            wait(&copies[&address].1)?;
            copies.remove(&address);
        }
        has_copies.store(!copies.is_empty(), Release);
        Ok(())
    }
}
