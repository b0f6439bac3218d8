//! Finding and opening devices.

use super::boundary::{self, lend, status};
use super::handle::{Handle, HostWake, OpenDevice};
use crate::{sys, wire};
use std::{collections::BTreeMap, ffi::c_void};
use tensorport_core::{DeviceOptions, Plugin, Result};

/// A table's context.
pub struct Exported {
    pub plugin: &'static dyn Plugin,
    pub wake: HostWake,
}

pub unsafe extern "C" fn probe(
    context: *mut c_void,
    devices: &mut *const *const sys::DeviceInfo,
    count: &mut usize,
) -> sys::Status {
    status(|| {
        // SAFETY: the host passes the table's own context.
        let found = unsafe { &*context.cast::<Exported>() }.plugin.probe()?;
        lend(|arena| {
            let encoded = found.iter().map(|it| wire::info::encode(it, arena));
            let encoded = encoded.collect::<Result<_>>()?;
            (*devices, *count) = (arena.list(encoded), found.len());
            Ok(())
        })
    })
}

pub unsafe extern "C" fn open(
    context: *mut c_void,
    index: usize,
    options: *const sys::Value,
    device: &mut sys::Device,
) -> sys::Status {
    status(|| {
        // SAFETY: the host passes the table's own context, and a whole tree.
        let (&Exported { plugin, wake }, options): (_, BTreeMap<String, String>) =
            unsafe { (&*context.cast::<Exported>(), wire::value::decode(options)?) };
        let options = (options.iter()).fold(DeviceOptions::new(), |all, (key, value)| {
            all.with(key, value)
        });
        let backend = plugin.open(index, &options)?;
        *device = Handle::new(OpenDevice { backend, wake });
        Ok(())
    })
}

pub unsafe extern "C" fn alias_covers(
    context: *mut c_void,
    alias: sys::Text,
    info: *const sys::DeviceInfo,
) -> bool {
    // SAFETY: the host passes the table's own context, a text and a description.
    boundary::or(false, || unsafe {
        let (plugin, alias) = ((*context.cast::<Exported>()).plugin, wire::text(alias));
        let info = wire::info::decode(info);
        info.is_ok_and(|info| plugin.alias_covers(&alias.unwrap_or_default(), &info))
    })
}
