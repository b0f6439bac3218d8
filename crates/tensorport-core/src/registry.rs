//! The plugins that this program has: those linked in, and those registered while it runs.

use crate::{Error, Plugin, Result};
use std::sync::{Mutex, Once, PoisonError};

/// What [`register_plugin!`](crate::register_plugin) submits.
pub struct Registration(pub &'static dyn Plugin);

inventory::collect!(Registration);

/// What [`register_loader!`](crate::register_loader) submits.
pub struct Loader(pub fn());

inventory::collect!(Loader);

static REGISTERED: Mutex<Vec<&'static dyn Plugin>> = Mutex::new(Vec::new());

/// Makes a [`Plugin`] known to every program that links its crate. The argument is a constant.
///
/// A linker may drop a crate that nothing names, so the program says `use the_crate as _;`.
///
/// ```
/// use std::sync::Arc;
/// use tensorport_core::{Backend, DeviceInfo, DeviceOptions, Error, Plugin, Result};
///
/// struct Npu;
///
/// impl Plugin for Npu {
///     fn name(&self) -> &'static str {
///         "npu"
///     }
///     fn probe(&self) -> Result<Vec<DeviceInfo>> {
///         Err(Error::unavailable("npu", "install its driver"))
///     }
///     fn open(&self, index: usize, _: &DeviceOptions) -> Result<Arc<dyn Backend>> {
///         Err(Error::unavailable("npu", format!("it has no device {index}")))
///     }
/// }
///
/// tensorport_core::register_plugin!(Npu);
/// assert_eq!(tensorport_core::plugins()[0].name(), "npu");
/// ```
#[macro_export]
macro_rules! register_plugin {
    ($plugin:expr) => {
        $crate::__private::inventory::submit! { $crate::__private::Registration(&$plugin) }

        // WebAssembly's linker reads an object only if something in it is named or exported.
        #[cfg(target_family = "wasm")]
        const _: () = {
            #[unsafe(export_name = concat!("__plugin_", module_path!(), "_", line!()))]
            extern "C" fn keep_the_registration() {}
        };
    };
}

/// Has a function called once, before [`plugins`] first answers, so that it can [`register`] some.
/// The function must not ask for plugins or devices itself.
#[macro_export]
macro_rules! register_loader {
    ($load:expr) => {
        $crate::__private::inventory::submit! { $crate::__private::Loader($load) }
    };
}

/// Adds a plugin while the program runs, unless another has one of its names.
pub fn register(plugin: impl Plugin) -> Result<()> {
    let names = |plugin: &dyn Plugin| [&[plugin.name()], plugin.aliases()].concat();
    let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
    let taken: Vec<_> = linked_plugins()
        .chain(registered.iter().copied())
        .flat_map(names)
        .collect();
    if let Some(name) = names(&plugin).into_iter().find(|name| taken.contains(name)) {
        return Err(Error::DuplicatePlugin { name: name.into() });
    }
    registered.push(Box::leak(Box::new(plugin)));
    Ok(())
}

/// Every plugin, by falling rank and then by name, so that link order decides nothing.
pub fn plugins() -> Vec<&'static dyn Plugin> {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        for Loader(load) in inventory::iter::<Loader> {
            load();
        }
    });
    let mut plugins = REGISTERED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    plugins.extend(linked_plugins());
    plugins.sort_by_key(|plugin| (std::cmp::Reverse(plugin.rank()), plugin.name()));
    plugins
}

/// The plugins that were linked in, in no particular order.
pub fn linked_plugins() -> impl Iterator<Item = &'static dyn Plugin> {
    inventory::iter::<Registration>
        .into_iter()
        .map(|registration| registration.0)
}
