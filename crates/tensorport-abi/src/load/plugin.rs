//! A library's devices, or the reason why it did not load.

use super::{backend::LoadedBackend, device::Device, table::Table};
use crate::sys;
use crate::wire::{self, Arena};
use std::{collections::BTreeMap, ptr, sync::Arc};
use tensorport_core::{Backend, DeviceInfo, DeviceOptions, Error, Plugin, Result};

pub struct LoadedPlugin(pub &'static Table);

impl Plugin for LoadedPlugin {
    fn name(&self) -> &'static str {
        self.0.name
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        let (mut devices, mut count) = (ptr::null(), 0);
        // SAFETY: the list is copied before this thread calls the plugin again.
        unsafe {
            attempt!(self.0, probe(self.0.raw.context, &mut devices, &mut count))?;
            let devices = wire::list(devices, count).iter();
            devices.map(|&it| wire::info::decode(it)).collect()
        }
    }

    fn open(&self, index: usize, options: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        let (table, mut arena, mut handle) = (self.0, Arena::default(), sys::Device::default());
        let options = wire::value::encode(&BTreeMap::from_iter(options.iter()), &mut arena)?;
        // SAFETY: the arena keeps the options for the call.
        unsafe { attempt!(table, open(table.raw.context, index, options, &mut handle)) }?;
        Ok(Arc::new(LoadedBackend::new(Device { table, handle })?))
    }

    fn aliases(&self) -> &'static [&'static str] {
        self.0.aliases
    }

    fn alias_covers(&self, alias: &str, device: &DeviceInfo) -> bool {
        let mut arena = Arena::default();
        self.0.raw.alias_covers.is_none_or(|covers| {
            let info = wire::info::encode(device, &mut arena);
            // SAFETY: the arena keeps the alias and the description for the call.
            info.is_ok_and(|info| unsafe { covers(self.0.raw.context, arena.text(alias), info) })
        })
    }

    fn rank(&self) -> i32 {
        self.0.raw.rank
    }

    fn is_host(&self) -> bool {
        self.0.raw.is_host
    }

    fn is_automatic(&self) -> bool {
        !self.0.raw.named_only
    }
}

/// Stands for a library that did not load, in the list of devices.
pub struct Absent {
    pub name: &'static str,
    pub reason: String,
}

impl Plugin for Absent {
    fn name(&self) -> &'static str {
        self.name
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        Err(Error::unavailable(self.name, &self.reason))
    }

    fn open(&self, _: usize, _: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        Err(Error::unavailable(self.name, &self.reason))
    }
}
