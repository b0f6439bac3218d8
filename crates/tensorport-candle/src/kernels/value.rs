//! Values as they are computed on: a `bool` is a u8, every integer an i64, and a float is itself.

use crate::{memory, support};
use candle_core::{DType as CandleDType, Device, Result, Tensor, WithDType};
use tensorport_core::{DType, Scalar};

pub(super) const WORD: i64 = 1 << 32;

/// Stored elements as values.
pub(super) fn load(stored: &Tensor, dtype: DType) -> Result<Tensor> {
    if !dtype.is_integer() || stored.dtype() == CandleDType::I64 {
        return Ok(stored.clone());
    }
    let flat = stored
        .to_dtype(CandleDType::I64)?
        .reshape(stored.elem_count())?;
    wrap(&flat, dtype)?.reshape(stored.shape())
}

pub(super) fn from_scalar(scalar: Scalar, device: &Device) -> Result<Tensor> {
    let dtype = scalar.dtype();
    if dtype.is_integer() {
        return Tensor::new(scalar.get::<i64>(), device);
    }
    memory::upload(
        &scalar.to_bits().to_le_bytes()[..dtype.bytes_for(1)],
        dtype,
        device,
    )
}

/// `number` in the shape and dtype of `like`, and on its device.
pub(super) fn constant(like: &Tensor, number: impl WithDType) -> Result<Tensor> {
    let one = Tensor::new(number, &Device::Cpu)?.to_dtype(like.dtype())?;
    one.to_device(like.device())?.broadcast_as(like.shape())
}

/// `x`, but for `number` wherever `mask` is set.
pub(super) fn replace(x: &Tensor, mask: &Tensor, number: impl WithDType) -> Result<Tensor> {
    mask.where_cond(&constant(x, number)?, x)
}

pub(super) fn either(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    left.maximum(right)
}

pub(super) fn both(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    left.minimum(right)
}

pub(super) fn is_nan(x: &Tensor) -> Result<Tensor> {
    x.ne(x)
}

/// candle accumulates a half in its own 16 bits.
pub(super) fn widen_half(x: &Tensor) -> Result<Tensor> {
    match x.dtype() {
        CandleDType::F16 | CandleDType::BF16 => x.to_dtype(CandleDType::F32),
        _ => Ok(x.clone()),
    }
}

/// A float in the widest type that its device has.
pub(super) fn widest(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(if support::has_f64(x.device()) {
        CandleDType::F64
    } else {
        CandleDType::F32
    })
}

pub(super) fn cast(x: &Tensor, to: DType) -> Result<Tensor> {
    let x = widen_half(x)?;
    if to == DType::Bool {
        return x.ne(0u8);
    }
    if to.is_float() {
        let carrier = |dtype| memory::carrier(dtype, x.device());
        return x
            .to_dtype(carrier(to.compute_dtype()))?
            .to_dtype(carrier(to));
    }
    if x.dtype().is_int() {
        return wrap(&x.to_dtype(CandleDType::I64)?, to);
    }
    let limit = |infinity: f64| Scalar::from(infinity).cast(to).get::<i64>();
    let whole = replace(&x, &is_nan(&x)?, 0.0)?.to_dtype(CandleDType::I64)?;
    whole.clamp(limit(f64::NEG_INFINITY), limit(f64::INFINITY))
}

/// The value of `dtype` that has the low bits of `x`.
pub(super) fn wrap(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let (unsigned, modulus) = match dtype.bytes_for(1) {
        1 => (
            x.to_dtype(CandleDType::U8)?.to_dtype(CandleDType::I64)?,
            1 << 8,
        ),
        2 => {
            let (word, modulus) = (low_word(x)?, constant(x, 1i64 << 16)?);
            ((&word - ((&word / &modulus)? * &modulus)?)?, 1 << 16)
        }
        4 => (low_word(x)?, WORD),
        _ => return Ok(x.clone()),
    };
    if !dtype.is_signed() {
        return Ok(unsigned);
    }
    unsigned
        .lt(modulus / 2)?
        .where_cond(&unsigned, &(&unsigned - constant(x, modulus)?)?)
}

pub(super) fn low_word(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(CandleDType::U32)?.to_dtype(CandleDType::I64)
}
