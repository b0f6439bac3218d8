//! How a kernel refuses a request, which the runtime then decomposes or simplifies.

use tensorport_core::Error;

/// Why a request has no plan on this device.
#[derive(Debug)]
pub(crate) struct Decline(pub String);

impl From<Error> for Decline {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

/// A result that may be a refusal.
pub(crate) type Planned<T = ()> = Result<T, Decline>;

/// A refusal, for this reason.
pub(crate) fn decline<T>(reason: impl Into<String>) -> Planned<T> {
    Err(Decline(reason.into()))
}
