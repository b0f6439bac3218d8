//! A plugin's table, checked and copied.

use crate::wire::failure::Failure;
use crate::{sys, wire};
use tensorport_core::{DeviceName, Result};

/// Calls a function of a [`Table`]. One that is absent does nothing and gives zero, which as a
/// status is success, so its results stay as they started: none.
macro_rules! call {
    ($table:expr, $function:ident($($argument:expr),*)) => {
        match $table.raw.$function {
            Some(function) => function($($argument),*),
            None => Default::default(),
        }
    };
}

/// [`call!`], for a function that gives a status.
macro_rules! attempt {
    ($table:expr, $($call:tt)*) => {
        $table.check(call!($table, $($call)*))
    };
}

pub struct Table {
    /// It has every required function, and the first of each group only if it has the rest.
    pub raw: sys::Plugin,
    pub name: &'static str,
    pub aliases: &'static [&'static str],
}

// SAFETY: the header lets any thread call a plugin with its context.
unsafe impl Send for Table {}
// SAFETY: the header lets several threads do so at once.
unsafe impl Sync for Table {}

impl Table {
    /// # Safety
    /// `table` is what a `tensorport_plugin` function gave.
    pub unsafe fn read(table: *const sys::Plugin) -> Result<&'static Self, String> {
        let ours = format!("{}.{}", sys::ABI_MAJOR, sys::ABI_MINOR);
        if table.is_null() {
            return Err(format!("it has no plugin for version {ours} of the ABI"));
        }
        // SAFETY: every major version starts with these fields, whatever follows them.
        let (major, minor) = unsafe { ((*table).major, (*table).minor) };
        if major != sys::ABI_MAJOR {
            return Err(format!(
                "it was built for version {major}.{minor} of the ABI, and this program has {ours}"
            ));
        }
        // SAFETY: it is a table of our major version.
        let mut raw = unsafe { wire::sized(table) };

        macro_rules! first_missing {
            ($($function:ident)*) => {
                None$(.or(raw.$function.is_none().then_some(stringify!($function))))*
            };
        }
        if let Some(function) =
            first_missing!(probe open close alloc buffer_free write read sync launch kernel_free)
        {
            return Err(format!("its table has no `{function}`"));
        }
        macro_rules! whole_groups {
            ($($first:ident: $($rest:ident)*;)*) => {$(
                if first_missing!($($rest)*).is_some() {
                    raw.$first = None;
                }
            )*};
        }
        whole_groups! {
            claim: prepare_subgraph;
            read_start: event_poll event_free;
            record: replay replay_free;
            packing: pack;
            space: address import_memory stream wait_for signal;
        }

        // SAFETY: both are null or as the header describes.
        let (name, aliases) = unsafe { (wire::text(raw.name), wire::texts(raw.aliases)) };
        let name = valid_name(name.unwrap_or_default())?;
        let aliases: Vec<_> = aliases
            .into_iter()
            .map(valid_name)
            .collect::<Result<_, _>>()?;
        let aliases = aliases.leak();
        Ok(Box::leak(Box::new(Self { raw, name, aliases })))
    }

    /// # Safety
    /// `status` is from this thread's last call of the plugin.
    #[inline]
    pub unsafe fn check(&self, status: sys::Status) -> Result<()> {
        // SAFETY: the plugin keeps an error until the thread's next call.
        match unsafe { status.as_ref().map(|error| Failure::decode(error)) } {
            None => Ok(()),
            Some(failure) => Err(failure.into_error(self.name)),
        }
    }
}

fn valid_name(name: String) -> Result<&'static str, String> {
    match DeviceName::new(&name, None) {
        Ok(parsed) if parsed.backend() == name && !parsed.is_selector() => Ok(name.leak()),
        _ => Err(format!(
            "{name:?} cannot name a plugin; use lowercase letters, digits, `-` and `_`, but not \
             `auto` or `gpu`"
        )),
    }
}
