//! Rust's operators on tensors. Each gives a `Result`, as the method behind it does.

use crate::{Result, Tensor, TensorOrScalar};
use std::ops;

macro_rules! binary_operators {
    ($($Trait:ident::$operator:ident => $method:ident),*) => {$(
        impl<T: TensorOrScalar> ops::$Trait<T> for &Tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $operator(self, other: T) -> Result<Tensor> {
                Tensor::$method(self, other)
            }
        }

        impl<T: TensorOrScalar> ops::$Trait<T> for Tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $operator(self, other: T) -> Result<Tensor> {
                Tensor::$method(&self, other)
            }
        }
    )*};
}

binary_operators!(Add::add => add, Sub::sub => sub, Mul::mul => mul, Div::div => div,
    BitAnd::bitand => bitwise_and, BitOr::bitor => bitwise_or, BitXor::bitxor => bitwise_xor);

macro_rules! unary_operators {
    ($($Trait:ident::$operator:ident for $Operand:ty => $method:ident),*) => {$(
        impl ops::$Trait for $Operand {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $operator(self) -> Result<Tensor> {
                Tensor::$method(std::borrow::Borrow::borrow(&self))
            }
        }
    )*};
}

unary_operators!(Neg::neg for Tensor => neg, Neg::neg for &Tensor => neg,
    Not::not for Tensor => bitwise_not, Not::not for &Tensor => bitwise_not);

// For f64 alone, so that the type of a literal is never in doubt.
macro_rules! scalar_first {
    ($($Trait:ident::$operator:ident => $method:ident),*) => {$(
        impl ops::$Trait<&Tensor> for f64 {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $operator(self, tensor: &Tensor) -> Result<Tensor> {
                Tensor::$method(tensor, self)
            }
        }
    )*};
}

scalar_first!(Add::add => add, Sub::sub => rsub, Mul::mul => mul, Div::div => rdiv);
