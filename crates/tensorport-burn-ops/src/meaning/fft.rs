//! Fourier transforms of real signals whose length is a power of two.

use super::{table, table_size, widened};
use std::f64::consts::TAU;
use tensorport_runtime::{Error, Result, Tensor};

/// The real and imaginary parts of the first `n / 2 + 1` frequencies.
pub fn forward(signal: &Tensor, axis: usize, n: Option<usize>) -> Result<(Tensor, Tensor)> {
    let n = power_of_two("rfft", n.unwrap_or(signal.size(axis)?))?;
    let real = last_axis(signal, axis, n)?;
    let [real, imaginary] = transform([real.clone(), real.zeros_like()?])?;
    let half = |x: Tensor| {
        x.narrow(-1, 0, n / 2 + 1)?
            .movedim(-1, axis)?
            .to_dtype(signal.dtype())
    };
    Ok((half(real)?, half(imaginary)?))
}

/// The signal whose [`forward`] transform this is.
pub fn inverse(real: &Tensor, imaginary: &Tensor, axis: usize, n: Option<usize>) -> Result<Tensor> {
    if real.shape() != imaginary.shape() {
        return Err(Error::shape_mismatch(
            "irfft",
            real.shape(),
            imaginary.shape(),
            "they must be equal",
        ));
    }
    let n = power_of_two("irfft", n.unwrap_or(2 * real.size(axis)?.saturating_sub(1)))?;
    // The inverse is the transform of the conjugate, and the upper frequencies mirror the lower.
    let whole = |part: &Tensor, sign: i32| {
        let lower = last_axis(part, axis, n / 2 + 1)?;
        let upper = lower.slice(-1, 1..(n / 2).max(1), 1)?.flip(-1)?;
        Tensor::cat(&[lower.mul(sign)?, upper], -1)
    };
    let [signal, _] = transform([whole(real, 1)?, whole(imaginary, -1)?])?;
    signal
        .div(n as u64)?
        .movedim(-1, axis)?
        .to_dtype(real.dtype())
}

fn power_of_two(op: &'static str, n: usize) -> Result<usize> {
    let invalid = || Error::invalid_argument(op, format!("the length {n} is no power of two"));
    table_size(op, n / 2)?;
    n.is_power_of_two().then_some(n).ok_or_else(invalid)
}

/// `axis` moved last, and cut or padded with zeros to `length`.
fn last_axis(x: &Tensor, axis: usize, length: usize) -> Result<Tensor> {
    let kept = x.size(axis)?.min(length);
    widened(&x.movedim(axis, -1)?.narrow(-1, 0, kept)?)?.pad(&[(0, length - kept)], 0)
}

/// The transform of complex numbers along the last axis, by Stockham's radix-2 method.
///
/// In `[signals, done, n / done]`, column `j` holds the `done` frequencies of the samples `j`,
/// `j + n / done`, and so on. Each round joins two columns into one.
fn transform([real, imaginary]: [Tensor; 2]) -> Result<[Tensor; 2]> {
    let (shape, n) = (real.shape().to_vec(), real.size(-1)?);
    let turns = |part: fn(f64) -> f64| {
        let values = Vec::from_iter((0..n / 2).map(|k| part(-TAU * k as f64 / n as f64)));
        table(&values, &[n / 2, 1], &real)
    };
    let (cosines, sines) = (turns(f64::cos)?, turns(f64::sin)?);
    let columns = [real.numel() / n, 1, n];
    let (mut real, mut imaginary) = (real.reshape(columns)?, imaginary.reshape(columns)?);
    for half in (0..n.ilog2()).rev().map(|round| 1 << round) {
        let (cos, sin) = (cosines.slice(0, .., half)?, sines.slice(0, .., half)?);
        let (odd_real, odd_imaginary) = (
            real.narrow(2, half, half)?,
            imaginary.narrow(2, half, half)?,
        );
        let join = |part: &Tensor, turned: Tensor| {
            let even = part.narrow(2, 0, half)?;
            Tensor::cat(&[even.add(&turned)?, even.sub(&turned)?], 1)
        };
        real = join(&real, odd_real.mul(&cos)?.sub(odd_imaginary.mul(&sin)?)?)?;
        imaginary = join(
            &imaginary,
            odd_real.mul(&sin)?.add(odd_imaginary.mul(&cos)?)?,
        )?;
    }
    Ok([real.reshape(&shape)?, imaginary.reshape(&shape)?])
}
