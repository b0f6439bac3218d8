//! What a float, integer or `bool` Burn tensor holds.

use crate::{Device, types};
use burn_backend::{Shape, TensorData, TensorMetadata};
use tensorport_burn_ops::{Outcome, Wrapper, create, misuse};
use tensorport_runtime::plugin::with_element;
use tensorport_runtime::{DType, Error, Result, Tensor};

/// One of our tensors, or the failure that left it without values.
#[derive(Clone, Debug, derive_more::From, derive_more::Into)]
pub struct Primitive(pub(crate) Outcome);

impl Wrapper for Primitive {
    const PANICS: bool = true;
}

impl Primitive {
    pub(crate) fn from_data(data: TensorData, device: &Device) -> Self {
        let dtype = types::ours(data.dtype).unwrap_or_else(misuse);
        let data = if dtype == DType::Bool {
            data.convert::<bool>()
        } else {
            data
        };
        create(device.0.clone(), |device| {
            Tensor::from_bytes(data.as_bytes(), &data.shape[..], dtype, device)
        })
    }

    pub(crate) fn into_data(self) -> Result<TensorData> {
        let tensor = self.0.into_tensor()?;
        with_element!(
            tensor.dtype(),
            T => Ok(TensorData::new(tensor.to_vec::<T>()?, tensor.shape())),
            _ => Err(Error::invalid_argument("into_data", format!("Burn has no {}", tensor.dtype())))
        )
    }

    pub(crate) fn device(&self) -> Device {
        Device(self.0.device().clone())
    }
}

impl TensorMetadata for Primitive {
    fn dtype(&self) -> burn_backend::DType {
        types::burns(self.0.dtype()).unwrap_or_else(misuse)
    }

    fn shape(&self) -> Shape {
        self.0.shape().into()
    }

    fn rank(&self) -> usize {
        self.0.shape().len()
    }
}
