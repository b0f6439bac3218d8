//! A right answer, with the magnitudes that its error is measured against.

use crate::array::{Array, common_shape};
use crate::value::Value;
use tensorport_core::DType;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answer {
    /// The result, not rounded to the output's dtype.
    pub value: Value,
    /// What one epsilon of the arithmetic is worth here. Where terms cancel it exceeds `|value|`.
    pub scale: f64,
    /// What one rounding to f16 or bf16 is worth here, for ops that may store a step on the way.
    pub stored: f64,
    /// How far the rounding of operands that the op allows may move the result. It is not finite
    /// if one of them is not, and then any result that is not finite will do.
    pub slack: f64,
}

impl Answer {
    pub fn scaled(value: f64, scale: f64) -> Self {
        // `max` drops a NaN, which a scale becomes next to an infinite operand.
        Self {
            value: Value::Float(value),
            scale: scale.max(value.abs()),
            stored: value.abs(),
            slack: 0.0,
        }
    }

    pub fn storing(self, stored: f64) -> Self {
        Self {
            stored: stored.max(self.stored),
            ..self
        }
    }
}

impl From<Value> for Answer {
    fn from(value: Value) -> Self {
        Self {
            value,
            scale: value.float().abs(),
            stored: value.float().abs(),
            slack: 0.0,
        }
    }
}

impl Array {
    /// These values as answers, for an op that computes nothing.
    pub fn exact(&self) -> Array<Answer> {
        self.map(self.dtype, Answer::from)
    }
}

/// Applies `answer` to the inputs' elements at each index of the shape that they broadcast to.
pub(crate) fn pointwise(
    inputs: &[Array],
    dtype: DType,
    answer: &dyn Fn(&[Value]) -> Answer,
) -> Array<Answer> {
    let shapes: Vec<_> = inputs.iter().map(|input| &input.shape[..]).collect();
    let mut values = Vec::new();
    Array::build(dtype, &common_shape(&shapes), |index| {
        values.clear();
        values.extend(inputs.iter().map(|input| input.at(index)));
        answer(&values)
    })
}

/// A compensated sum of floats, which also adds up their magnitudes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    rough: f64,
    lost: f64,
    pub magnitude: f64,
    pub count: usize,
}

impl Sum {
    pub fn add(&mut self, term: f64) {
        let next = self.rough + term;
        let (large, small) = if self.rough.abs() >= term.abs() {
            (self.rough, term)
        } else {
            (term, self.rough)
        };
        self.lost += (large - next) + small;
        self.rough = next;
        self.magnitude += term.abs();
        self.count += 1;
    }

    pub fn total(&self) -> f64 {
        if self.rough.is_finite() {
            self.rough + self.lost
        } else {
            self.rough
        }
    }

    pub fn mean(&self) -> f64 {
        self.total() / self.count as f64
    }

    /// The answer of an op that may add its terms one by one, and so drift with their number.
    pub fn running(&self) -> Answer {
        let drift = (self.count as f64 / 256.0).sqrt().max(1.0);
        Answer::scaled(self.total(), self.magnitude * drift)
    }
}

impl FromIterator<f64> for Sum {
    fn from_iter<I: IntoIterator<Item = f64>>(terms: I) -> Self {
        let mut sum = Self::default();
        terms.into_iter().for_each(|term| sum.add(term));
        sum
    }
}
