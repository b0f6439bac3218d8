//! Matrix products.

use super::elementwise::broadcast_dims;
use crate::lower::run;
use crate::tensor::DTypes;
use crate::{Activation, Dim, Error, Result, Tensor};
use smallvec::{SmallVec, smallvec};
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
        self.expect_like("matmul", other)?;
        self.expect("matmul", DTypes::Numbers)?;
        let mismatch = |rule| Error::shape_mismatch("matmul", self.shape(), other.shape(), rule);
        let (left, right) = (self.layout.shape(), other.layout.shape());
        let inner = right.get(right.len().saturating_sub(2));
        if inner.is_none() || left.last() != inner {
            return Err(mismatch("the left needs as many columns as the right has rows"));
        }
        let (left_batch, right_batch) = match (left.len(), right.len()) {
            (_, 1) => return self.matmul(&other.unsqueeze(1)?)?.squeeze(-1),
            (1, _) => return self.unsqueeze(0)?.matmul(other)?.squeeze(-2),
            _ => (&left[..left.len() - 2], &right[..right.len() - 2]),
        };
        let batch = broadcast_shapes("matmul", left_batch, right_batch)
            .map_err(|_| mismatch("the axes before the last two must broadcast"))?;
        let batch = broadcast_dims(&batch, [self, other], 2);
        let (lhs, rhs) = (self.dims(), other.dims());
        let (lhs_matrix, (rhs_batch, rhs_matrix)) =
            (&lhs[left_batch.len()..], rhs.split_at(right_batch.len()));
        let with_batch = |matrix: &[Dim]| [&batch[..], matrix].concat();
        let result = with_batch(&[lhs_matrix[0].clone(), rhs_matrix[1].clone()]);

        // One matmul with a large m is faster than a batch of them with the same rhs.
        let stacked = [left[..left.len() - 1].iter().product(), left[left.len() - 1]];
        if rhs_batch.iter().all(|dim| dim.fixed() == Some(1))
            && self.layout.reshape(&stacked)?.is_some()
        {
            let inputs = [self.flatten(0, -2)?, other.reshaped(rhs_matrix)?];
            let dims = [inputs[0].dim_at(0), rhs_matrix[1].clone()];
            return run(&Op::MatMul, &inputs, &[], &dims, self.dtype())?.reshaped(&result);
        }
        let inputs = [
            self.broadcast_symbolic(&with_batch(lhs_matrix))?,
            other.broadcast_symbolic(&with_batch(rhs_matrix))?,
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
        self.linear_layer(weight, bias, None)
    }

    /// [`linear`](Self::linear) and then `activation`, in one pass where the device can.
    /// `compile` finds this form by itself.
    pub fn linear_activated(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        activation: Activation,
    ) -> Result<Self> {
        self.linear_layer(weight, bias, Some(activation))
    }

    fn linear_layer(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        activation: Option<Activation>,
    ) -> Result<Self> {
        self.expect("linear", DTypes::Floats)?;
        self.expect_like("linear", weight)?;
        let (Some((&k, rows)), &[n, width]) =
            (self.layout.shape().split_last(), weight.layout.shape())
        else {
            return Err(Error::shape_mismatch(
                "linear",
                self.shape(),
                weight.shape(),
                "it takes [.., in] and [out, in]",
            ));
        };
        if k != width {
            return Err(Error::shape_mismatch(
                "linear",
                self.shape(),
                weight.shape(),
                "their last sizes must be equal",
            ));
        }
        let (mut dims, last) = (self.dims(), rows.len());
        let m: Dim = dims[..last].iter().product();
        let x = self.reshaped(&[m.clone(), dims[last].clone()])?;
        let mut inputs: SmallVec<[_; 3]> = smallvec![x, weight.clone()];
        inputs.extend(self.parameter("linear", bias, n)?);
        let op = Op::Linear { bias: bias.is_some(), activation, residual: false };
        dims[last] = weight.dim_at(0);
        run(&op, &inputs, &[], &[m, weight.dim_at(0)], self.dtype())?.reshaped(&dims)
    }

    /// Checks an optional weight or bias: a vector of `size` that is like this tensor.
    pub(super) fn parameter(
        &self,
        op: &'static str,
        vector: Option<&Self>,
        size: usize,
    ) -> Result<Option<Self>> {
        let Some(vector) = vector else { return Ok(None) };
        self.expect_like(op, vector)?;
        if vector.layout.shape() != [size] {
            return Err(Error::shape_mismatch(
                op,
                &[size],
                vector.shape(),
                "a weight or a bias has one value for each feature",
            ));
        }
        Ok(Some(vector.clone()))
    }
}
