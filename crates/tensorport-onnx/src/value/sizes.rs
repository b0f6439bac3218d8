//! Arithmetic on sizes that keeps their symbols, and guards what it assumes about them.

use tensorport_runtime::{Dim, Error, Result, SymInt, guard};

pub(crate) fn add(left: &SymInt, right: &SymInt) -> Result<SymInt> {
    left.checked_add(right)
        .ok_or_else(|| overflow(left, '+', right))
}

pub(crate) fn sub(left: &SymInt, right: &SymInt) -> Result<SymInt> {
    left.checked_sub(right)
        .ok_or_else(|| overflow(left, '-', right))
}

pub(crate) fn mul(left: &SymInt, right: &SymInt) -> Result<SymInt> {
    left.checked_mul(right)
        .ok_or_else(|| overflow(left, '*', right))
}

/// The quotient, rounded toward zero.
pub(crate) fn div(left: &SymInt, right: &SymInt) -> Result<SymInt> {
    if guard::eq(right, 0)? {
        return Err(overflow(left, '/', right));
    }
    if let Some(quotient) = left.exact_div(right) {
        return Ok(quotient);
    }
    if let Some(quotient) = right.fixed().and_then(|it| left.div_floor(it))
        && guard::le(0, left)?
    {
        return Ok(quotient);
    }
    let (dividend, divisor) = (guard::hint(left)?, guard::hint(right)?);
    if dividend >= 0 && divisor > 0 {
        // The same number serves while the remainder stays in range.
        let quotient = SymInt::from(dividend / divisor);
        let remainder = sub(left, &mul(&quotient, right)?)?;
        if guard::le(0, &remainder)? && !guard::le(right, &remainder)? {
            return Ok(quotient);
        }
    }
    let quotient = guard::number(left)?.checked_div(guard::number(right)?);
    (quotient.map(SymInt::from)).ok_or_else(|| overflow(left, '/', right))
}

/// `size` as a number, for a caller to whom only its remainder by `period` matters.
pub(crate) fn congruent(size: &Dim, period: i64) -> Result<i64> {
    let (size, period) = (SymInt::from(size), SymInt::from(period));
    let remainder = sub(&size, &mul(&div(&size, &period)?, &period)?)?;
    guard::eq(&remainder, guard::hint(&remainder)?)?;
    guard::hint(size)
}

/// The smaller and the larger.
pub(crate) fn sorted(left: &SymInt, right: &SymInt) -> Result<(SymInt, SymInt)> {
    // At a tie either order is right, so take one that needs no guard.
    let is_reversed = left.checked_sub(right).and_then(|it| it.lower_bound()) >= Some(0);
    let (first, second) = if is_reversed {
        (right, left)
    } else {
        (left, right)
    };
    Ok(match guard::le(first, second)? {
        true => (first.clone(), second.clone()),
        false => (second.clone(), first.clone()),
    })
}

pub(crate) fn clamp(value: &SymInt, least: &SymInt, most: &SymInt) -> Result<SymInt> {
    Ok(sorted(&sorted(value, least)?.1, most)?.0)
}

/// `value` as the size of an axis. Ops treat an empty axis apart, so that one has no symbol.
pub(crate) fn dim(value: &SymInt) -> Result<Dim> {
    let size = match guard::le(1, value)? {
        true => value.to_dim(),
        false => guard::eq(value, 0)?.then(|| 0.into()),
    };
    size.ok_or_else(|| Error::invalid_argument("onnx", format!("the size {value} is negative")))
}

fn overflow(left: &SymInt, operator: char, right: &SymInt) -> Error {
    let reason = format!("({left}) {operator} ({right}) is no 64-bit integer");
    Error::invalid_argument("onnx", reason)
}
