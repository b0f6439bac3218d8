//! One number, held exactly, and how each dtype rounds or wraps it.

use tensorport_core::{DType, bf16, f16};

/// An element of any dtype. A `bool` is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, derive_more::Display)]
pub(crate) enum Value {
    Int(i128),
    #[display("{_0:?}")]
    Float(f64),
}

impl Value {
    pub fn float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn int(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i128,
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    pub fn is_nan(self) -> bool {
        self.float().is_nan()
    }

    /// The value that `dtype` holds after a cast: floats round, integers wrap, and floats
    /// saturate to integers.
    pub fn cast(self, dtype: DType) -> Self {
        let single = || match self {
            Self::Int(value) => value as f32,
            Self::Float(value) => value as f32,
        };
        match dtype {
            DType::Bool => self.is_true().into(),
            DType::F16 => Self::Float(f16::from_f32(single()).to_f64()),
            DType::BF16 => Self::Float(bf16::from_f32(single()).to_f64()),
            DType::F32 => Self::Float(single().into()),
            DType::F64 => Self::Float(self.float()),
            _ => {
                let (low, high) = integer_range(dtype);
                Self::Int(match self {
                    Self::Int(value) => (value.wrapping_sub(low) & (high - low)) + low,
                    Self::Float(value) => (value as i128).clamp(low, high),
                })
            }
        }
    }

    /// How `dtype` stores the value, in the low bits.
    pub fn to_bits(self, dtype: DType) -> u64 {
        match dtype {
            DType::F16 => f16::from_f64(self.float()).to_bits().into(),
            DType::BF16 => bf16::from_f64(self.float()).to_bits().into(),
            DType::F32 => (self.float() as f32).to_bits().into(),
            DType::F64 => self.float().to_bits(),
            _ => self.int() as u64 & (u64::MAX >> (64 - width(dtype))),
        }
    }

    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        match dtype {
            DType::F16 => Self::Float(f16::from_bits(bits as u16).to_f64()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).to_f64()),
            DType::F32 => Self::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            // A byte that is neither 0 nor 1 must not pass for `true`.
            DType::Bool => Self::Int(bits.into()),
            _ => Self::Int(bits.into()).cast(dtype),
        }
    }
}

macro_rules! conversions {
    ($($Number:ty => $Variant:ident),*) => {$(
        impl From<$Number> for Value {
            fn from(value: $Number) -> Self {
                Self::$Variant(value.into())
            }
        }
    )*};
}

conversions!(bool => Int, i32 => Int, i128 => Int, f64 => Float);

/// The bits in one element.
pub(crate) fn width(dtype: DType) -> u32 {
    dtype.bytes_for(8) as u32
}

/// The least and the greatest value of `bool` or an integer dtype.
pub(crate) fn integer_range(dtype: DType) -> (i128, i128) {
    let values = 1i128 << width(dtype);
    match dtype {
        DType::Bool => (0, 1),
        _ if dtype.is_signed() => (-values / 2, values / 2 - 1),
        _ => (0, values - 1),
    }
}

/// The precision and range of a float dtype.
pub(crate) struct Format {
    pub epsilon: f64,
    pub least_normal: f64,
    pub greatest: f64,
}

impl Format {
    pub fn of(dtype: DType) -> Self {
        let [epsilon, least_normal, greatest] = match dtype {
            DType::F16 => [f16::EPSILON, f16::MIN_POSITIVE, f16::MAX].map(f64::from),
            DType::BF16 => [bf16::EPSILON, bf16::MIN_POSITIVE, bf16::MAX].map(f64::from),
            DType::F32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
            _ => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
        };
        Self {
            epsilon,
            least_normal,
            greatest,
        }
    }
}

/// The values of `dtype` at which functions change their behaviour. No float is denormal in f32.
pub(crate) fn special_values(dtype: DType) -> Vec<Value> {
    if !dtype.is_float() {
        let ((low, high), bits) = (integer_range(dtype), i128::from(width(dtype)));
        let middle = 1 << (bits / 2);
        let small = [0, 1, 2, 3, 7, -1, -2, -5, bits - 1, bits, bits + 1];
        let large = [
            middle - 1,
            middle,
            -middle,
            high / 2 + 1,
            low,
            low + 1,
            high - 1,
            high,
        ];
        return small.into_iter().chain(large).map(Value::Int).collect();
    }
    let huge = Format::of(dtype).greatest.min(1e30);
    let sizes = [
        0.0, 1e-20, 1e-4, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 10.5, 45.0, 100.0, 1e4, huge,
    ];
    let signed = sizes
        .into_iter()
        .chain([f64::INFINITY])
        .flat_map(|size| [size, -size]);
    signed.chain([f64::NAN]).map(Value::Float).collect()
}
