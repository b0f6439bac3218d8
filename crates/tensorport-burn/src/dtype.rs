//! Burn's dtypes and scalars as ours, and back.

use burn_backend::{BoolStore, DType as BurnDType, Scalar as BurnScalar};
use tensorport_runtime::{DType, Error, Result, Scalar};

const PAIRS: [(BurnDType, DType); 13] = [
    (BurnDType::F32, DType::F32),
    (BurnDType::I32, DType::I32),
    (BurnDType::Bool(BoolStore::Native), DType::Bool),
    (BurnDType::F16, DType::F16),
    (BurnDType::BF16, DType::BF16),
    (BurnDType::F64, DType::F64),
    (BurnDType::I64, DType::I64),
    (BurnDType::I16, DType::I16),
    (BurnDType::I8, DType::I8),
    (BurnDType::U64, DType::U64),
    (BurnDType::U32, DType::U32),
    (BurnDType::U16, DType::U16),
    (BurnDType::U8, DType::U8),
];

/// The dtype that holds the values of one of Burn's. All of its ways to store a `bool` are one here.
pub(crate) fn ours(dtype: impl Into<BurnDType>) -> Result<DType> {
    match dtype.into() {
        BurnDType::Flex32 => Ok(DType::F32),
        BurnDType::Bool(_) => Ok(DType::Bool),
        dtype => PAIRS
            .iter()
            .find(|pair| pair.0 == dtype)
            .map(|pair| pair.1)
            .ok_or_else(|| {
                Error::invalid_argument("dtype", format!("{} is no plain dtype", dtype.name()))
            }),
    }
}

pub(crate) fn burns(dtype: DType) -> Result<BurnDType> {
    let pair = PAIRS.iter().find(|pair| pair.1 == dtype);
    pair.map(|pair| pair.0)
        .ok_or_else(|| Error::invalid_argument("dtype", format!("Burn has no {dtype}")))
}

pub(crate) fn scalar(value: BurnScalar) -> Scalar {
    match value {
        BurnScalar::Float(value) => value.into(),
        BurnScalar::Int(value) => value.into(),
        BurnScalar::UInt(value) => value.into(),
        BurnScalar::Bool(value) => value.into(),
    }
}
