//! The host's half: a library's table as a [`Plugin`](tensorport_core::Plugin).
//!
//! Whoever loads a library promises that it keeps the header's contract. The `SAFETY` comments here
//! say why the host keeps its own side.

#[macro_use]
mod table;

mod device;
mod event;
mod kernel;

mod backend;
mod host;
mod library;
mod plugin;

use crate::sys;
use parking_lot::Mutex;
use plugin::{Absent, LoadedPlugin};
use std::path::Path;
use table::Table;
use tensorport_core::{Error, Result};

const VARIABLE: &str = "TENSORPORT_PLUGINS";

/// Adds the plugin in a shared library to this program, and gives its name.
///
/// Nothing is searched for, so `path` must have a folder, as `./libnpu.so` does. The library is never
/// unloaded, and loading it again does nothing.
///
/// # Safety
/// The library's code runs in this process. If it exports `tensorport_plugin`, it must keep the
/// contract of `tensorport.h`.
pub unsafe fn load(path: impl AsRef<Path>) -> Result<&'static str> {
    let path = path.as_ref();
    // SAFETY: the caller vouches for the library's code.
    let added = unsafe { library::entry(path).and_then(|entry| add(entry)) };
    added.map_err(|reason| Error::File {
        path: path.into(),
        reason,
    })
}

/// [`load()`], but a failure is logged, and is then a reason in the list of devices.
///
/// # Safety
/// As for [`load()`].
pub unsafe fn load_or_list(path: impl AsRef<Path>) {
    // SAFETY: the caller vouches for the library's code.
    if let Err(Error::File { path, reason }) = unsafe { load(path) } {
        list_failure(&path, reason);
    }
}

/// Calls [`load_or_list`] on each absolute path in `TENSORPORT_PLUGINS`, which is a list like `PATH`.
/// The `tensorport` crate does this when it first looks for a device.
///
/// # Safety
/// As for [`load()`], for each of them.
pub unsafe fn load_from_environment() {
    let list = std::env::var_os(VARIABLE).unwrap_or_default();
    for path in std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()) {
        match path.is_absolute() {
            // SAFETY: the caller vouches for the library's code.
            true => unsafe { load_or_list(path) },
            // A variable follows its user into folders that others have filled.
            false => list_failure(&path, format!("{VARIABLE} takes only absolute paths")),
        }
    }
}

/// Adds a plugin whose `tensorport_plugin` function is linked into this program, and gives its name.
///
/// # Safety
/// The plugin keeps the contract of `tensorport.h`.
pub unsafe fn register(entry: sys::Entry) -> Result<&'static str> {
    // SAFETY: the caller vouches for the plugin.
    unsafe { add(entry) }.map_err(|reason| Error::invalid_argument("register", reason))
}

/// # Safety
/// `entry` keeps the header's contract, and its code is never unloaded.
unsafe fn add(entry: sys::Entry) -> Result<&'static str, String> {
    static ADDED: Mutex<Vec<(usize, &str)>> = Mutex::new(Vec::new());
    let mut added = ADDED.lock();
    if let Some(&(_, name)) = added.iter().find(|it| it.0 == entry as usize) {
        return Ok(name);
    }
    // SAFETY: `HOST` lasts as long as the process, and the caller vouches for the answer.
    let table = unsafe { Table::read(entry(&host::HOST)) }?;
    tensorport_core::register(LoadedPlugin(table)).map_err(|error| error.to_string())?;
    added.push((entry as usize, table.name));
    Ok(table.name)
}

fn list_failure(path: &Path, reason: String) {
    // No device can have a name with a space, so this takes none from a plugin that does load.
    let name = format!("library {}", path.display()).leak();
    let warning = Error::unavailable(&name, &reason);
    if tensorport_core::register(Absent { name, reason }).is_ok() {
        log::warn!("{warning}");
    }
}
