//! Where each value has a copy, which decides what must be transferred and waited for.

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

struct Resident {
    value: ValueId,
    /// Two devices that were opened apart have one name, so the fact cannot stand in for this.
    device: Device,
    fact: DeviceFact,
}

impl Resident {
    fn new(value: ValueId, fact: &TensorFact, device: &Device, origin: Origin) -> Result<Self> {
        let fact = fact.clone().with_content(Content::Unknown);
        let fact = DeviceFact::new(fact, device.name().clone(), origin)?;
        Ok(Self {
            value,
            device: device.clone(),
            fact,
        })
    }

    /// How much a reader waits for: nothing, an upload, or the kernels that compute it.
    fn wait(&self) -> u8 {
        match self.fact.origin() {
            _ if self.device.info().synchronous => 0,
            Origin::FromHost => 1,
            _ => 2,
        }
    }
}

impl Residency {
    /// A value on `device` that equals `value`, which is on `home`. If there is none yet,
    /// `transfer` makes one from the copy that is soonest ready.
    pub(crate) fn fetch(
        &mut self,
        value: ValueId,
        fact: &TensorFact,
        home: &Device,
        device: &Device,
        transfer: impl FnOnce(ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        if home == device {
            return Ok(value);
        }
        let original = self.originals.get(&value).copied().unwrap_or(value);
        let copies = self.copies.entry(original).or_default();
        if copies.is_empty() {
            copies.push(Resident::new(value, fact, home, Origin::FromDevice)?);
        }
        if let Some(copy) = copies.iter().find(|copy| copy.device == *device) {
            return Ok(copy.value);
        }
        let source = copies
            .iter()
            .min_by_key(|copy| copy.wait())
            .map_or(value, |it| it.value);
        let copy = transfer(source)?;
        copies.push(Resident::new(copy, fact, device, Origin::FromHost)?);
        self.originals.insert(copy, original);
        Ok(copy)
    }
}
