//! What a float, integer or `bool` Burn tensor holds.

use super::{Device, types};
use burn_backend::{Shape, TensorData, TensorMetadata};
use tensorport_burn_ops::{Outcome, Wrapper, create, misuse, numbering};
use tensorport_runtime::{Result, Tensor};

/// One of our tensors, or the failure that left it without values.
#[derive(Clone, Debug, derive_more::From, derive_more::Into)]
pub(crate) struct Primitive(pub(super) Outcome);

impl Wrapper for Primitive {
    /// A panic would end the client's session, and tell it nothing.
    const PANICS: bool = false;
}

impl Primitive {
    pub(super) fn from_data(data: TensorData, device: &Device) -> Self {
        let data = if data.dtype().is_bool() {
            data.convert::<bool>()
        } else {
            data
        };
        create(device.ours(), |device| {
            let dtype = types::ours(data.dtype())?;
            Tensor::from_bytes(data.as_bytes(), &data.shape()[..], dtype, device)
        })
    }

    pub(super) fn into_data(self) -> Result<TensorData> {
        let tensor = self.0.into_tensor()?;
        let dtype = types::burns(tensor.dtype())?;
        Ok(TensorData::from_bytes_vec(
            tensor.to_bytes()?,
            tensor.shape(),
            dtype,
        ))
    }
}

impl TensorMetadata for Primitive {
    type Device = Device;

    fn dtype(&self) -> burn_backend::DType {
        types::burns(self.0.dtype()).unwrap_or_else(misuse)
    }

    fn shape(&self) -> Shape {
        self.0.shape().into()
    }

    fn device(&self) -> Device {
        Device(numbering::number(self.0.device()).unwrap_or_else(misuse))
    }

    /// Only the runtime knows, and it updates in place by itself where it can.
    fn can_mut(&self) -> bool {
        false
    }
}
