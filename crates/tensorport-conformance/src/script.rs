//! Cases that are programs, and check their own results.

use tensorport_core::{DType, Element, Error, Result};
use tensorport_runtime::{Device, Tensor};

pub(crate) type Script = fn(&Device, DType) -> Result<(), Fault>;

/// Enough calls for a plan to run plainly, be recorded, and be replayed.
pub(crate) const CALLS: usize = 4;

/// Why a case did not pass.
#[derive(Debug, derive_more::From)]
pub(crate) enum Fault {
    Error(Error),
    Wrong(String),
}

pub(crate) fn filled<T: Element>(
    device: &Device,
    shape: &[usize],
    value: impl Fn(usize) -> T,
) -> Result<Tensor> {
    let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
    Tensor::from_slice(&values, shape, device)
}

pub(crate) fn expect<T: Element>(tensor: &Tensor, value: impl Fn(usize) -> T) -> Result<(), Fault> {
    let found = tensor.to_vec::<T>()?;
    match (0..found.len()).find(|&at| found[at] != value(at)) {
        Some(at) => Err(Fault::Wrong(format!(
            "element {at} is {}, not {}",
            found[at],
            value(at)
        ))),
        None => Ok(()),
    }
}

/// The error may come from the call, or from reading its result.
pub(crate) fn expect_index_error(result: Result<Tensor>) -> Result<(), Fault> {
    match result.and_then(|result| result.to_vec::<f32>()) {
        Err(Error::IndexOutOfRange { .. }) => Ok(()),
        Err(other) => Err(other.into()),
        Ok(values) => Err(Fault::Wrong(format!(
            "a bad index led to {values:?}, not to an error"
        ))),
    }
}
