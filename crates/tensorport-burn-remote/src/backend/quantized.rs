//! Burn's remote protocol carries no quantised tensors, but a backend must have their methods.

use super::{Device, Primitive, Tensorport};
use burn_backend::ops::QTensorOps;
use burn_backend::quantization::{QuantScheme, QuantizationParametersPrimitive as Parameters};
use burn_backend::{DType, ExecutionError, FloatDType, Shape, TensorData, TensorMetadata};

/// A type with no values.
#[derive(Clone, Debug)]
pub(crate) enum Quantized {}

pub(super) fn refuse() -> Quantized {
    unreachable!("Burn's server makes no quantised tensors")
}

/// Defines methods that cannot be called, since their first argument cannot exist.
macro_rules! uncallable {
    ($($name:ident($($Type:ty),*) -> $Output:ty;)*) => {$(
        fn $name(x: Quantized, $(_: $Type),*) -> $Output {
            match x {}
        }
    )*};
}

impl QTensorOps<Self> for Tensorport {
    uncallable! {
        dequantize(FloatDType) -> Primitive;
        q_to_device(&Device) -> Quantized;
        q_reshape(Shape) -> Quantized;
        q_swap_dims(usize, usize) -> Quantized;
        q_permute(&[usize]) -> Quantized;
        q_flip(&[usize]) -> Quantized;
    }

    async fn q_into_data(x: Quantized) -> Result<TensorData, ExecutionError> {
        match x {}
    }

    fn q_from_data(_: TensorData, _: &Device) -> Quantized {
        refuse()
    }

    fn quantize(_: Primitive, _: &QuantScheme, _: Parameters<Self>) -> Quantized {
        refuse()
    }
}

impl TensorMetadata for Quantized {
    type Device = Device;

    fn dtype(&self) -> DType {
        match *self {}
    }

    fn shape(&self) -> Shape {
        match *self {}
    }

    fn device(&self) -> Device {
        match *self {}
    }

    fn can_mut(&self) -> bool {
        match *self {}
    }
}
