//! The Rust types behind the dtypes, and what each scalar instruction means for them.

use crate::DType;
use crate::instruction::{BinaryOp, UnaryOp};
use half::{bf16, f16};
pub(crate) use sealed::{Number, Sealed};
use std::fmt::{Debug, Display};

mod sealed {
    /// Holds any element exactly, so that 13 types need 26 conversions rather than 169.
    #[derive(Clone, Copy)]
    pub enum Number {
        Signed(i64),
        Unsigned(u64),
        Float(f64),
    }

    pub trait Sealed: bytemuck::NoUninit {
        fn to_number(self) -> Number;
        fn from_number(number: Number) -> Self;
        fn to_raw(self) -> u64;
        fn from_raw(bits: u64) -> Self;
    }
}

/// A Rust type that a tensor can hold. Its methods are the definitions of the scalar instructions.
pub trait Element: Sealed + Default + PartialOrd + Debug + Display + Send + Sync {
    /// The dtype of a tensor of this type.
    const DTYPE: DType;

    /// Applies `op`. One that the type does not have (see [`UnaryOp::accepts`]) changes nothing.
    fn unary(self, op: UnaryOp) -> Self;

    /// Applies `op`. One that the type does not have (see [`BinaryOp::accepts`]) gives `self`.
    fn binary(self, op: BinaryOp, right: Self) -> Self;

    /// Converts as Rust's `as` does: integers wrap, floats saturate to integers, and NaN gives 0.
    /// Anything but zero is `true`.
    #[inline(always)]
    fn cast<T: Element>(self) -> T {
        T::from_number(self.to_number())
    }
}

/// The bytes of a slice, in the machine's order.
pub fn as_bytes<T: Element>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

macro_rules! conversions {
    ($T:ty, $variant:ident, $to_raw:expr, $from_raw:expr) => {
        impl Sealed for $T {
            #[inline(always)]
            fn to_number(self) -> Number {
                Number::$variant(self as _)
            }
            #[inline(always)]
            fn from_number(number: Number) -> Self {
                match number {
                    Number::Signed(value) => value as Self,
                    Number::Unsigned(value) => value as Self,
                    Number::Float(value) => value as Self,
                }
            }
            #[inline(always)]
            fn to_raw(self) -> u64 {
                $to_raw(self) as u64
            }
            #[inline(always)]
            fn from_raw(bits: u64) -> Self {
                $from_raw(bits as _)
            }
        }
    };
}

macro_rules! integer {
    ($T:ty, $dtype:ident, $variant:ident, $Unsigned:ty) => {
        conversions!($T, $variant, |x| x as $Unsigned, |bits: u64| bits as $T);

        impl Element for $T {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                match op {
                    UnaryOp::Neg => self.wrapping_neg(),
                    UnaryOp::Abs if (self as i128) < 0 => self.wrapping_neg(),
                    UnaryOp::Not => !self,
                    _ => self,
                }
            }

            #[inline(always)]
            fn binary(self, op: BinaryOp, right: Self) -> Self {
                let in_range = (right as $Unsigned as u64) < u64::from(Self::BITS);
                match op {
                    BinaryOp::Add => self.wrapping_add(right),
                    BinaryOp::Sub => self.wrapping_sub(right),
                    BinaryOp::Mul => self.wrapping_mul(right),
                    BinaryOp::Div | BinaryOp::Rem if right == 0 => 0,
                    BinaryOp::Div => self.wrapping_div(right),
                    BinaryOp::Rem => self.wrapping_rem(right),
                    BinaryOp::Pow => integer_power(self as i128, right as i128) as Self,
                    BinaryOp::Min => Ord::min(self, right),
                    BinaryOp::Max => Ord::max(self, right),
                    BinaryOp::And => self & right,
                    BinaryOp::Or => self | right,
                    BinaryOp::Xor => self ^ right,
                    BinaryOp::Shl if in_range => self << right,
                    BinaryOp::Shl => 0,
                    BinaryOp::Shr if in_range => self >> right,
                    BinaryOp::Shr => (self >> (Self::BITS - 1)) >> 1,
                    BinaryOp::Atan2 => self,
                }
            }
        }
    };
}

fn integer_power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut square, mut rest) = (1u64, base as u64, exponent.unsigned_abs());
    while rest > 0 {
        if rest & 1 == 1 {
            result = result.wrapping_mul(square);
        }
        square = square.wrapping_mul(square);
        rest >>= 1;
    }
    result
}

integer!(u8, U8, Unsigned, u8);
integer!(u16, U16, Unsigned, u16);
integer!(u32, U32, Unsigned, u32);
integer!(u64, U64, Unsigned, u64);
integer!(i8, I8, Signed, u8);
integer!(i16, I16, Signed, u16);
integer!(i32, I32, Signed, u32);
integer!(i64, I64, Signed, u64);

macro_rules! float {
    ($T:ty, $dtype:ident, $erf:path) => {
        conversions!($T, Float, <$T>::to_bits, <$T>::from_bits);

        impl Element for $T {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                match op {
                    UnaryOp::Neg => -self,
                    UnaryOp::Abs => self.abs(),
                    UnaryOp::Not => self,
                    UnaryOp::Floor => self.floor(),
                    UnaryOp::Ceil => self.ceil(),
                    UnaryOp::Round => self.round_ties_even(),
                    UnaryOp::Trunc => self.trunc(),
                    UnaryOp::Sqrt => self.sqrt(),
                    UnaryOp::Exp => self.exp(),
                    UnaryOp::Expm1 => self.exp_m1(),
                    UnaryOp::Log => self.ln(),
                    UnaryOp::Log1p => self.ln_1p(),
                    UnaryOp::Log2 => self.log2(),
                    UnaryOp::Log10 => self.log10(),
                    UnaryOp::Sin => self.sin(),
                    UnaryOp::Cos => self.cos(),
                    UnaryOp::Tanh => self.tanh(),
                    UnaryOp::Erf => $erf(self),
                }
            }

            #[inline(always)]
            fn binary(self, op: BinaryOp, right: Self) -> Self {
                // In bits, because a second choice would be compiled to a branch or a masked store.
                let unless_nan = |extreme: Self| {
                    Self::from_bits(extreme.to_bits() | if right.is_nan() { !0 } else { 0 })
                };
                match op {
                    BinaryOp::Add => self + right,
                    BinaryOp::Sub => self - right,
                    BinaryOp::Mul => self * right,
                    BinaryOp::Div => self / right,
                    BinaryOp::Rem => self % right,
                    BinaryOp::Pow => self.powf(right),
                    BinaryOp::Atan2 => self.atan2(right),
                    BinaryOp::Min => unless_nan(if right < self { right } else { self }),
                    BinaryOp::Max => unless_nan(if right > self { right } else { self }),
                    _ => self,
                }
            }
        }
    };
}

float!(f32, F32, libm::erff);
float!(f64, F64, libm::erf);

macro_rules! half_float {
    ($T:ty, $dtype:ident) => {
        impl Sealed for $T {
            #[inline(always)]
            fn to_number(self) -> Number {
                Number::Float(self.to_f32().into())
            }
            // Through f32, as PyTorch and every GPU round.
            #[inline(always)]
            fn from_number(number: Number) -> Self {
                Self::from_f32(f32::from_number(number))
            }
            #[inline(always)]
            fn to_raw(self) -> u64 {
                self.to_bits().into()
            }
            #[inline(always)]
            fn from_raw(bits: u64) -> Self {
                Self::from_bits(bits as u16)
            }
        }

        impl Element for $T {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn unary(self, op: UnaryOp) -> Self {
                Self::from_f32(self.to_f32().unary(op))
            }

            #[inline(always)]
            fn binary(self, op: BinaryOp, right: Self) -> Self {
                Self::from_f32(self.to_f32().binary(op, right.to_f32()))
            }
        }
    };
}

half_float!(f16, F16);
half_float!(bf16, BF16);

impl Sealed for bool {
    #[inline(always)]
    fn to_number(self) -> Number {
        Number::Unsigned(self.into())
    }
    #[inline(always)]
    fn from_number(number: Number) -> Self {
        match number {
            Number::Signed(value) => value != 0,
            Number::Unsigned(value) => value != 0,
            Number::Float(value) => value != 0.0,
        }
    }
    #[inline(always)]
    fn to_raw(self) -> u64 {
        self.into()
    }
    #[inline(always)]
    fn from_raw(bits: u64) -> Self {
        bits as u8 != 0
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;

    #[inline(always)]
    fn unary(self, op: UnaryOp) -> Self {
        self ^ (op == UnaryOp::Not)
    }

    #[inline(always)]
    fn binary(self, op: BinaryOp, right: Self) -> Self {
        match op {
            BinaryOp::And | BinaryOp::Min | BinaryOp::Mul => self & right,
            BinaryOp::Or | BinaryOp::Max | BinaryOp::Add => self | right,
            BinaryOp::Xor => self ^ right,
            _ => self,
        }
    }
}
