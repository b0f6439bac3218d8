//! Matmul and linear layers.

use super::elementwise::broadcast_dims;
use crate::linear_op::LinearOp;
use crate::lower::run;
use crate::op_error::{THIS_OP, shape_mismatch};
use crate::size::{Size, spliced};
use crate::tensor::DTypes;
use crate::{Activation, BlockFormat, QuantizedTensor, Result, Tensor};
use tensorport_core::{Op, broadcast_shapes};

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The matrix product over the last two axes. The axes before them broadcast, and a vector
    /// stands for one row on the left or one column on the right.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
    /// assert_eq!(x.matmul(&x.t()?)?.to_vec::<f32>()?, [14., 32., 32., 77.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.expect_like(other)?;
        self.expect(DTypes::Numbers)?;
        let mismatch = |rule| shape_mismatch(self.shape(), other.shape(), rule);
        let (left, right) = (self.layout.shape(), other.layout.shape());
        let inner = right.get(right.len().saturating_sub(2));
        if inner.is_none() || left.last() != inner {
            return Err(mismatch(
                "the left needs as many columns as the right has rows",
            ));
        }
        let (left_batch, right_batch) = match (left.len(), right.len()) {
            (_, 1) => return self.matmul(&other.unsqueeze(1)?)?.squeeze(-1),
            (1, _) => return self.unsqueeze(0)?.matmul(other)?.squeeze(-2),
            _ => (&left[..left.len() - 2], &right[..right.len() - 2]),
        };
        let batch = broadcast_shapes(THIS_OP, left_batch, right_batch)
            .map_err(|_| mismatch("the axes before the last two must broadcast"))?;
        match (self.symbolic_dims(), other.symbolic_dims()) {
            ([], []) => self.batched_matmul(other, left, right, &batch),
            _ => self.batched_matmul(
                other,
                &self.dims(),
                &other.dims(),
                &broadcast_dims(&batch, [self, other], 2),
            ),
        }
    }

    /// `lhs` and `rhs` are the operands' dims, and `batch` what their first axes broadcast to.
    fn batched_matmul<D: Size>(
        &self,
        other: &Self,
        lhs: &[D],
        rhs: &[D],
        batch: &[D],
    ) -> Result<Self> {
        let (lhs_matrix, rhs_matrix) = (&lhs[lhs.len() - 2..], &rhs[rhs.len() - 2..]);
        let with_batch = |matrix: &[D]| spliced(matrix, 0..0, batch);
        let (k, n) = (&lhs_matrix[1], &rhs_matrix[1]);
        let result = with_batch(&[lhs_matrix[0].clone(), n.clone()]);

        // One matmul with a large m is faster than a batch of them with the same rhs.
        let stacks = || {
            let (rows, k) = self.layout.shape().split_at(lhs.len() - 1);
            self.layout.is_contiguous()
                || matches!(
                    self.layout.reshape(&[rows.iter().product(), k[0]]),
                    Ok(Some(_))
                )
        };
        if rhs[..rhs.len() - 2].iter().all(|dim| *dim == 1.into()) && stacks() {
            let m = D::product(&lhs[..lhs.len() - 1]);
            let inputs = [
                &self.reshaped(&[m.clone(), k.clone()])?,
                &other.reshaped(rhs_matrix)?,
            ];
            return run(&Op::MatMul, &inputs, &[], &[m, n.clone()], self.dtype())?
                .reshaped(&result);
        }
        let inputs = [
            &self.expanded(&with_batch(lhs_matrix))?,
            &other.expanded(&with_batch(rhs_matrix))?,
        ];
        run(&Op::MatMul, &inputs, &[], &result, self.dtype())
    }

    /// `self · weightᵀ + bias` over the last axis, with floats `weight [out, in]` and `bias [out]`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
    /// let weight = Tensor::ones([1, 3], DType::F32, &device)?;
    /// assert_eq!(x.linear(&weight, None)?.to_vec::<f32>()?, [6., 15.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        self.expect_like(weight)?;
        self.linear_layer(weight, weight.layout.shape(), None, bias, None)
    }

    /// [`linear`](Self::linear) and then `activation`, in one pass where the device can.
    /// `compile` finds this form by itself.
    pub fn linear_activated(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        activation: Activation,
    ) -> Result<Self> {
        self.expect_like(weight)?;
        self.linear_layer(weight, weight.layout.shape(), None, bias, Some(activation))
    }

    /// [`linear`](Self::linear) with a quantised weight, which is never expanded as a whole.
    ///
    /// A device may round each run of up to 256 values of this tensor to 8 bits, and both operands
    /// to 16-bit floats.
    pub fn quantized_linear(&self, weight: &QuantizedTensor, bias: Option<&Self>) -> Result<Self> {
        self.expect_same_device(weight.bytes())?;
        self.linear_layer(
            &weight.bytes,
            &weight.shape,
            Some(weight.format()),
            bias,
            None,
        )
    }

    /// `shape` is that of `weight`, counted in weights.
    fn linear_layer(
        &self,
        weight: &Self,
        shape: &[usize],
        format: Option<BlockFormat>,
        bias: Option<&Self>,
        activation: Option<Activation>,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let mismatch = |rule| Err(shape_mismatch(self.shape(), shape, rule));
        let (Some((&k, rows)), &[n, width]) = (self.layout.shape().split_last(), shape) else {
            return mismatch("it takes [.., in] and [out, in]");
        };
        if k != width {
            return mismatch("their last sizes must be equal");
        }
        let x = self.merged(0..rows.len())?;
        let inputs: &[_] = match self.parameter(bias, n)? {
            Some(bias) => &[&x, weight, bias],
            None => &[&x, weight],
        };
        let op = LinearOp {
            format,
            bias: bias.is_some(),
            activation,
            residual: false,
        }
        .op();
        match (self.symbolic_dims(), weight.symbolic_dims()) {
            ([], []) => over_rows(&op, inputs, rows, n),
            _ => over_rows(&op, inputs, &self.dims()[..rows.len()], weight.dim_at(0)),
        }
    }

    /// Checks an optional weight or bias: a vector of `size` that is like this tensor.
    pub(super) fn parameter<'a>(
        &self,
        vector: Option<&'a Self>,
        size: usize,
    ) -> Result<Option<&'a Self>> {
        let Some(vector) = vector else {
            return Ok(None);
        };
        self.expect_like(vector)?;
        if vector.layout.shape() != [size] {
            return Err(shape_mismatch(
                &[size],
                vector.shape(),
                "a weight or a bias has one value for each feature",
            ));
        }
        Ok(Some(vector))
    }
}

/// Runs an op that gives `[m, n]`, and splits its `m` into `rows`.
fn over_rows<D: Size>(op: &Op, inputs: &[&Tensor], rows: &[D], n: D) -> Result<Tensor> {
    let y = run(
        op,
        inputs,
        &[],
        &[D::product(rows), n.clone()],
        inputs[0].dtype(),
    )?;
    y.reshaped(&spliced(&[n], 0..0, rows))
}
