//! The tensor methods that share a signature, one row each.

use crate::case::{ALL, BITS, FLOATS, INTEGERS, NUMBERS};
use serde::Deserialize;
use tensorport_core::{DType, Result};
use tensorport_runtime::{Tensor, TensorOrScalar};

/// Defines an enum of methods with one signature: each with its call and the dtypes that it takes.
macro_rules! methods {
    ($Enum:ident($($parameter:tt)*) { $($Variant:ident => $method:ident $arguments:tt: $dtypes:ident,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub(crate) enum $Enum {
            $($Variant,)*
        }

        impl $Enum {
            pub const ALL: &[Self] = &[$(Self::$Variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$Variant => stringify!($method),)* }
            }

            pub fn dtypes(self) -> &'static [DType] {
                match self { $(Self::$Variant => $dtypes,)* }
            }

            pub fn invoke(self, x: &Tensor, $($parameter)*) -> Result<Tensor> {
                match self { $(Self::$Variant => x.$method $arguments,)* }
            }
        }
    };
}

methods!(Unary() {
    Neg => neg(): NUMBERS,
    Abs => abs(): NUMBERS,
    Sign => sign(): NUMBERS,
    Square => square(): NUMBERS,
    Floor => floor(): NUMBERS,
    Ceil => ceil(): NUMBERS,
    Round => round(): NUMBERS,
    Trunc => trunc(): NUMBERS,
    Frac => frac(): FLOATS,
    Reciprocal => reciprocal(): FLOATS,
    Sqrt => sqrt(): FLOATS,
    Rsqrt => rsqrt(): FLOATS,
    Exp => exp(): FLOATS,
    Exp2 => exp2(): FLOATS,
    Expm1 => expm1(): FLOATS,
    Log => log(): FLOATS,
    Log1p => log1p(): FLOATS,
    Log2 => log2(): FLOATS,
    Log10 => log10(): FLOATS,
    Sin => sin(): FLOATS,
    Cos => cos(): FLOATS,
    Tan => tan(): FLOATS,
    Asin => asin(): FLOATS,
    Acos => acos(): FLOATS,
    Atan => atan(): FLOATS,
    Sinh => sinh(): FLOATS,
    Cosh => cosh(): FLOATS,
    Tanh => tanh(): FLOATS,
    Asinh => asinh(): FLOATS,
    Acosh => acosh(): FLOATS,
    Atanh => atanh(): FLOATS,
    Erf => erf(): FLOATS,
    Relu => relu(): NUMBERS,
    Sigmoid => sigmoid(): FLOATS,
    LogSigmoid => log_sigmoid(): FLOATS,
    Gelu => gelu(): FLOATS,
    GeluTanh => gelu_tanh(): FLOATS,
    Silu => silu(): FLOATS,
    Softplus => softplus(): FLOATS,
    Mish => mish(): FLOATS,
    LeakyRelu => leaky_relu(Self::LEAKY_SLOPE): FLOATS,
    Elu => elu(Self::ELU_ALPHA): FLOATS,
    Hardsigmoid => hardsigmoid(): FLOATS,
    Hardswish => hardswish(): FLOATS,
    Isnan => isnan(): ALL,
    Isinf => isinf(): ALL,
    Isfinite => isfinite(): ALL,
    LogicalNot => logical_not(): ALL,
    BitwiseNot => bitwise_not(): BITS,
});

impl Unary {
    pub const LEAKY_SLOPE: f64 = 0.125;
    pub const ELU_ALPHA: f64 = 1.5;

    /// Whether it gives `bool` from any dtype.
    pub fn is_predicate(self) -> bool {
        matches!(self, Self::Isnan | Self::Isinf | Self::Isfinite | Self::LogicalNot)
    }
}

methods!(Binary(other: impl TensorOrScalar) {
    Add => add(other): ALL,
    Sub => sub(other): NUMBERS,
    Rsub => rsub(other): NUMBERS,
    Mul => mul(other): ALL,
    Div => div(other): NUMBERS,
    Rdiv => rdiv(other): NUMBERS,
    FloorDivide => floor_divide(other): NUMBERS,
    Fmod => fmod(other): NUMBERS,
    Remainder => remainder(other): NUMBERS,
    Pow => pow(other): NUMBERS,
    Atan2 => atan2(other): FLOATS,
    Maximum => maximum(other): ALL,
    Minimum => minimum(other): ALL,
    Eq => eq(other): ALL,
    Ne => ne(other): ALL,
    Lt => lt(other): ALL,
    Le => le(other): ALL,
    Gt => gt(other): ALL,
    Ge => ge(other): ALL,
    LogicalAnd => logical_and(other): ALL,
    LogicalOr => logical_or(other): ALL,
    LogicalXor => logical_xor(other): ALL,
    BitwiseAnd => bitwise_and(other): BITS,
    BitwiseOr => bitwise_or(other): BITS,
    BitwiseXor => bitwise_xor(other): BITS,
    BitwiseLeftShift => bitwise_left_shift(other): INTEGERS,
    BitwiseRightShift => bitwise_right_shift(other): INTEGERS,
});

impl Binary {
    /// Whether it gives `bool` from any dtype.
    pub fn compares(self) -> bool {
        use Binary::*;
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge | LogicalAnd | LogicalOr | LogicalXor)
    }
}

methods!(Reduction(axes: &[usize]) {
    Sum => sum(axes): ALL,
    Prod => prod(axes): ALL,
    Max => max(axes): ALL,
    Min => min(axes): ALL,
    Any => any(axes): ALL,
    All => all(axes): ALL,
    Mean => mean(axes): FLOATS,
    Var => var(axes): FLOATS,
    Std => std(axes): FLOATS,
    Norm => norm(axes): FLOATS,
    Logsumexp => logsumexp(axes): FLOATS,
    Argmax => argmax(axes): ALL,
    Argmin => argmin(axes): ALL,
});
