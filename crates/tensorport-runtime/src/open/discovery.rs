//! Asking plugins which devices they have. Each is asked once, and only when it matters.

use crate::{Device, DeviceClass, DeviceInfo, DeviceName, Error, Result};
use parking_lot::Mutex;
use pollster::block_on;
use serde::Serialize;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Poll};
use tensorport_core::{Plugin, plugins};

/// Every device that the linked plugins find, and why the other plugins find none.
///
/// ```
/// # use tensorport_ndarray as _;
/// let list = tensorport_runtime::Device::list();
/// assert_eq!(list.devices[0].name.backend(), "ndarray");
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DeviceList {
    /// The devices, in `auto`'s order of preference, and then those that it never chooses.
    pub devices: Vec<FoundDevice>,
    /// The plugins with no device here.
    pub unavailable: Vec<UnavailablePlugin>,
}

/// A device that could be opened.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FoundDevice {
    /// The name that opens it.
    pub name: DeviceName,
    /// What its plugin says about it.
    #[serde(flatten)]
    pub info: DeviceInfo,
    /// The preferred name of the same card, if another plugin sees it too.
    pub same_as: Option<DeviceName>,
}

/// A plugin with no device here.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UnavailablePlugin {
    /// The plugin's name.
    pub plugin: String,
    /// Why, and what to install.
    pub reason: String,
}

/// Which of a plugin's two forms of probing and opening to call.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Waiting {
    /// The future never yields, so it may be blocked on even in a browser.
    Block,
    Yield,
}

/// A device of a plugin, before it is opened.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) plugin: &'static dyn Plugin,
    pub(super) index: usize,
    pub(super) name: DeviceName,
    pub(super) info: DeviceInfo,
}

pub(super) fn answers_to(plugin: &dyn Plugin, name: &str) -> bool {
    plugin.name() == name || plugin.aliases().contains(&name)
}

/// A plugin's devices: at least one, or the reason why there is none.
pub(super) async fn probe(plugin: &'static dyn Plugin, waiting: Waiting) -> Result<Vec<Candidate>> {
    static PROBED: Mutex<BTreeMap<&str, Result<Vec<Candidate>>>> = Mutex::new(BTreeMap::new());

    let name = plugin.name();
    if plugins()
        .iter()
        .filter(|other| answers_to(**other, name))
        .count()
        > 1
    {
        return Err(Error::DuplicatePlugin { name: name.into() });
    }
    if let Some(known) = PROBED.lock().get(name) {
        return known.clone();
    }
    let probing = async {
        match waiting {
            Waiting::Block => plugin.probe(),
            Waiting::Yield => plugin.probe_async().await,
        }
    };
    let infos = contain_panic(name, probing).await;
    let found = infos.and_then(|infos| name_devices(plugin, infos));
    // A browser cannot be probed by blocking, and must get its chance to be probed the other way.
    if found.is_ok() || !cfg!(target_family = "wasm") {
        PROBED.lock().insert(name, found.clone());
    }
    found
}

fn name_devices(plugin: &'static dyn Plugin, infos: Vec<DeviceInfo>) -> Result<Vec<Candidate>> {
    let needs_index = match &infos[..] {
        [] => return Err(Error::unavailable(plugin.name(), "it found no device")),
        [only] => only.class != DeviceClass::Cpu,
        _ => true,
    };
    let candidate = |(index, info)| {
        let name = DeviceName::new(plugin.name(), needs_index.then_some(index))?;
        Ok(Candidate {
            plugin,
            index,
            name,
            info,
        })
    };
    infos.into_iter().enumerate().map(candidate).collect()
}

/// Turns a plugin's panic into the reason why it is unavailable.
pub(super) async fn contain_panic<T>(
    name: &str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut call = std::pin::pin!(call);
    let poll = |context: &mut Context<'_>| {
        catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(context))).unwrap_or_else(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let message = text
                .or(payload.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Poll::Ready(Err(Error::unavailable(
                name,
                format!("its plugin panicked: {message}"),
            )))
        })
    };
    std::future::poll_fn(poll).await
}

impl Device {
    /// Probes every plugin, and opens no device.
    pub fn list() -> DeviceList {
        block_on(list(Waiting::Block))
    }

    /// [`list`](Self::list), without blocking.
    pub async fn list_async() -> DeviceList {
        list(Waiting::Yield).await
    }
}

async fn list(waiting: Waiting) -> DeviceList {
    let (mut list, mut candidates) = (DeviceList::default(), Vec::new());
    for plugin in plugins() {
        let reason = match probe(plugin, waiting).await {
            Ok(found) => {
                candidates.extend(found);
                continue;
            }
            Err(Error::Unavailable { reason, .. }) => reason,
            Err(other) => other.to_string(),
        };
        list.unavailable.push(UnavailablePlugin {
            plugin: plugin.name().into(),
            reason,
        });
    }
    candidates.sort_by_key(|it| (!it.plugin.is_automatic(), it.info.class.preference()));
    for Candidate { name, info, .. } in candidates {
        let is_same_card =
            |other: &&FoundDevice| info.identity.is_some() && other.info.identity == info.identity;
        let same_as = list
            .devices
            .iter()
            .find(is_same_card)
            .map(|other| other.name.clone());
        list.devices.push(FoundDevice {
            name,
            info,
            same_as,
        });
    }
    list
}
