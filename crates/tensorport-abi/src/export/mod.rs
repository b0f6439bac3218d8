//! The library's half: a [`Plugin`](tensorport_core::Plugin) as a table.
//!
//! Each function of the table is unsafe for one reason: its arguments must be as the header
//! describes. None lets a panic out.

mod boundary;
mod handle;

mod device;
mod event;
mod exchange;
mod kernel;
mod logger;
mod plugin;

use crate::sys;
use crate::wire::{self, Arena};
use std::ptr;
use tensorport_core::linked_plugins;

/// Exports the linked plugin of this name from a `cdylib`, as `tensorport_plugin`.
///
/// With `as`, it takes another name and drops its aliases, so that a program that links the same
/// plugin can load it too.
///
/// ```
/// use tensorport_cpu as _;
///
/// tensorport_abi::export_plugin!("cpu" as "cpu-shared");
/// ```
#[macro_export]
macro_rules! export_plugin {
    ($linked:literal) => {
        $crate::export_plugin!($linked as $linked);
    };
    ($linked:literal as $name:literal) => {
        /// The entry point of `tensorport.h`.
        ///
        /// # Safety
        /// `host` is a table that lasts as long as the process.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn tensorport_plugin(
            host: *const $crate::sys::Host,
        ) -> *const $crate::sys::Plugin {
            // SAFETY: the caller promised the host's table.
            unsafe { $crate::__private::entry(host, $linked, $name) }
        }
    };
}

/// The body of [`export_plugin!`]'s function. A library has a copy of `log` to itself, whose records
/// go to the host.
///
/// # Safety
/// As for [`export()`].
pub unsafe fn entry(host: *const sys::Host, linked: &str, name: &str) -> *const sys::Plugin {
    // SAFETY: the caller promised the host's table.
    unsafe {
        if (*host).major == sys::ABI_MAJOR {
            logger::forward_to(wire::sized(host));
        }
        export(host, linked, name)
    }
}

/// The table of the plugin that was linked as `linked`, under `name`. It is null if there is no such
/// plugin. [`export_plugin!`] calls this, and so may an entry point of your own.
///
/// # Safety
/// `host` is a table that lasts as long as the process.
pub unsafe fn export(host: *const sys::Host, linked: &str, name: &str) -> *const sys::Plugin {
    // SAFETY: the caller promised a table, and each major version starts with the same fields.
    let wake = unsafe { ((*host).major == sys::ABI_MAJOR).then(|| wire::sized(host).wake) };
    boundary::or(ptr::null(), || {
        let Some(plugin) = linked_plugins().find(|plugin| plugin.name() == linked) else {
            log::error!("`{linked}` is not linked into its library; add `use its_crate as _;`");
            return ptr::null();
        };
        let exported = plugin::Exported {
            plugin,
            wake: wake.flatten(),
        };
        let arena = Box::leak(Box::<Arena>::default());
        let table = sys::Plugin {
            size: size_of::<sys::Plugin>(),
            major: sys::ABI_MAJOR,
            minor: sys::ABI_MINOR,
            context: Box::into_raw(Box::new(exported)).cast(),
            name: arena.text(name),
            aliases: arena.texts(if name == linked {
                plugin.aliases()
            } else {
                &[]
            }),
            rank: plugin.rank(),
            is_host: plugin.is_host(),
            named_only: !plugin.is_automatic(),

            probe: Some(plugin::probe),
            open: Some(plugin::open),
            alias_covers: Some(plugin::alias_covers),

            close: Some(handle::free),
            describe: Some(device::describe),
            alloc: Some(device::alloc),
            map: Some(device::map),
            buffer_free: Some(device::buffer_free),
            write: Some(device::write),
            read: Some(device::read),
            sync: Some(device::sync),
            prepare: Some(device::prepare),
            takes_subgraphs: Some(device::takes_subgraphs),
            claim: Some(device::claim),
            prepare_subgraph: Some(device::prepare_subgraph),

            read_start: Some(event::read_start),
            event_poll: Some(event::poll),
            event_free: Some(handle::free),

            compile: Some(kernel::compile),
            is_compiled: Some(kernel::is_compiled),
            scratch: Some(kernel::scratch),
            packing: Some(kernel::packing),
            pack: Some(kernel::pack),
            packed_regions: Some(kernel::packed_regions),
            launch: Some(kernel::launch),
            kernel_free: Some(handle::free),
            record: Some(kernel::record),
            replay: Some(kernel::replay),
            replay_free: Some(handle::free),

            copy_peer: Some(exchange::copy_peer),
            space: Some(exchange::space),
            address: Some(exchange::address),
            import_memory: Some(exchange::import),
            stream: Some(exchange::stream),
            wait_for: Some(exchange::wait_for),
            signal: Some(exchange::signal),
        };
        arena.one(table)
    })
}
