//! An element that the host knows, as a number or in terms of the inputs' sizes.

use tensorport_runtime::{DType, Device, Dim, Result, Scalar, SymInt, Tensor, guard};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Number {
    Known(Scalar),
    /// It has a symbol, and the dtype holds it exactly.
    Symbolic(SymInt, DType),
}

impl Number {
    /// `value`, cast to `dtype`.
    pub fn new(value: SymInt, dtype: DType) -> Result<Self> {
        let exact = match dtype {
            DType::I64 => i64::MAX,
            DType::F64 => 1 << f64::MANTISSA_DIGITS,
            DType::I32 => i32::MAX.into(),
            DType::F32 => 1 << f32::MANTISSA_DIGITS,
            DType::F16 => 1 << 11,
            DType::BF16 => 1 << 8,
            _ => 0,
        };
        let is_exact = || -> Result<bool> {
            match exact {
                i64::MAX => Ok(true),
                _ => Ok(guard::le(&value, exact)? && guard::le(-exact, &value)?),
            }
        };
        Ok(match value.fixed().is_none() && exact > 0 && is_exact()? {
            true => Self::Symbolic(value, dtype),
            false => Self::Known(Scalar::from(guard::number(value)?).cast(dtype)),
        })
    }

    /// The elements that these bytes hold, in the machine's byte order.
    pub fn from_bytes(bytes: &[u8], dtype: DType) -> Vec<Self> {
        let element = |bytes: &[u8]| {
            let mut bits = [0; 8];
            bits[..bytes.len()].copy_from_slice(bytes);
            Self::Known(Scalar::from_bits(dtype, u64::from_le_bytes(bits)))
        };
        (bytes.chunks_exact(dtype.bytes_for(1)).map(element)).collect()
    }

    pub fn known(&self) -> Option<Scalar> {
        match self {
            Self::Known(scalar) => Some(*scalar),
            Self::Symbolic(..) => None,
        }
    }

    /// The number, which ties a trace to the present size of its symbols.
    pub fn scalar(&self) -> Result<Scalar> {
        match self {
            Self::Known(scalar) => Ok(*scalar),
            Self::Symbolic(value, dtype) => Ok(Scalar::from(guard::number(value)?).cast(*dtype)),
        }
    }

    /// The number as an i64. A float is cut off.
    pub fn int(&self) -> SymInt {
        match self {
            Self::Known(scalar) => scalar.get::<i64>().into(),
            Self::Symbolic(value, _) => value.clone(),
        }
    }

    /// [`int`](Self::int), if that changes no bit.
    pub fn whole(&self) -> Option<SymInt> {
        let is_whole = |it: Scalar| {
            let int = Scalar::from(it.get::<i64>());
            int.cast(it.dtype()).to_bits() == it.to_bits() && int.get::<f64>() == it.get::<f64>()
        };
        self.known().is_none_or(is_whole).then(|| self.int())
    }

    pub fn cast(&self, dtype: DType) -> Result<Self> {
        match self {
            Self::Known(scalar) => Ok(Self::Known(scalar.cast(dtype))),
            Self::Symbolic(value, _) if dtype == DType::Bool => {
                Ok(Self::Known((!guard::eq(value, 0)?).into()))
            }
            Self::Symbolic(value, _) => Self::new(value.clone(), dtype),
        }
    }

    /// A tensor with no axes.
    pub fn tensor(&self, device: &Device) -> Result<Tensor> {
        let Self::Symbolic(value, dtype) = self else {
            let scalar = self.scalar()?;
            return Tensor::full([], scalar, scalar.dtype(), device);
        };
        let of = |size: Option<Dim>| match size {
            Some(size) => Tensor::from_dim(&size, *dtype, device),
            None => Tensor::full([], guard::number(value)?.unsigned_abs(), *dtype, device),
        };
        match guard::le(0, value)? {
            true => of(value.to_dim()),
            false => of(value.checked_mul(&(-1).into()).and_then(|it| it.to_dim()))?.neg(),
        }
    }
}
