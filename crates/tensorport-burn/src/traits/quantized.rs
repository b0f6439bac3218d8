//! Quantised tensors, kept as values plus scales. Burn does arithmetic on them by dequantising.

use crate::types::{self, execution_error};
use crate::{Device, Primitive, Tensorport};
use burn_backend::ops::{IntTensorOps, QTensorOps};
use burn_backend::quantization::{
    QuantLevel, QuantScheme, QuantStore, QuantValue, QuantizationParametersPrimitive,
    QuantizedBytes,
};
use burn_backend::{
    ExecutionError, FloatDType, QTensorPrimitive, Shape, Slice, TensorData, TensorMetadata,
};
use tensorport_burn_ops::{apply, misuse, move_to};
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
    pub(super) fn supports(scheme: &QuantScheme) -> bool {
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

    fn into_data(self) -> Result<TensorData> {
        let values = self.values.0.into_tensor()?;
        let scales = self.scales.0.into_tensor()?.to_vec()?;
        Ok(TensorData::quantized(
            values.to_vec::<i8>()?,
            values.shape(),
            self.scheme,
            &scales,
        ))
    }

    /// Applies an op that only moves or picks elements, and rounds nothing again. It may break
    /// blocks up, so each of their values takes its scale along.
    fn rearrange(self, op: impl Fn(Primitive) -> Primitive) -> Self {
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

// The integer ops that only move elements serve the scales too.
impl QTensorOps<Self> for Tensorport {
    fn q_from_data(data: TensorData, device: &Device) -> QuantizedPrimitive {
        let burn_backend::DType::QFloat(packed) = data.dtype else {
            return misuse(Error::invalid_argument(
                "q_from_data",
                "the data is not quantised",
            ));
        };
        let (scheme, shape) = (QuantizedPrimitive::unpacked(&packed), data.shape.clone());
        let bytes = QuantizedBytes {
            num_elements: data.num_elements(),
            bytes: data.bytes,
            scheme: packed,
        };
        let (values, parameters) = bytes.into_vec_i8();
        let blocks = parameters.scales.len();
        QuantizedPrimitive {
            values: Primitive::from_data(TensorData::new(values, shape), device),
            scales: Primitive::from_data(TensorData::new(parameters.scales, [blocks, 1]), device),
            scheme,
        }
    }

    async fn q_into_data(x: QuantizedPrimitive) -> Result<TensorData, ExecutionError> {
        x.into_data().map_err(execution_error)
    }

    fn quantize(
        tensor: Primitive,
        scheme: &QuantScheme,
        parameters: QuantizationParametersPrimitive<Self>,
    ) -> QuantizedPrimitive {
        let (scheme, (lowest, highest)) =
            (QuantizedPrimitive::unpacked(scheme), scheme.value.range());
        let scales = apply([parameters.scales], |[it]| {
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
        QuantizedPrimitive {
            values,
            scales,
            scheme,
        }
    }

    fn dequantize(x: QuantizedPrimitive, float: FloatDType) -> Primitive {
        apply([x.values, x.scales], |[values, scales]| {
            let scaled = blocks(&values, x.scheme)?.mul(scales)?;
            scaled
                .to_dtype(types::ours(float)?)?
                .reshape(values.shape())
        })
    }

    fn q_device(x: &QuantizedPrimitive) -> Device {
        x.values.device()
    }

    fn q_to_device(x: QuantizedPrimitive, device: &Device) -> QuantizedPrimitive {
        QuantizedPrimitive {
            values: move_to(x.values, device.0.clone()),
            scales: move_to(x.scales, device.0.clone()),
            ..x
        }
    }

    fn q_reshape(x: QuantizedPrimitive, shape: Shape) -> QuantizedPrimitive {
        QuantizedPrimitive {
            values: apply([x.values], |[values]| values.reshape(&shape[..])),
            ..x
        }
    }

    fn q_expand(x: QuantizedPrimitive, shape: Shape) -> QuantizedPrimitive {
        x.rearrange(|x| Self::int_expand(x, shape.clone()))
    }

    fn q_swap_dims(x: QuantizedPrimitive, first: usize, second: usize) -> QuantizedPrimitive {
        x.rearrange(|x| Self::int_swap_dims(x, first, second))
    }

    fn q_permute(x: QuantizedPrimitive, axes: &[usize]) -> QuantizedPrimitive {
        x.rearrange(|x| Self::int_permute(x, axes))
    }

    fn q_flip(x: QuantizedPrimitive, axes: &[usize]) -> QuantizedPrimitive {
        x.rearrange(|x| Self::int_flip(x, axes))
    }

    fn q_slice(x: QuantizedPrimitive, slices: &[Slice]) -> QuantizedPrimitive {
        x.rearrange(|x| Self::int_slice(x, slices))
    }

    fn q_select(x: QuantizedPrimitive, dim: usize, at: Primitive) -> QuantizedPrimitive {
        x.rearrange(|x| Self::int_select(x, dim, at.clone()))
    }

    fn q_gather(dim: usize, x: QuantizedPrimitive, at: Primitive) -> QuantizedPrimitive {
        x.rearrange(|x| Self::int_gather(dim, x, at.clone()))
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
