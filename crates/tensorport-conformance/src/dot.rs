//! The oracle's dot products of operands that a kernel may round first.

use crate::answer::{Answer, Sum};
use crate::array::Array;
use crate::blocks::dequantize;
use crate::value::{Format, Value};
use tensorport_core::{BlockFormat, DType};

/// Rows of numbers, each with how far it may be off when it is multiplied.
pub(crate) struct Rows {
    len: usize,
    terms: Vec<(f64, f64)>,
}

/// The most that rounding to f16 or to bf16 changes `value`. An overflow is no rounding.
fn half_error(value: f64) -> f64 {
    [DType::F16, DType::BF16]
        .map(|half| (Value::Float(value).cast(half).float() - value).abs())
        .into_iter()
        .filter(|error| error.is_finite())
        .fold(0.0, f64::max)
}

impl Rows {
    /// The rows along the last axis, as they are.
    pub fn exact(array: &Array) -> Self {
        Self {
            len: array.shape[array.rank() - 1],
            terms: Vec::from_iter(array.items.iter().map(|it| (it.float(), 0.0))),
        }
    }

    /// Floats, or else blocks whose weights may be rounded to a 16-bit float.
    pub fn weights(array: &Array, format: Option<BlockFormat>) -> Self {
        match format {
            Some(format) => Self::exact(&dequantize(array, format)).loosened(|_| half_error),
            None => Self::exact(array),
        }
    }

    /// These rows after an RMS norm, whose result may be stored in the dtype of `weight`.
    pub fn normed(mut self, weight: &Array, epsilon: f64) -> Self {
        let rounding = Format::of(weight.dtype).epsilon;
        for row in self.terms.chunks_mut(self.len.max(1)) {
            let squares: Sum = row.iter().map(|(value, _)| value * value).collect();
            for ((value, error), weight) in row.iter_mut().zip(&weight.items) {
                *value *= weight.float() / (squares.mean() + epsilon).sqrt();
                *error = value.abs() * rounding;
            }
        }
        self
    }

    /// These rows as a quantised layer may round them. A row whose values are 0 or of one magnitude
    /// loses nothing to 8 bits, however it is cut into runs.
    pub fn quantized(self) -> Self {
        self.loosened(|row| {
            let sizes = || row.iter().map(|(value, _)| value.abs());
            let largest = sizes().fold(0.0, f64::max);
            let is_exact = sizes().all(|size| size == 0.0 || size == largest);
            let step = if is_exact { 0.0 } else { largest / 127.0 };
            move |value| step / 2.0 + half_error(value)
        })
    }

    /// Adds to each error what the function that `of_row` gives makes of its value.
    fn loosened<F: Fn(f64) -> f64>(mut self, of_row: impl Fn(&[(f64, f64)]) -> F) -> Self {
        for row in self.terms.chunks_mut(self.len.max(1)) {
            let more = of_row(row);
            row.iter_mut()
                .for_each(|(value, error)| *error += more(*value));
        }
        self
    }

    /// Row `i` of these times row `j` of `weights`.
    pub fn dot(&self, i: usize, weights: &Self, j: usize) -> Answer {
        let left = &self.terms[i * self.len..][..self.len];
        let (mut sum, mut slack) = (Sum::default(), 0.0);
        for ((x, dx), (w, dw)) in left.iter().zip(&weights.terms[j * self.len..]) {
            sum.add(x * w);
            if dx + dw != 0.0 {
                slack += dx * w.abs() + (x.abs() + dx) * dw;
            }
        }
        Answer {
            slack,
            ..sum.running()
        }
    }
}
