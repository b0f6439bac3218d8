//! `c10::DeviceIndex`.

use crate::Error;
use serde::{Deserialize, Serialize};

/// Which device of a type: 0 to 127, or -1 for the current one.
///
/// C++ checks no index, and may hand over one below -1. It is kept and printed, but converts to no
/// device name and to nothing in Python.
///
/// ```
/// use tensorport_c10::DeviceIndex;
///
/// assert_eq!(DeviceIndex::try_from(3)?.get(), Some(3));
/// assert_eq!(DeviceIndex::CURRENT.get(), None);
/// assert!(DeviceIndex::try_from(128).is_err());
/// # Ok::<(), tensorport_c10::Error>(())
/// ```
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    derive_more::Into,
)]
#[serde(try_from = "i64", into = "i64")]
#[repr(transparent)]
#[into(i64)]
pub struct DeviceIndex(i8);

impl DeviceIndex {
    /// Whichever device of the type is current.
    pub const CURRENT: Self = Self(-1);

    /// The index, or `None` if it is negative, as the current device's is.
    pub fn get(self) -> Option<usize> {
        self.0.try_into().ok()
    }

    /// The number that PyTorch stores.
    pub const fn raw(self) -> i8 {
        self.0
    }

    /// As [`get`](Self::get), but an index that wrapped in C++ is not taken for the current device.
    pub(crate) fn checked(self) -> Result<Option<usize>, Error> {
        Self::try_from(i64::from(self.0)).map(Self::get)
    }

    pub(crate) fn out_of_range(found: impl ToString) -> Error {
        Error::Index {
            found: found.to_string(),
            rule: "it must be from 0 to 127, or left out",
        }
    }
}

impl TryFrom<i64> for DeviceIndex {
    type Error = Error;

    fn try_from(index: i64) -> Result<Self, Error> {
        let fitted = i8::try_from(index).ok().filter(|&index| index >= -1);
        fitted.map(Self).ok_or_else(|| Self::out_of_range(index))
    }
}
