//! Settings for opening a device, whose keys belong to its plugin.

use crate::{Error, Result};
use std::{collections::BTreeMap, fmt::Display, str::FromStr};

/// Keys and values for a plugin, such as the CPU's `threads` or CUDA's `tf32`.
///
/// ```
/// let options = tensorport_core::DeviceOptions::new().with("threads", 4);
/// assert_eq!(options.get::<usize>("threads")?, Some(4));
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceOptions(BTreeMap<String, String>);

impl DeviceOptions {
    /// No option set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `key`.
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.into(), value.to_string());
        self
    }

    /// The value of `key` if it is set, or an error if that is no `T`.
    pub fn get<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let parse = |value: &String| {
            let invalid = |error| Error::parse("option", &format!("{key}={value}"), error);
            value.parse().map_err(invalid)
        };
        self.0.get(key).map(parse).transpose()
    }

    /// Each key and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    /// As [`get`](Self::get), or else the environment's `variable`, unless that is blank.
    pub fn get_or_env<T: FromStr<Err: Display>>(
        &self,
        key: &str,
        variable: &str,
    ) -> Result<Option<T>> {
        let text = std::env::var_os(variable).unwrap_or_default();
        match text.to_string_lossy().trim() {
            text if text.is_empty() || self.0.contains_key(key) => self.get(key),
            text => Self::new().with(variable, text).get(variable),
        }
    }

    /// Refuses any key but `known`, so that a typo is not ignored.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        match self.0.keys().find(|key| !known.contains(&key.as_str())) {
            None => Ok(()),
            Some(key) if known.is_empty() => {
                Err(Error::parse("option", key, "this device has none"))
            }
            Some(key) => Err(Error::parse(
                "option",
                key,
                format!("use {}", known.join(", ")),
            )),
        }
    }
}
