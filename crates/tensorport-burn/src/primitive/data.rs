//! Values on their way from and to Burn's `TensorData`.

use super::{Primitive, misuse};
use crate::{Device, dtype};
use burn_backend::{ExecutionError, TensorData};
use tensorport_runtime::plugin::with_element;
use tensorport_runtime::{DType, Error, Result, Tensor};

pub(crate) fn execution_error(error: Error) -> ExecutionError {
    ExecutionError::WithContext {
        reason: error.to_string(),
    }
}

impl Primitive {
    pub(crate) fn from_data(data: TensorData, device: &Device) -> Self {
        let dtype = dtype::ours(data.dtype).unwrap_or_else(misuse);
        let data = if dtype == DType::Bool {
            data.convert::<bool>()
        } else {
            data
        };
        Self::create(device, |device| {
            Tensor::from_bytes(data.as_bytes(), &data.shape[..], dtype, device)
        })
    }

    pub(crate) fn into_data(self) -> Result<TensorData> {
        let tensor = self.into_tensor()?;
        with_element!(
            tensor.dtype(),
            T => Ok(TensorData::new(tensor.to_vec::<T>()?, tensor.shape())),
            _ => Err(Error::invalid_argument("into_data", format!("Burn has no {}", tensor.dtype())))
        )
    }
}
