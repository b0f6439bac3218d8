//! How far a result may be from the oracle's answer.

use crate::answer::Answer;
use crate::array::Array;
use crate::value::{Format, Value};
use tensorport_core::DType;

/// The default allows only the right answer, correctly rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tolerance {
    /// The error of the arithmetic, in epsilons of f32 or f64 times the answer's scale.
    pub epsilons: u32,
    /// How often a result may be rounded to f16 or bf16 on its way.
    pub roundings: u32,
}

impl Tolerance {
    /// The largest error that a float may have.
    fn bound(&self, answer: Answer, dtype: DType) -> f64 {
        let (working, stored) = (Format::of(dtype.compute_dtype()), Format::of(dtype));
        let roundings = if dtype.is_half() {
            f64::from(self.roundings)
        } else {
            0.0
        };
        let rounding = stored.epsilon / 2.0 * answer.stored.max(stored.least_normal);
        // A denormal may be flushed to zero, even if it is then multiplied by a large input.
        let flushing = working.least_normal * if self.epsilons > 0 { 1024.0 } else { 1.0 };
        // No wider type helps a plugin, or the oracle, to keep f64 to its last bits.
        let epsilon = if dtype == DType::F64 {
            64.0 * f64::EPSILON
        } else {
            working.epsilon
        };
        let arithmetic = f64::from(self.epsilons) * epsilon * answer.scale;
        arithmetic + roundings * rounding + flushing + answer.slack
    }

    fn accepts(&self, found: Value, answer: Answer, dtype: DType) -> bool {
        let (Value::Float(found), Value::Float(right)) = (found, answer.value) else {
            return found == answer.value;
        };
        if found == right || found == answer.value.cast(dtype).float() {
            return true;
        } else if !answer.slack.is_finite() {
            return !found.is_finite();
        } else if !right.is_finite() || found.is_nan() {
            return right.is_nan() && found.is_nan();
        }
        // A result that may be off may also overflow, if it is that near the limit.
        let greatest = Format::of(dtype).greatest;
        (found.clamp(-greatest, greatest) - right).abs() <= self.bound(answer, dtype)
    }

    /// Says what is wrong with `found`, if anything is.
    pub fn check(&self, found: &Array, right: &Array<Answer>) -> Result<(), String> {
        let (dtype, shape) = (right.dtype, &right.shape);
        if (found.dtype, &found.shape) != (dtype, shape) {
            return Err(format!(
                "it gave {}{:?}, not {dtype}{shape:?}",
                found.dtype, found.shape
            ));
        }
        let is_wrong = |&at: &usize| !self.accepts(found.items[at], right.items[at], dtype);
        let mut wrong = (0..found.items.len()).filter(is_wrong);
        let Some(first) = wrong.next() else {
            return Ok(());
        };
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let place = Vec::from_iter((0..shape.len()).map(|axis| first / stride(axis) % shape[axis]));
        let (count, total, answer) = (1 + wrong.count(), found.items.len(), right.items[first]);
        let mut message = format!(
            "{count} of {total} elements are wrong; at {place:?} it gave {}, not {}",
            found.items[first], answer.value
        );
        if dtype.is_float() && self.epsilons > 0 && answer.value.float().is_finite() {
            message += &format!(" ± {:.1e}", self.bound(answer, dtype));
        }
        Err(message)
    }
}
