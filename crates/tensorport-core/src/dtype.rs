//! The types that a tensor's elements can have.

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements. It prints and parses as Rust's name for it: `f32`, `bool`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[strum(serialize_all = "lowercase")]
pub enum DType {
    /// One byte that is 0 or 1.
    Bool,
    /// An unsigned 8-bit integer.
    U8,
    /// An unsigned 16-bit integer.
    U16,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer.
    U64,
    /// A signed 8-bit integer.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// IEEE half precision.
    F16,
    /// The upper 16 bits of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl DType {
    /// Every dtype.
    pub const ALL: &'static [DType] = {
        use DType::*;
        &[
            Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64,
        ]
    };

    /// The bytes that `count` elements take, or `usize::MAX` if they overflow it.
    ///
    /// There is no size of one element, because a block-quantised type would have none.
    #[inline(always)]
    pub const fn bytes_for(self, count: usize) -> usize {
        count.saturating_mul(match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        })
    }

    /// Whether this is f16, bf16, f32 or f64.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is f16 or bf16, which are stored in 16 bits and computed in f32.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether this is a signed or unsigned integer. `bool` is not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// Whether this type has negative values.
    #[inline]
    pub const fn is_signed(self) -> bool {
        !matches!(
            self,
            Self::Bool | Self::U8 | Self::U16 | Self::U32 | Self::U64
        )
    }

    /// The type in which arithmetic on this one is done: f32 for the halves, else itself.
    #[inline]
    pub const fn compute_dtype(self) -> DType {
        if self.is_half() { Self::F32 } else { self }
    }

    /// Rust's name for the type.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Matches on a dtype once, and evaluates an expression with a type alias for its [`Element`].
///
/// The last arm serves dtypes that a later release adds.
///
/// ```
/// use tensorport_core::{DType, with_element};
///
/// let name = with_element!(DType::I16, T => std::any::type_name::<T>(), _ => "unknown");
/// assert_eq!(name, "i16");
/// ```
///
/// [`Element`]: crate::Element
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr, _ => $other:expr $(,)?) => {
        $crate::with_element!(@arms $dtype, $T, $body, $other,
            Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $other:expr, $($name:ident $element:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $element;
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => $other,
        }
    };
}
