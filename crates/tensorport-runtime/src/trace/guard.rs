//! Questions about symbolic sizes, whose answers a trace relies on.
//!
//! A comparison is answered at the sizes being traced, and leaves a guard in the graph. A call whose
//! sizes would get another answer is traced again. Numbers with no symbol need no trace.
//!
//! ```
//! # use {tensorport_ndarray as _, tensorport_runtime::*};
//! # let device = Device::auto()?;
//! let head = compile(|x| {
//!     let rows = x[0].dim(0)?;
//!     let kept = if guard::le(&rows, 4)? { rows } else { 4.into() };
//!     Ok(vec![x[0].narrow_symbolic(0, &0.into(), &kept)?])
//! });
//! let head = head.with_input_facts(["rows,f32"])?;
//! for rows in 1..9 {
//!     let x = Tensor::ones([rows], DType::F32, &device)?;
//!     assert_eq!(head.call([x])?[0].shape(), [rows.min(4)]);
//! }
//! assert_eq!(head.traces(), 2);
//! # Ok::<(), Error>(())
//! ```

use super::Tracer;
use crate::tensor::{Recorder, current_recorder};
use crate::{Error, Result, SymInt};

/// Whether `left <= right`.
pub fn le(left: impl Into<SymInt>, right: impl Into<SymInt>) -> Result<bool> {
    at_most(&left.into(), &right.into())
}

/// Whether `left == right`.
pub fn eq(left: impl Into<SymInt>, right: impl Into<SymInt>) -> Result<bool> {
    let (left, right) = (left.into(), right.into());
    Ok(at_most(&left, &right)? && at_most(&right, &left)?)
}

/// The number itself, which ties the graph to the present size of its symbols.
pub fn number(value: impl Into<SymInt>) -> Result<i64> {
    let value = value.into();
    if let (Some(tracer), Some(dim)) = (current_recorder::<Tracer>(), value.to_dim()) {
        tracer.specialize(&dim);
    }
    hint(value)
}

/// The number at the sizes being traced, with no guard. It may only guide a choice between ways
/// that are all right.
pub fn hint(value: impl Into<SymInt>) -> Result<i64> {
    let value = value.into();
    let example = || value.evaluate(current_recorder::<Tracer>()?.examples());
    let unknown = || Error::invalid_argument("guard", format!("`{value}` is unbound or too large"));
    value.fixed().or_else(example).ok_or_else(unknown)
}

fn at_most(left: &SymInt, right: &SymInt) -> Result<bool> {
    if let Some(margin) = right.checked_sub(left).and_then(|it| it.fixed()) {
        return Ok(margin >= 0);
    }
    let holds = hint(left)? <= hint(right)?;
    let margin = match holds {
        true => right.checked_sub(left),
        false => (left.checked_sub(right)).and_then(|it| it.checked_sub(&1.into())),
    };
    let margin = margin.filter(|it| hint(it).is_ok());
    match (
        margin.and_then(|it| it.to_dim()),
        current_recorder::<Tracer>(),
    ) {
        (Some(margin), Some(tracer)) => tracer.guard(margin).map(|()| holds),
        _ => Ok(number(left)? <= number(right)?),
    }
}
