//! Block-quantised weights.

use crate::args::Numbers;
use crate::call_site;
use crate::lower::run;
use crate::op_error::{THIS_OP, invalid_argument, invalid_shape};
use crate::size::resized;
use crate::tensor::DTypes;
use crate::{Axis, BlockFormat, DType, Device, Dim, Dims, Result, Tensor};
use std::borrow::Borrow;
use std::fmt;
use tensorport_core::{Op, element_count};

/// Weights whose rows are stored as blocks of small integers with scales, as in a GGUF file.
///
/// It has no arithmetic of its own. [`Tensor::quantized_linear`], [`Tensor::quantized_expert_linear`]
/// and [`rows`](Self::rows) read it as it is, on any device. Cloning it copies nothing.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::*};
/// # let device = Device::auto()?;
/// // A block of Q8_0 is an f16 scale and 32 signed bytes.
/// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[3; 32]].concat();
/// let weight = QuantizedTensor::new(Tensor::from_slice(&block, [1, 34], &device)?, BlockFormat::Q8_0)?;
/// assert_eq!(weight.shape(), [1, 32]);
/// let x = Tensor::ones([32], DType::F32, &device)?;
/// assert_eq!(x.quantized_linear(&weight, None)?.to_vec::<f32>()?, [48.]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct QuantizedTensor {
    pub(super) bytes: Tensor,
    format: BlockFormat,
    /// In a trace, at the example sizes.
    pub(super) shape: Numbers,
}

impl QuantizedTensor {
    /// The weights that u8 `bytes` hold. Its last axis is one row of whole blocks.
    #[track_caller]
    pub fn new(bytes: Tensor, format: BlockFormat) -> Result<Self> {
        call_site::op("QuantizedTensor::new", || Self::checked(bytes, format))
    }

    fn checked(bytes: Tensor, format: BlockFormat) -> Result<Self> {
        bytes.expect(DTypes::U8)?;
        let row = |last| Some((last, format.row_len(bytes.size_at(last))?));
        let Some((last, len)) = bytes.rank().checked_sub(1).and_then(row) else {
            let size = format.layout().bytes;
            let reason = format!("its last axis must be whole {format} blocks of {size} bytes");
            return Err(invalid_shape(bytes.shape(), reason));
        };
        let shape = Numbers::from_slice(&resized(bytes.layout.shape(), last, len));
        element_count(THIS_OP, &shape)?;
        Ok(Self {
            bytes,
            format,
            shape,
        })
    }

    /// The size of each axis, counted in weights. In a trace it ties the graph to those sizes.
    pub fn shape(&self) -> &[usize] {
        self.bytes.shape();
        &self.shape
    }

    /// Its [`shape`](Self::shape), which in a trace may depend on symbols.
    pub fn dims(&self) -> Dims {
        let mut dims = self.bytes.dims();
        dims[self.last_axis()] = self.row_len().into();
        dims
    }

    /// How its rows are stored.
    pub fn format(&self) -> BlockFormat {
        self.format
    }

    /// The blocks, as u8 `[.., bytes in a row]`.
    pub fn bytes(&self) -> &Tensor {
        &self.bytes
    }

    /// Where the blocks are.
    pub fn device(&self) -> &Device {
        self.bytes.device()
    }

    fn last_axis(&self) -> usize {
        self.shape.len() - 1
    }

    fn row_len(&self) -> usize {
        self.shape[self.last_axis()]
    }

    fn leading_axis(&self, axis: impl Axis) -> Result<usize> {
        let axis = self.bytes.axis(axis)?;
        if axis == self.last_axis() {
            let reason = "the last axis of a quantised tensor stays whole";
            return Err(invalid_shape(self.shape(), reason));
        }
        Ok(axis)
    }

    /// Runs an op that expands one row for each element of `leading`.
    fn expand(&self, op: &Op, inputs: &[&Tensor], leading: &[Dim], dtype: DType) -> Result<Tensor> {
        DTypes::Floats.check(dtype)?;
        let len = Dim::from(self.row_len());
        let rows = run(
            op,
            inputs,
            &[],
            &[leading.iter().product(), len.clone()],
            dtype,
        )?;
        rows.reshaped(&[leading, &[len]].concat())
    }
}

#[tensorport_macros::tensor_ops]
impl QuantizedTensor {
    /// The same blocks on `device`.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        Self::new(self.bytes.to_device(device)?, self.format)
    }

    /// A view of `length` elements of `axis`, which is not the last, from `start` on.
    pub fn narrow(&self, axis: impl Axis, start: usize, length: usize) -> Result<Self> {
        let axis = self.leading_axis(axis)?;
        Self::new(self.bytes.narrow(axis, start, length)?, self.format)
    }

    /// Joins tensors of one format along an axis that is not the last.
    pub fn cat(tensors: &[impl Borrow<Self>], axis: impl Axis) -> Result<Self> {
        let pieces = Vec::<&Self>::from_iter(tensors.iter().map(Borrow::borrow));
        let Some(first) = pieces.first() else {
            return Err(invalid_argument("it needs a tensor"));
        };
        if let Some(other) = pieces.iter().find(|it| it.format != first.format) {
            let reason = format!("it cannot join {} and {}", first.format, other.format);
            return Err(invalid_argument(reason));
        }
        let bytes = Vec::from_iter(pieces.iter().map(|it| &it.bytes));
        let joined = Tensor::cat(&bytes, first.leading_axis(axis)?)?;
        Self::new(joined, first.format)
    }

    /// Every weight, as floats of `dtype`.
    ///
    /// A compiled function does this at each call, even for a tensor that it captured, so that it
    /// never keeps the floats.
    pub fn dequantize(&self, dtype: DType) -> Result<Tensor> {
        let leading = &self.bytes.dims()[..self.last_axis()];
        let bytes = self.bytes.deferred()?.merged(0..self.last_axis())?;
        self.expand(&Op::Dequantize(self.format), &[&bytes], leading, dtype)
    }

    /// The rows of a matrix at `indices`, as floats of `dtype`: an embedding of tokens in any
    /// shape. Indices are as for [`Tensor::index_select`].
    #[doc(alias = "embedding")]
    pub fn rows(&self, indices: &Tensor, dtype: DType) -> Result<Tensor> {
        if self.shape.len() != 2 {
            let reason = "a table of rows has two axes";
            return Err(invalid_shape(self.shape(), reason));
        }
        self.bytes.expect_indices(indices)?;
        let (op, flat) = (
            Op::QuantizedRows(self.format),
            indices.merged(0..indices.rank())?,
        );
        self.expand(&op, &[&self.bytes, &flat], &indices.dims(), dtype)
    }
}

impl fmt::Debug for QuantizedTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuantizedTensor")
            .field("shape", &self.dims())
            .field("format", &self.format)
            .field("device", self.device().name())
            .finish()
    }
}
