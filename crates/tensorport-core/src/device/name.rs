//! The names that people type for devices.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// `backend[:index]`, such as `cpu` or `cuda:1`. Parsing forgives spaces and letter case.
///
/// A name is only text: whether a plugin answers to it is found out on opening.
///
/// ```
/// use tensorport_core::DeviceName;
///
/// let name: DeviceName = " CUDA:1".parse()?;
/// assert_eq!((name.backend(), name.index()), ("cuda", Some(1)));
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct DeviceName {
    backend: String,
    index: Option<usize>,
}

impl DeviceName {
    /// The name of a backend's device, or with no index, of its best one.
    pub fn new(backend: &str, index: Option<usize>) -> Result<Self> {
        let name = backend.trim().to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(allowed) {
            return Err(malformed(backend));
        }
        Ok(Self {
            backend: name,
            index,
        })
    }

    /// The part before the colon.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// The part after the colon.
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// Whether this is `auto` or `gpu`, which choose among all backends.
    pub fn is_selector(&self) -> bool {
        matches!(self.backend(), "auto" | "gpu")
    }
}

fn malformed(text: &str) -> Error {
    Error::parse(
        "device name",
        text,
        "write `backend` or `backend:index`, like `cpu` or `cuda:1`",
    )
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (backend, index) = match text.split_once(':') {
            None => (text, None),
            Some((backend, index)) => (
                backend,
                Some(index.trim().parse().map_err(|_| malformed(text))?),
            ),
        };
        Self::new(backend, index).map_err(|_| malformed(text))
    }
}

impl TryFrom<String> for DeviceName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<DeviceName> for String {
    fn from(name: DeviceName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            None => f.pad(&self.backend),
            Some(index) => f.pad(&format!("{}:{index}", self.backend)),
        }
    }
}
