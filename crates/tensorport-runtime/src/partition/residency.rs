//! The copies that a value has, whose facts decide what is transferred and what is waited for.

use crate::{Content, Device, DeviceFact, Origin, Result, TensorFact};
use rustc_hash::FxHashMap;
use tensorport_core::graph::ValueId;

/// The copies of the values that have crossed between devices.
#[derive(Default)]
pub(crate) struct Residency {
    /// For each copy, the value that it began as.
    originals: FxHashMap<ValueId, ValueId>,
    /// By original, which is the first.
    copies: FxHashMap<ValueId, Vec<Resident>>,
}

/// One copy of a value.
#[derive(Clone)]
pub(crate) struct Resident {
    pub(crate) value: ValueId,
    fact: DeviceFact,
    /// Devices that were opened apart have one name, and so one fact, but not one memory.
    queue: Device,
}

impl Resident {
    fn new(value: ValueId, fact: &TensorFact, device: &Device, origin: Origin) -> Result<Self> {
        let fact = fact.clone().with_content(Content::Unknown);
        Ok(Self {
            value,
            fact: DeviceFact::new(fact, device.name().clone(), origin)?,
            queue: device.clone(),
        })
    }

    fn stands_for(&self, wanted: &Self) -> bool {
        self.fact.is_compatible(&wanted.fact) && self.queue == wanted.queue
    }

    /// How a transfer gets this copy's bytes.
    pub(crate) fn download(&self) -> Download {
        match self.fact.origin() {
            _ if self.queue.info().synchronous => Download::Ready,
            Origin::FromHost => Download::Staged,
            _ => Download::AfterWait,
        }
    }
}

/// How a transfer gets its bytes, from the cheapest way to the dearest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Download {
    /// Their device has no queue.
    Ready,
    /// The host uploaded them in this call, and keeps them.
    Staged,
    /// Their device computes them, so its queue must drain first.
    AfterWait,
}

impl Residency {
    /// A value on `device` that equals `value`, which is on `home`. If no copy has such a fact,
    /// `transfer` makes one from the copy that is cheapest to read.
    pub(crate) fn fetch(
        &mut self,
        value: ValueId,
        fact: &TensorFact,
        [home, device]: [&Device; 2],
        transfer: impl FnOnce(&Resident) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let given = Resident::new(value, fact, home, Origin::FromDevice)?;
        let mut wanted = Resident::new(value, fact, device, Origin::FromHost)?;
        if given.stands_for(&wanted) {
            return Ok(value);
        }
        let original = self.originals.get(&value).copied().unwrap_or(value);
        let copies = self.copies.entry(original);
        let copies = copies.or_insert_with(|| vec![given.clone()]);
        if let Some(copy) = copies.iter().find(|copy| copy.stands_for(&wanted)) {
            return Ok(copy.value);
        }
        let cheapest = copies.iter().min_by_key(|copy| copy.download());
        wanted.value = transfer(cheapest.unwrap_or(&given))?;
        self.originals.insert(wanted.value, original);
        copies.push(wanted.clone());
        Ok(wanted.value)
    }
}
