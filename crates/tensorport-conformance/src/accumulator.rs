//! The oracle's running sum, product, maximum or minimum, for reductions, scans, scatters and pools.

use crate::answer::{Answer, Sum};
use crate::value::Value;
use tensorport_core::DType;

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum Reducer {
    Sum,
    Prod,
    Max,
    Min,
}

impl Reducer {
    pub const ALL: [Self; 4] = [Self::Sum, Self::Prod, Self::Max, Self::Min];
}

/// A reduction in progress.
#[derive(Clone, Copy)]
pub(crate) struct Accumulator {
    reducer: Reducer,
    dtype: DType,
    pub value: Option<Value>,
    sum: Sum,
}

impl Accumulator {
    pub fn new(reducer: Reducer, dtype: DType) -> Self {
        Self {
            reducer,
            dtype,
            value: None,
            sum: Sum::default(),
        }
    }

    pub fn push(&mut self, next: Value) {
        self.sum.add(next.float());
        self.value = Some(match (self.reducer, self.value) {
            (_, None) => next,
            (Reducer::Sum, Some(Value::Int(sum))) => Value::Int(sum.wrapping_add(next.int())),
            (Reducer::Sum, Some(_)) => Value::Float(self.sum.total()),
            (Reducer::Prod, Some(Value::Int(so_far))) => {
                Value::Int(so_far.wrapping_mul(next.int()))
            }
            (Reducer::Prod, Some(so_far)) => Value::Float(so_far.float() * next.float()),
            (Reducer::Max, Some(best)) if next > best || next.is_nan() => next,
            (Reducer::Min, Some(best)) if next < best || next.is_nan() => next,
            (_, Some(best)) => best,
        });
    }

    pub fn answer(&self) -> Answer {
        let empty = Value::from(self.reducer == Reducer::Prod).cast(self.dtype);
        match (self.reducer, self.value.unwrap_or(empty)) {
            (_, value @ Value::Int(_)) => value.cast(self.dtype).into(),
            (Reducer::Sum, _) => self.sum.running(),
            (Reducer::Prod, Value::Float(product)) => {
                Answer::scaled(product, product.abs() * (self.sum.count as f64).sqrt())
            }
            (_, value) => value.into(),
        }
    }
}

pub(crate) fn reduce_all(reducer: Reducer, dtype: DType, values: &[Value]) -> Answer {
    let mut accumulator = Accumulator::new(reducer, dtype);
    values.iter().for_each(|&value| accumulator.push(value));
    accumulator.answer()
}
