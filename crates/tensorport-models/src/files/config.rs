//! JSON settings, read key by key so that an error can name the key.

use crate::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::path::PathBuf;

/// The largest size that a config may give.
const LARGEST_SIZE: usize = 1 << 24;

/// A JSON file, or GGUF's metadata. Keys are paths such as `rope_scaling.factor`, and null counts as absent.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) path: PathBuf,
    root: Value,
    /// Whether dots are part of the keys, as in GGUF, where `a.b` and `a.b.c` may both have values.
    is_flat: bool,
}

impl Config {
    pub(crate) fn parse(text: &str, path: PathBuf) -> Result<Self> {
        match serde_json::from_str(text).or_else(|_| serde_json::from_str(&quote_non_finite(text)))
        {
            Ok(root) => Ok(Self {
                path,
                root,
                is_flat: false,
            }),
            Err(error) => Err(Error::file(path, format!("it is not valid JSON: {error}"))),
        }
    }

    pub(super) fn flat(settings: serde_json::Map<String, Value>, path: PathBuf) -> Self {
        Self {
            path,
            root: settings.into(),
            is_flat: true,
        }
    }

    /// The object at `key` as a config of its own, which is empty if there is none.
    pub fn section(&self, key: &str) -> Result<Self> {
        Ok(Self {
            path: self.path.clone(),
            root: Value::Object(self.get(key)?.unwrap_or_default()),
            is_flat: false,
        })
    }

    /// This config, with a value for each top-level key that it lacks. A null stays null.
    pub fn with_defaults(mut self, defaults: &serde_json::Map<String, Value>) -> Self {
        if let Some(settings) = self.root.as_object_mut() {
            for (key, value) in defaults {
                settings.entry(key).or_insert_with(|| value.clone());
            }
        }
        self
    }

    /// The whole file.
    pub fn root(&self) -> &Value {
        &self.root
    }

    /// The value at `key`.
    pub fn value(&self, key: &str) -> Option<&Value> {
        let value = match self.is_flat {
            true => self.root.get(key),
            false => self.root.pointer(&format!("/{}", key.replace('.', "/"))),
        };
        value.filter(|it| !it.is_null())
    }

    /// The value at `key`, or an error if it is no `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.value(key).map(T::deserialize).transpose();
        value.map_err(|error| self.error(key, format!("is invalid: {error}")))
    }

    /// As [`get`](Self::get), but the key must be there.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.error(key, "is missing"))
    }

    /// One value or a list of them. An absent key gives none.
    pub fn one_or_many<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        match self.value(key).is_some_and(Value::is_array) {
            true => self.require(key),
            false => Ok(Vec::from_iter(self.get::<T>(key)?)),
        }
    }

    /// A size from 1 to 2²⁴, which must be there.
    pub fn size(&self, key: &str) -> Result<usize> {
        self.checked_size(key, self.require(key)?)
    }

    /// A [size](Self::size), or a list that gives each layer the same one.
    pub(crate) fn common_size(&self, key: &str) -> Result<usize> {
        match self.one_or_many::<usize>(key)?[..] {
            [] => self.size(key),
            [size, ref rest @ ..] if rest.iter().all(|&it| it == size) => {
                self.checked_size(key, size)
            }
            _ => Err(self.unsupported(key, "the same for every layer")),
        }
    }

    fn checked_size(&self, key: &str, size: usize) -> Result<usize> {
        match size {
            1..=LARGEST_SIZE => Ok(size),
            _ => Err(self.error(key, format!("is {size}, outside 1 to {LARGEST_SIZE}"))),
        }
    }

    /// A [size](Self::size) that may be absent.
    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        self.value(key).map_or(Ok(default), |_| self.size(key))
    }

    /// A number above zero. With no default, it must be there.
    pub fn positive(&self, key: &str, default: Option<f64>) -> Result<f64> {
        match self.get(key)?.or(default) {
            Some(number) if number > 0.0 => Ok(number),
            Some(number) => Err(self.error(key, format!("is {number}, and must be above 0"))),
            None => Err(self.error(key, "is missing")),
        }
    }

    /// A number above zero, or `None` if it is absent or 0.
    pub fn positive_if_set(&self, key: &str) -> Result<Option<f64>> {
        match self.get::<f64>(key)? {
            None | Some(0.0) => Ok(None),
            Some(_) => self.positive(key, None).map(Some),
        }
    }

    /// Refuses any value but `supported`. An absent key passes.
    pub fn expect(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let supported = supported.into();
        let same_number = |it: &Value| it.is_number() && it.as_f64() == supported.as_f64();
        match self.value(key) {
            Some(value) if *value != supported && !same_number(value) => {
                Err(self.unsupported(key, &supported.to_string()))
            }
            _ => Ok(()),
        }
    }

    /// An error that gives the key, its value, and what is `supported` instead.
    pub fn unsupported(&self, key: &str, supported: &str) -> Error {
        let value = self.value(key).unwrap_or(&Value::Null);
        self.error(
            key,
            format!("is {value}, which is not supported; it must be {supported}"),
        )
    }

    /// An error that names the file and the key.
    pub fn error(&self, key: &str, reason: impl Into<String>) -> Error {
        Error::Config {
            path: self.path.clone(),
            key: key.into(),
            reason: reason.into(),
        }
    }
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. As strings, they harm only their own keys.
fn quote_non_finite(text: &str) -> String {
    let (mut quoted, mut rest) = (String::new(), text);
    let (mut in_string, mut escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"]
            .into_iter()
            .find(|it| rest.starts_with(it));
        if let Some(word) = word.filter(|_| !in_string) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
        } else {
            in_string ^= next == '"' && !escaped;
            escaped = next == '\\' && !escaped;
            quoted.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    quoted
}
