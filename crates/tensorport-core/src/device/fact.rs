//! A tensor's fact, together with where it lives and how it got there.

use crate::{Content, DeviceName, Error, Result, TensorFact};
use serde::{Deserialize, Serialize};

/// How a value came to be on its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Origin {
    /// The host uploaded it, so the host could know it without waiting.
    FromHost,
    /// It is the result of the device's work, which a reader must wait for.
    FromDevice,
}

/// A [`TensorFact`] on a device. It prints as `FromHost(2,3,f32 on cuda:0)`.
///
/// ```
/// use tensorport_core::{DeviceFact, Origin};
///
/// let fact = DeviceFact::new("2,3,f32".parse()?, "cuda:0".parse()?, Origin::FromHost)?;
/// assert!(fact.clone().into_fact_on(&"cpu".parse()?).is_err());
/// assert_eq!(fact.into_fact_on(&"cuda".parse()?)?.to_string(), "2,3,f32");
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(try_from = "Unchecked")]
#[display("{origin:?}({fact} on {device})")]
pub struct DeviceFact {
    fact: TensorFact,
    device: DeviceName,
    origin: Origin,
}

#[derive(Deserialize)]
struct Unchecked {
    fact: TensorFact,
    device: DeviceName,
    origin: Origin,
}

impl TryFrom<Unchecked> for DeviceFact {
    type Error = Error;

    fn try_from(parts: Unchecked) -> Result<Self> {
        Self::new(parts.fact, parts.device, parts.origin)
    }
}

impl DeviceFact {
    /// Places `fact` on `device`, which must be one device rather than `auto` or `gpu`.
    ///
    /// A result of the device's work cannot claim a uniform value: nobody has read it.
    pub fn new(fact: TensorFact, device: DeviceName, origin: Origin) -> Result<Self> {
        if device.is_selector() {
            return Err(Error::invalid_argument(
                "device fact",
                format!("`{device}` names no one device"),
            ));
        }
        if origin == Origin::FromDevice && matches!(fact.content(), Content::Uniform(_)) {
            let reason = format!("the value of {fact} cannot be known before {device} computes it");
            return Err(Error::invalid_argument("device fact", reason));
        }
        Ok(Self {
            fact,
            device,
            origin,
        })
    }

    /// The dtype, the dims and what is known of the values.
    pub fn fact(&self) -> &TensorFact {
        &self.fact
    }

    /// Where the value lives.
    pub fn device(&self) -> &DeviceName {
        &self.device
    }

    /// How it got there.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// The plain fact, for use on `device`, or an error if the value lives elsewhere.
    pub fn into_fact_on(self, device: &DeviceName) -> Result<TensorFact> {
        if self.is_on(device) {
            return Ok(self.fact);
        }
        let (left, right) = (self.device.to_string(), device.to_string());
        Err(Error::DeviceMismatch {
            op: "device fact",
            left,
            right,
        })
    }

    /// Whether one tensor could stand for both: compatible facts on one device, of any origin.
    pub fn is_compatible(&self, other: &Self) -> bool {
        self.is_on(&other.device) && self.fact.is_compatible(&other.fact)
    }

    fn is_on(&self, device: &DeviceName) -> bool {
        let place = |name: &DeviceName| name.index().unwrap_or(0);
        self.device.backend() == device.backend() && place(&self.device) == place(device)
    }
}
