//! Linear layers on integers with scales and zero points, as ONNX quantises them.

use super::{map, map_reduce};
use crate::lower::run;
use crate::op_error::{invalid_argument, shape_mismatch};
use crate::size::spliced;
use crate::tensor::{DTypes, Inputs};
use crate::{DType, Dim, ReduceOp, Result, Tensor};
use tensorport_core::{Op, op::UnaryOp};

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// `(self - x_zero) · (weight - zero)ᵀ` over the last axis, exactly, as i32.
    ///
    /// This tensor and `weight [out, in]` are each u8 or i8, with zero points of their own dtype.
    /// `x_zero` broadcasts to this tensor's leading axes, and `zero` to `[out]`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[129u8, 126], [1, 2], &device)?;
    /// let weight = Tensor::from_slice(&[3i8, 4], [1, 2], &device)?;
    /// let x_zero = Tensor::full([], 128, DType::U8, &device)?;
    /// let zero = Tensor::zeros([], DType::I8, &device)?;
    /// assert_eq!(x.integer_linear(&x_zero, &weight, &zero)?.to_vec::<i32>()?, [-5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn integer_linear(&self, x_zero: &Self, weight: &Self, zero: &Self) -> Result<Self> {
        self.expect(DTypes::Bytes)?;
        self.expect_like(x_zero)?;
        let zero = self.zero_points_of(weight, zero)?;
        let rows = 0..self.rank() - 1;
        let x_zero = x_zero.expanded(&self.dims()[rows.clone()])?.merged(rows)?;
        self.layer(&Op::IntegerLinear, &[weight, &x_zero, &zero], DType::I32)
    }

    /// Quantises f32s to u8 with one scale, by which their range and 0 span the 256 codes. It gives
    /// the codes, the scale and the zero point, as ONNX's `DynamicQuantizeLinear` does.
    pub fn dynamic_quantize(&self) -> Result<(Self, Self, Self)> {
        self.expect(DTypes::F32)?;
        let axes = Vec::from_iter(0..self.rank());
        let extreme = |which| match self.layout.numel() {
            0 => Self::zeros([], DType::F32, self.device()),
            _ => map_reduce(which, &axes, &[self.into()], DType::F32, |x| x[0])?
                .reshaped(&[0usize; 0]),
        };
        let (low, high) = (extreme(ReduceOp::Min)?, extreme(ReduceOp::Max)?);
        let scale = map(&[&low, &high].map(Into::into), DType::F32, |x| {
            let range = x[1].max(0) - x[0].min(0);
            range.ne(0).select(range / 255, 1)
        })?;
        let zero = map(&[&low, &scale].map(Into::into), DType::U8, |x| {
            (-x[0] / x[1]).unary(UnaryOp::Round).max(0).min(255)
        })?;
        let codes = map(&[self, &scale, &zero].map(Into::into), DType::U8, |x| {
            let code = (x[0] / x[1]).unary(UnaryOp::Round) + x[2].cast(DType::F32);
            code.max(0).min(255)
        })?;
        Ok((codes, scale, zero))
    }

    /// `self · ((weight - zero) × scales)ᵀ + bias`, for f32s that are first
    /// [quantised](Self::dynamic_quantize), so that the sums are integers.
    ///
    /// `weight [out, in]` is u8 or i8. `zero`, of that dtype, and f32 `scales` broadcast to `[out]`.
    pub fn dynamic_quantized_linear(
        &self,
        weight: &Self,
        zero: &Self,
        scales: &Self,
        bias: Option<&Self>,
    ) -> Result<Self> {
        self.expect(DTypes::F32)?;
        self.expect_like(scales)?;
        let zero = self.zero_points_of(weight, zero)?;
        let scales = scales.expanded(&zero.dims())?;
        let mut operands = Inputs::from_slice(&[weight, &zero, &scales]);
        operands.extend(self.parameter(bias, weight.layout.shape()[0])?);
        let op = Op::DynamicQuantizedLinear {
            bias: bias.is_some(),
            activation: None,
            residual: false,
        };
        self.layer(&op, &operands, DType::F32)
    }

    /// `self · ((codes - zeros) × scales)ᵀ` in floats, for a weight that is never expanded as a whole.
    ///
    /// `codes` is u8 `[out, groups, bytes]`, and each byte holds codes of 2, 4 or 8 `bits`, the first
    /// in its lowest bits. `scales` and `zeros` broadcast to `[out, groups]`. They have this tensor's
    /// dtype, and `zeros` may also be u8.
    pub fn weight_only_linear(
        &self,
        codes: &Self,
        bits: usize,
        zeros: &Self,
        scales: &Self,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        self.expect_like(scales)?;
        codes.expect(DTypes::U8)?;
        self.expect_same_device(codes)?;
        [self, codes][usize::from(zeros.dtype() == DType::U8)].expect_like(zeros)?;
        if !matches!(bits, 2 | 4 | 8) {
            let reason = format!("a code has 2, 4 or 8 bits, not {bits}");
            return Err(invalid_argument(reason));
        }
        match (self.layout.shape(), codes.layout.shape()) {
            ([.., k], &[_, groups, bytes])
                if (groups * bytes).checked_mul(8 / bits) == Some(*k) => {}
            _ => {
                let rule =
                    "it takes [.., in], and [out, groups, bytes] with a code for each of `in`";
                return Err(shape_mismatch(self.shape(), codes.shape(), rule));
            }
        }
        let groups = &codes.dims()[..2];
        let operands = [codes, &scales.expanded(groups)?, &zeros.expanded(groups)?];
        self.layer(&Op::WeightOnlyLinear { bits }, &operands, self.dtype())
    }

    /// Checks an 8-bit weight for this tensor, and gives a zero point for each of its rows.
    fn zero_points_of(&self, weight: &Self, zero: &Self) -> Result<Self> {
        self.expect_same_device(weight)?;
        weight.expect(DTypes::Bytes)?;
        weight.expect_like(zero)?;
        match (self.layout.shape(), weight.layout.shape()) {
            ([.., k], [_, width]) if k == width => zero.expanded(&[weight.dim_at(0)]),
            _ => {
                let rule = "it takes [.., in] and [out, in]";
                Err(shape_mismatch(self.shape(), weight.shape(), rule))
            }
        }
    }

    /// Runs `op` on this tensor's rows and `operands`, of which the first is the weight.
    fn layer(&self, op: &Op, operands: &[&Self], dtype: DType) -> Result<Self> {
        let (rows, n) = (&self.dims()[..self.rank() - 1], operands[0].dim_at(0));
        let x = self.merged(0..rows.len())?;
        let dims: [Dim; 2] = [x.dim_at(0), n.clone()];
        run(op, &[&[&x], operands].concat(), &[], &dims, dtype)?.reshaped(&spliced(
            &[n],
            0..0,
            rows,
        ))
    }
}
