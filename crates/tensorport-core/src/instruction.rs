//! The scalar instructions. These sets are frozen: any other function is a program made of them.
//!
//! [`Element`](crate::Element) implements each, and is its definition.

use crate::DType;
use serde::{Deserialize, Serialize};

/// A function of one value, whose result has the same dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum UnaryOp {
    /// `-x`. Integers wrap.
    Neg,
    /// `|x|`. Integers wrap.
    Abs,
    /// Flips every bit of an integer, or negates a `bool`.
    Not,
    /// Rounds toward -∞.
    Floor,
    /// Rounds toward +∞.
    Ceil,
    /// Rounds to the nearest whole number, and a half to the even one.
    Round,
    /// Rounds toward zero.
    Trunc,
    /// `√x`.
    Sqrt,
    /// `eˣ`.
    Exp,
    /// `eˣ - 1`, accurate near zero.
    Expm1,
    /// The natural logarithm.
    Log,
    /// `ln(1 + x)`, accurate near zero.
    Log1p,
    /// The logarithm to base 2.
    Log2,
    /// The logarithm to base 10.
    Log10,
    /// The sine of radians.
    Sin,
    /// The cosine of radians.
    Cos,
    /// The hyperbolic tangent.
    Tanh,
    /// The error function.
    Erf,
}

impl UnaryOp {
    /// Whether a program may apply this to `dtype`. The halves are cast to f32 first.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Not => !dtype.is_float(),
            Self::Neg | Self::Abs => dtype != DType::Bool && !dtype.is_half(),
            _ => dtype.is_float() && !dtype.is_half(),
        }
    }
}

/// A function of two values of one dtype, whose result has it too. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a × b`.
    Mul,
    /// `a / b`. Integers round toward zero, and give 0 when `b` is 0.
    Div,
    /// The exact remainder with the sign of `a`, as C's `fmod`. Integers give 0 when `b` is 0.
    Rem,
    /// `aᵇ`, as C's `pow`. A negative power of an integer other than ±1 is 0.
    Pow,
    /// The smaller, or NaN if either is.
    Min,
    /// The larger, or NaN if either is.
    Max,
    /// The angle of the point `(b, a)`, as C's `atan2`.
    Atan2,
    /// Bitwise or logical and.
    And,
    /// Bitwise or logical or.
    Or,
    /// Bitwise or logical exclusive or.
    Xor,
    /// Shifts left. A count that is negative or not below the width gives 0.
    Shl,
    /// Shifts right, keeping the sign. A count that is negative or not below the width gives 0 or -1.
    Shr,
}

impl BinaryOp {
    /// Whether a program may apply this to `dtype`. The halves are cast to f32 first.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::And | Self::Or | Self::Xor => !dtype.is_float(),
            Self::Shl | Self::Shr => dtype.is_integer(),
            Self::Atan2 => dtype.is_float() && !dtype.is_half(),
            _ => dtype != DType::Bool && !dtype.is_half(),
        }
    }
}

/// A comparison of two values of one dtype. Only `Ne` is true of a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CompareOp {
    /// `a == b`.
    Eq,
    /// `a != b`.
    Ne,
    /// `a < b`.
    Lt,
    /// `a <= b`.
    Le,
}

impl CompareOp {
    /// Compares two values.
    #[inline(always)]
    pub fn apply<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Self::Eq => left == right,
            Self::Ne => left != right,
            Self::Lt => left < right,
            Self::Le => left <= right,
        }
    }
}

/// A way to reduce many values to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReduceOp {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The largest, or NaN if any is.
    Max,
    /// The smallest, or NaN if any is.
    Min,
}

impl ReduceOp {
    /// The function that combines two values.
    #[inline(always)]
    pub fn binary(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }
}

/// A function that a linear layer can apply as it writes its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Activation {
    /// `max(x, 0)`, which keeps a NaN.
    Relu,
    /// `x/2 × (1 + erf(x/√2))`.
    Gelu,
    /// `x/2 × (1 + tanh(√(2/π) × (x + 0.044715 x³)))`.
    GeluTanh,
    /// `x / (1 + e⁻ˣ)`.
    Silu,
}
