//! Layers over a weight that is floats or quantised blocks.

use super::Activation;
use crate::{Error, Matrix, Result, Weights};
use tensorport_runtime::{self as runtime, BlockFormat, DType, QuantizedTensor, Tensor};

impl Matrix {
    /// Its block format, if it is quantised.
    pub fn format(&self) -> Option<BlockFormat> {
        match self {
            Self::Dense(_) => None,
            Self::Quantized(blocks) => Some(blocks.format()),
        }
    }

    /// Whether the two have one block format or one dtype, and so can be [joined](Self::cat).
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dense(a), Self::Dense(b)) => a.dtype() == b.dtype(),
            _ => self.format() == other.format(),
        }
    }

    /// An embedding: the row that each index picks, in `dtype`.
    pub fn rows(&self, indices: &Tensor, dtype: DType) -> runtime::Result<Tensor> {
        match self {
            Self::Dense(table) => table.index_select(0, indices)?.to_dtype(dtype),
            Self::Quantized(table) => table.rows(indices, dtype),
        }
    }

    /// [`Tensor::expert_linear`], for a stack of `[experts, outputs, inputs]`.
    pub fn expert_linear(&self, x: &Tensor, experts: &Tensor) -> runtime::Result<Tensor> {
        match self {
            Self::Dense(stack) if is_narrower(stack, x) => {
                in_16_bits(x, stack.dtype(), |x| x.expert_linear(stack, experts))
            }
            Self::Dense(stack) => x.expert_linear(stack, experts),
            Self::Quantized(stack) => x.quantized_expert_linear(stack, experts),
        }
    }

    /// Matrices of one format, joined along an axis other than the last.
    pub fn cat(parts: &[&Self], axis: usize) -> Result<Self> {
        let (mut dense, mut quantized) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                Self::Dense(part) => dense.push(part),
                Self::Quantized(part) => quantized.push(part),
            }
        }
        match (dense.is_empty(), quantized.is_empty()) {
            (_, true) => Ok(Self::Dense(Tensor::cat(&dense, axis)?)),
            (true, _) => Ok(Self::Quantized(QuantizedTensor::cat(&quantized, axis)?)),
            _ => Err(Error::input(
                "floats cannot be joined with quantised blocks",
            )),
        }
    }
}

/// A fully connected layer.
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Matrix,
    bias: Option<Tensor>,
}

impl Linear {
    /// A layer with a weight of `[outputs, inputs]`, and a bias of `[outputs]`.
    pub fn new(weight: impl Into<Matrix>, bias: Option<Tensor>) -> Self {
        let weight = weight.into();
        Self { weight, bias }
    }

    /// Loads `NAME.weight`, which stays quantised if it is, and `NAME.bias` if the layer has one.
    pub fn load(
        weights: &Weights<'_>,
        name: &str,
        [inputs, outputs]: [usize; 2],
        has_bias: bool,
    ) -> Result<Self> {
        let weight = weights.matrix(&format!("{name}.weight"), &[outputs, inputs])?;
        let bias = has_bias.then(|| weights.get(&format!("{name}.bias"), &[outputs]));
        Ok(Self::new(weight, bias.transpose()?))
    }

    /// Its weight.
    pub fn weight(&self) -> &Matrix {
        &self.weight
    }

    /// Whether the two can be [joined](Self::joined): they have one format, and a bias each or none.
    pub fn is_like(&self, other: &Self) -> bool {
        self.weight.is_like(&other.weight) && self.bias.is_some() == other.bias.is_some()
    }

    /// Layers with one input as one layer, whose outputs are theirs side by side. One wide matmul
    /// is faster than several narrow ones, but the weights are copied.
    pub fn joined(parts: &[Self]) -> Result<Self> {
        if !parts.iter().all(|part| part.is_like(&parts[0])) {
            return Err(Error::input(
                "layers to be joined need one format, and a bias each or none",
            ));
        }
        let weights: Vec<_> = parts.iter().map(|part| &part.weight).collect();
        let biases: Option<Vec<_>> = parts.iter().map(|part| part.bias.as_ref()).collect();
        let bias = biases.map(|biases| Tensor::cat(&biases, 0)).transpose()?;
        Ok(Self::new(Matrix::cat(&weights, 0)?, bias))
    }

    /// The layer and then `activation`, in one kernel where the device has one.
    pub fn activated(&self, x: &Tensor, activation: Activation) -> runtime::Result<Tensor> {
        match (&self.weight, activation.epilogue()) {
            (Matrix::Dense(weight), Some(epilogue)) if weight.dtype() == x.dtype() => {
                x.linear_activated(weight, self.bias.as_ref(), epilogue)
            }
            _ => activation.apply(&self.forward(x)?),
        }
    }

    /// The layer, over the last axis of `x`. An f32 `x` may meet a weight in 16 bits.
    pub fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        match &self.weight {
            Matrix::Dense(weight) if is_narrower(weight, x) => {
                let product = in_16_bits(x, weight.dtype(), |x| x.linear(weight, None))?;
                self.bias
                    .iter()
                    .try_fold(product, |sum, bias| sum.add(bias))
            }
            Matrix::Dense(weight) => x.linear(weight, self.bias.as_ref()),
            Matrix::Quantized(weight) => x.quantized_linear(weight, self.bias.as_ref()),
        }
    }
}

fn is_narrower(weight: &Tensor, x: &Tensor) -> bool {
    x.dtype() == DType::F32 && weight.dtype() != DType::F32
}

/// A linear `layer` of f32 `x`, computed in `half`. For f16, each row is scaled to at most 1 on the
/// way, since neither it nor its products need fit that range.
fn in_16_bits(
    x: &Tensor,
    half: DType,
    layer: impl Fn(&Tensor) -> runtime::Result<Tensor>,
) -> runtime::Result<Tensor> {
    let apply = |x: &Tensor| layer(&x.to_dtype(half)?)?.to_dtype(DType::F32);
    if half != DType::F16 {
        return apply(x);
    }
    let scale = x.abs()?.maximum(f32::MIN_POSITIVE)?.max_keepdim(-1)?;
    apply(&x.div(&scale)?)?.mul(scale)
}
