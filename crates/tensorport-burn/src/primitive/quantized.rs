//! Quantised tensors, kept as values plus scales.

use super::{Primitive, apply, misuse};
use crate::{Device, dtype};
use burn_backend::quantization::{QuantLevel, QuantScheme, QuantStore, QuantValue, QuantizedBytes};
use burn_backend::{FloatDType, QTensorPrimitive, Shape, TensorData, TensorMetadata};
use tensorport_runtime::{DType, Error, Result, Tensor};

/// What a quantised Burn tensor holds: an i8 for each value, and an f32 scale for each block.
#[derive(Clone, Debug)]
pub struct QuantizedPrimitive {
    values: Primitive,
    /// `[blocks, 1]`. A block is a run of values in row-major order, as in Burn's calibration.
    scales: Primitive,
    scheme: QuantScheme,
}

impl QuantizedPrimitive {
    /// Whether a scheme's values are integers. Burn's data cannot hold its 4- and 8-bit floats.
    pub(crate) fn supports(scheme: &QuantScheme) -> bool {
        !matches!(
            scheme.value,
            QuantValue::E4M3 | QuantValue::E5M2 | QuantValue::E2M1
        )
    }

    /// The scheme as it is kept, with its values unpacked.
    fn unpacked(scheme: &QuantScheme) -> QuantScheme {
        if !Self::supports(scheme) {
            let reason = format!("it takes integer values, not {:?}", scheme.value);
            return misuse(Error::invalid_argument("quantize", reason));
        }
        scheme.with_store(QuantStore::Native)
    }

    pub(crate) fn from_data(data: TensorData, device: &Device) -> Self {
        let burn_backend::DType::QFloat(packed) = data.dtype else {
            return misuse(Error::invalid_argument(
                "q_from_data",
                "the data is not quantised",
            ));
        };
        let (scheme, shape) = (Self::unpacked(&packed), data.shape.clone());
        let bytes = QuantizedBytes {
            num_elements: data.num_elements(),
            bytes: data.bytes,
            scheme: packed,
        };
        let (values, parameters) = bytes.into_vec_i8();
        let blocks = parameters.scales.len();
        Self {
            values: Primitive::from_data(TensorData::new(values, shape), device),
            scales: Primitive::from_data(TensorData::new(parameters.scales, [blocks, 1]), device),
            scheme,
        }
    }

    pub(crate) fn into_data(self) -> Result<TensorData> {
        let (values, scales) = (
            self.values.into_tensor()?,
            self.scales.into_tensor()?.to_vec()?,
        );
        Ok(TensorData::quantized(
            values.to_vec::<i8>()?,
            values.shape(),
            self.scheme,
            &scales,
        ))
    }

    pub(crate) fn quantize(tensor: Primitive, scheme: &QuantScheme, scales: Primitive) -> Self {
        let (scheme, (lowest, highest)) = (Self::unpacked(scheme), scheme.value.range());
        let scales = apply([scales], |[it]| {
            it.to_dtype(DType::F32)?.reshape([it.numel(), 1])
        });
        let values = apply([tensor, scales.clone()], |[tensor, scales]| {
            // A block of zeros has the scale 0.
            let divisors = scales.masked_fill(&scales.eq(0)?, 1)?;
            let steps = blocks(&tensor, scheme)?
                .div(divisors)?
                .round()?
                .clamp(lowest, highest)?;
            steps.to_dtype(DType::I8)?.reshape(tensor.shape())
        });
        Self {
            values,
            scales,
            scheme,
        }
    }

    pub(crate) fn dequantize(self, float: FloatDType) -> Primitive {
        apply([self.values, self.scales], |[values, scales]| {
            let scaled = blocks(&values, self.scheme)?.mul(scales)?;
            scaled
                .to_dtype(dtype::ours(float)?)?
                .reshape(values.shape())
        })
    }

    pub(crate) fn device(&self) -> Device {
        self.values.device()
    }

    pub(crate) fn move_to(self, device: &Device) -> Self {
        Self {
            values: self.values.move_to(device),
            scales: self.scales.move_to(device),
            ..self
        }
    }

    pub(crate) fn reshape(self, shape: &[usize]) -> Self {
        Self {
            values: apply([self.values], |[values]| values.reshape(shape)),
            ..self
        }
    }

    /// Applies an op that only moves or picks elements, and rounds nothing again. It may break
    /// blocks up, so each of their values takes its scale along.
    pub(crate) fn rearrange(self, op: impl Fn(Primitive) -> Primitive) -> Self {
        if self.scheme.level == QuantLevel::Tensor {
            return Self {
                values: op(self.values),
                ..self
            };
        }
        let each = apply([self.values.clone(), self.scales], |[values, scales]| {
            scales
                .broadcast_to(block_shape(&values, self.scheme))?
                .reshape(values.shape())
        });
        Self {
            values: op(self.values),
            scales: apply([op(each)], |[scales]| scales.reshape([scales.numel(), 1])),
            scheme: self.scheme.with_level(QuantLevel::block([1])),
        }
    }
}

fn block_shape(tensor: &Tensor, scheme: QuantScheme) -> [usize; 2] {
    match scheme.level {
        QuantLevel::Tensor => [1, tensor.numel()],
        QuantLevel::Block(size) => [
            tensor.numel() / size.num_elements().max(1),
            size.num_elements(),
        ],
    }
}

/// The tensor as f32, with a block in each row.
fn blocks(tensor: &Tensor, scheme: QuantScheme) -> Result<Tensor> {
    tensor
        .to_dtype(DType::F32)?
        .reshape(block_shape(tensor, scheme))
}

impl QTensorPrimitive for QuantizedPrimitive {
    fn scheme(&self) -> &QuantScheme {
        &self.scheme
    }

    fn default_scheme() -> QuantScheme {
        Self::unpacked(&QuantScheme::default())
    }
}

impl TensorMetadata for QuantizedPrimitive {
    fn dtype(&self) -> burn_backend::DType {
        burn_backend::DType::QFloat(self.scheme)
    }

    fn shape(&self) -> Shape {
        self.values.shape()
    }
}
