//! From the names that people type to open devices.

use super::discovery::{Candidate, Waiting, answers_to, contain_panic, probe};
use super::trial::try_out;
use crate::{Device, DeviceClass, DeviceName, DeviceOptions, Error, Result};
use parking_lot::Mutex;
use pollster::block_on;
use std::collections::{BTreeMap, BTreeSet};
use tensorport_core::plugins;

static DEFAULT: Mutex<Option<Device>> = Mutex::new(None);
static OPEN: Mutex<BTreeMap<DeviceName, Device>> = Mutex::new(BTreeMap::new());

impl Device {
    /// The [default](Self::set_default) if one was set, else what `TENSORPORT_DEVICE` names, else
    /// the best device found: by class, and then by its plugin's rank. One that does not open, or
    /// cannot run a trivial kernel, is passed over with a warning through the `log` crate.
    pub fn auto() -> Result<Self> {
        Self::open("auto")
    }

    /// Opens the first of a comma-separated list of names that can be opened, such as
    /// `"cuda:1,wgpu,cpu"`. If none can, the error gives each one's reason.
    ///
    /// A name is `backend`, `backend:index`, `gpu` for the best real GPU, or `auto`. Only the
    /// plugins named are probed. Every call for one device gives the same instance.
    pub fn open(names: impl AsRef<str>) -> Result<Self> {
        block_on(
            Opener {
                options: None,
                waiting: Waiting::Block,
            }
            .first_of(names.as_ref()),
        )
    }

    /// Like [`open`](Self::open), but gives a new instance with its own queue and memory, and
    /// passes `options` to its plugin. An option that the device chosen by `auto` or `gpu` does not
    /// take is an error.
    ///
    /// ```
    /// # use tensorport_ndarray as _;
    /// use tensorport_runtime::{Device, DeviceOptions};
    ///
    /// let own = Device::open_with("ndarray", &DeviceOptions::new())?;
    /// assert_ne!(own, Device::open("ndarray")?);
    /// assert!(Device::open_with("ndarray", &DeviceOptions::new().with("typo", 1)).is_err());
    /// # Ok::<(), tensorport_runtime::Error>(())
    /// ```
    pub fn open_with(names: impl AsRef<str>, options: &DeviceOptions) -> Result<Self> {
        block_on(
            Opener {
                options: Some(options),
                waiting: Waiting::Block,
            }
            .first_of(names.as_ref()),
        )
    }

    /// [`open`](Self::open), without blocking. A browser's GPU can be opened in no other way.
    pub async fn open_async(names: impl AsRef<str>) -> Result<Self> {
        Opener {
            options: None,
            waiting: Waiting::Yield,
        }
        .first_of(names.as_ref())
        .await
    }

    /// [`open_with`](Self::open_with), without blocking.
    pub async fn open_with_async(names: impl AsRef<str>, options: &DeviceOptions) -> Result<Self> {
        Opener {
            options: Some(options),
            waiting: Waiting::Yield,
        }
        .first_of(names.as_ref())
        .await
    }

    /// Makes `device` what `auto` means in this process. `None` goes back to choosing one.
    pub fn set_default(device: impl Into<Option<Device>>) {
        let previous = std::mem::replace(&mut *DEFAULT.lock(), device.into());
        drop(previous);
    }

    /// The device that runs what this one declines.
    pub(crate) fn host(&self) -> Option<Self> {
        let opener = Opener {
            options: None,
            waiting: Waiting::Block,
        };
        let hosts = plugins().into_iter().filter(|plugin| plugin.is_host());
        let mut others = hosts.filter(|plugin| plugin.name() != self.name().backend());
        others.find_map(|plugin| block_on(opener.first_of(plugin.name())).ok())
    }
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(names: &str) -> Result<Self> {
        Self::open(names)
    }
}

struct Opener<'a> {
    /// With options, the device is not shared.
    options: Option<&'a DeviceOptions>,
    waiting: Waiting,
}

impl Opener<'_> {
    async fn first_of(&self, text: &str) -> Result<Device> {
        let mut failures = Vec::new();
        for name in parse_list(text)? {
            let is_auto = name.backend() == "auto";
            let mut choices = vec![name];
            if is_auto {
                let default = DEFAULT.lock().clone();
                match (default, self.options) {
                    (Some(device), None) => return Ok(device),
                    (Some(device), Some(_)) => choices = vec![device.name().clone()],
                    (None, _) => choices = names_from_environment()?.unwrap_or(choices),
                }
            }
            for name in &choices {
                match self.one(name).await {
                    Ok(device) => {
                        // It may be a plugin that this program does not link, or else a typo.
                        let unknown = |error: &&Error| matches!(error, Error::UnknownDevice { .. });
                        failures
                            .iter()
                            .filter(unknown)
                            .for_each(|error| log::warn!("{error}"));
                        return Ok(device);
                    }
                    Err(error) if is_auto => failures.push(self.unless_refusal(error)?),
                    Err(error) => failures.push(error),
                }
            }
        }
        Err(match failures.len() {
            1 => failures.remove(0),
            _ => Error::unavailable(text.trim(), joined(&failures)),
        })
    }

    async fn one(&self, name: &DeviceName) -> Result<Device> {
        if name.is_selector() {
            return self.best(name).await;
        }
        let backend = name.backend();
        let named: Vec<_> = plugins()
            .into_iter()
            .filter(|it| answers_to(*it, backend))
            .collect();
        let plugin = match named[..] {
            [plugin] => plugin,
            [] => {
                return Err(Error::UnknownDevice {
                    name: backend.into(),
                    valid: valid_names(),
                });
            }
            _ => {
                return Err(Error::DuplicatePlugin {
                    name: backend.into(),
                });
            }
        };
        let mut found = probe(plugin, self.waiting).await?;
        found.retain(|it| backend == plugin.name() || plugin.alias_covers(backend, &it.info));
        let chosen = match name.index() {
            Some(index) => found.get(index),
            None => found
                .iter()
                .min_by_key(|candidate| candidate.info.class.preference()),
        };
        match (chosen, found.len()) {
            (Some(candidate), _) => self.open(candidate).await,
            (None, 0) => Err(Error::unavailable(name, "its plugin found no such device")),
            (None, count) => Err(Error::unavailable(
                name,
                format!("the last is {backend}:{}", count - 1),
            )),
        }
    }

    /// The best device that works, for `auto` or `gpu`.
    async fn best(&self, selector: &DeviceName) -> Result<Device> {
        if selector.index().is_some() {
            let reason = format!("`{}` takes no index", selector.backend());
            return Err(Error::parse("device name", &selector.to_string(), reason));
        }
        let any_class = selector.backend() == "auto";
        let (mut later, mut failures) = (Vec::new(), Vec::new());
        for plugin in plugins()
            .into_iter()
            .filter(|plugin| plugin.is_automatic() && (any_class || !plugin.is_host()))
        {
            let found = probe(plugin, self.waiting)
                .await
                .map_err(|error| failures.push(error));
            for candidate in found.unwrap_or_default() {
                let class = candidate.info.class;
                if !any_class && !class.is_real_gpu() {
                    let reason = format!("it is no real GPU (its class is {class})");
                    failures.push(Error::unavailable(&candidate.name, reason));
                } else if class.preference() > DeviceClass::DiscreteGpu.preference() {
                    later.push(candidate);
                } else {
                    // No plugin of a lower rank can beat this, so none need be probed.
                    match self.open_working(&candidate).await {
                        Ok(device) => return Ok(device),
                        Err(error) => failures.push(self.pass_over(&candidate, error)?),
                    }
                }
            }
        }
        later.sort_by_key(|candidate| candidate.info.class.preference());
        for candidate in &later {
            match self.open_working(candidate).await {
                Ok(device) => return Ok(device),
                Err(error) => failures.push(self.pass_over(candidate, error)?),
            }
        }
        Err(match failures.is_empty() {
            true => Error::unavailable(selector, "no plugin for such a device is linked"),
            false => Error::unavailable(selector, joined(&failures)),
        })
    }

    async fn open_working(&self, candidate: &Candidate) -> Result<Device> {
        let device = self.open(candidate).await?;
        try_out(&device, self.waiting).await.map(|()| device)
    }

    /// Says why a device is not chosen, once for each device.
    fn pass_over(&self, candidate: &Candidate, error: Error) -> Result<Error> {
        static TOLD: Mutex<BTreeSet<DeviceName>> = Mutex::new(BTreeSet::new());
        let error = self.unless_refusal(error)?;
        if TOLD.lock().insert(candidate.name.clone()) {
            log::warn!("{error}; trying the next device");
        }
        Ok(error)
    }

    /// A device that fails to open is passed over, but a mistaken option must not choose a worse one.
    fn unless_refusal(&self, error: Error) -> Result<Error> {
        match error {
            Error::Parse { .. } if self.options.is_some_and(|it| *it != DeviceOptions::new()) => {
                Err(error)
            }
            _ => Ok(error),
        }
    }

    async fn open(&self, candidate: &Candidate) -> Result<Device> {
        let Candidate {
            plugin,
            index,
            name,
            info,
        } = candidate;
        let is_usable = |device: &&Device| !device.is_lost();
        if self.options.is_none()
            && let Some(device) = OPEN.lock().get(name).filter(is_usable)
        {
            return Ok(device.clone());
        }
        let defaults = DeviceOptions::new();
        let options = self.options.unwrap_or(&defaults);
        let opening = async {
            match self.waiting {
                Waiting::Block => plugin.open(*index, options),
                Waiting::Yield => plugin.open_async(*index, options).await,
            }
        };
        let backend = contain_panic(plugin.name(), opening).await?;
        let info = backend.info().unwrap_or_else(|| info.clone());
        let device = Device::from_backend(name.clone(), info, backend);
        if self.options.is_none() {
            // Of the threads that raced to open it, the first to get here decides.
            let mut open = OPEN.lock();
            if let Some(winner) = open.get(name).filter(is_usable) {
                return Ok(winner.clone());
            }
            open.insert(name.clone(), device.clone());
        }
        Ok(device)
    }
}

fn parse_list(text: &str) -> Result<Vec<DeviceName>> {
    text.split(',').map(str::parse).collect()
}

fn names_from_environment() -> Result<Option<Vec<DeviceName>>> {
    let text = std::env::var_os("TENSORPORT_DEVICE").unwrap_or_default();
    let text = text.to_string_lossy();
    let invalid = |error| Error::parse("TENSORPORT_DEVICE", &text, error);
    (!text.trim().is_empty())
        .then(|| parse_list(&text).map_err(invalid))
        .transpose()
}

fn valid_names() -> Vec<String> {
    let of_plugins = plugins()
        .into_iter()
        .flat_map(|it| [&[it.name()], it.aliases()].concat());
    let mut names: Vec<_> = ["auto", "gpu"]
        .into_iter()
        .chain(of_plugins)
        .filter(|name| DeviceName::new(name, None).is_ok())
        .map(String::from)
        .collect();
    names.dedup();
    names
}

fn joined(failures: &[Error]) -> String {
    failures
        .iter()
        .map(Error::to_string)
        .collect::<Vec<_>>()
        .join("; ")
}
