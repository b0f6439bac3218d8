//! The results of a run.

use super::port::{Port, describe};
use crate::error::Result;
use crate::value::{Value, invalid};
use std::fmt;
use std::sync::Arc;
use tensorport_runtime::Tensor;
use tensorport_runtime::plugin::abridge;

/// A model's outputs, in the file's order. A name or a position picks one.
#[derive(Clone)]
pub struct Outputs {
    pub(super) ports: Arc<[Port]>,
    pub(super) values: Vec<Value>,
}

/// An output's name or its position.
pub trait OutputKey: fmt::Debug {
    #[doc(hidden)]
    fn position(&self, ports: &[Port]) -> Option<usize>;
}

impl OutputKey for usize {
    fn position(&self, ports: &[Port]) -> Option<usize> {
        Some(*self).filter(|&at| at < ports.len())
    }
}

impl OutputKey for &str {
    fn position(&self, ports: &[Port]) -> Option<usize> {
        ports.iter().position(|port| port.name() == *self)
    }
}

impl Outputs {
    /// An output that is a tensor.
    pub fn get(&self, key: impl OutputKey) -> Result<&Tensor> {
        let at = self.position(&key)?;
        let value = &self.values[at];
        let other = || {
            invalid(format!(
                "output {key:?} is {}, not a tensor",
                describe(value)
            ))
        };
        Ok(value.as_tensor().ok_or_else(other)?)
    }

    /// An output of any kind.
    pub fn value(&self, key: impl OutputKey) -> Result<&Value> {
        Ok(&self.values[self.position(&key)?])
    }

    /// Each output, with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.ports.iter().map(Port::name).zip(&self.values)
    }

    /// The outputs themselves. One that goes back in as an input can then be updated in place.
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }

    fn position(&self, key: &impl OutputKey) -> Result<usize> {
        let unknown = || {
            invalid(format!(
                "there is no output {key:?}, only {}",
                names(&self.ports)
            ))
        };
        Ok(key.position(&self.ports).ok_or_else(unknown)?)
    }
}

pub(super) fn names(ports: &[Port]) -> String {
    let names = ports.iter().map(|port| format!("`{}`", port.name()));
    abridge(Vec::from_iter(names).join(", "), 300)
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
