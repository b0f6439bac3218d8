//! One value of any dtype.

use crate::element::Sealed;
use crate::instruction::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use crate::{DType, Element, with_element};
use serde::{Deserialize, Serialize};
use std::fmt;

/// One value and its dtype. Two are equal when their bits are, so a NaN equals itself.
///
/// ```
/// use tensorport_core::op::BinaryOp;
/// use tensorport_core::{DType, Scalar};
///
/// let sum = Scalar::from(200u8).binary(BinaryOp::Add, 100u8.into());
/// assert_eq!(sum.get::<u8>(), 44);
/// assert_eq!(Scalar::from(1e9).cast(DType::I8).get::<i8>(), 127);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Debug)]
#[serde(from = "Stored")]
#[debug("{self}_{dtype}")]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

/// A serialised scalar, whose bits may be more than its dtype has.
#[derive(Deserialize)]
struct Stored {
    dtype: DType,
    bits: u64,
}

impl From<Stored> for Scalar {
    fn from(Stored { dtype, bits }: Stored) -> Self {
        Self::from_bits(dtype, bits)
    }
}

/// Evaluates `$body` with `$value` bound to the scalar as its own Rust type.
macro_rules! typed {
    ($scalar:expr, $value:ident => $body:expr) => {
        with_element!($scalar.dtype, T => {
            let $value = T::from_raw($scalar.bits);
            $body
        }, _ => unreachable!("this crate knows every dtype"))
    };
}

impl Scalar {
    /// The value whose bits are the low bits of `bits`.
    #[inline]
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        typed!(Self { dtype, bits }, value => value.into())
    }

    /// The value's bits, padded with zeros.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.bits
    }

    /// The value's dtype.
    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The value as a `T`, by the rules of [`Element::cast`].
    #[inline]
    pub fn get<T: Element>(self) -> T {
        if self.dtype == T::DTYPE {
            T::from_raw(self.bits)
        } else {
            T::from_number(self.number())
        }
    }

    fn number(self) -> crate::element::Number {
        typed!(self, value => value.to_number())
    }

    /// The value in another dtype, by the rules of [`Element::cast`].
    #[inline]
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self;
        }
        with_element!(dtype, T => self.get::<T>().into(), _ => self)
    }

    /// See [`Element::unary`].
    pub fn unary(self, op: UnaryOp) -> Self {
        typed!(self, value => value.unary(op).into())
    }

    /// See [`Element::binary`]. `right` is cast to this value's dtype.
    pub fn binary(self, op: BinaryOp, right: Self) -> Self {
        typed!(self, value => value.binary(op, right.get()).into())
    }

    /// Compares with `right`, which is cast to this value's dtype.
    pub fn compare(self, op: CompareOp, right: Self) -> bool {
        typed!(self, value => op.apply(value, right.get()))
    }
}

impl ReduceOp {
    /// The value that changes nothing when it is combined with another.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max if dtype == DType::Bool => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::from(value).cast(dtype)
    }
}

impl<T: Element> From<T> for Scalar {
    #[inline]
    fn from(value: T) -> Self {
        Self {
            dtype: T::DTYPE,
            bits: value.to_raw(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        typed!(self, value => fmt::Display::fmt(&value, f))
    }
}
