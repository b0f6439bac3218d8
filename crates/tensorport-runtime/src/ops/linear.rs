//! Matrix products.

use crate::args::Dims;
use crate::dispatch::run;
use crate::tensor::DTypes;
use crate::{Activation, Error, Result, Tensor};
use smallvec::{SmallVec, smallvec};
use tensorport_core::{Op, broadcast_shapes};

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
        let inner = other.shape().get(other.rank().saturating_sub(2));
        if inner.is_none() || self.shape().last() != inner {
            return Err(mismatch("the left needs as many columns as the right has rows"));
        }
        let (left_batch, right_batch) = match (self.rank(), other.rank()) {
            (_, 1) => return self.matmul(&other.unsqueeze(1)?)?.squeeze(-1),
            (1, _) => return self.unsqueeze(0)?.matmul(other)?.squeeze(-2),
            (left, right) => (&self.shape()[..left - 2], &other.shape()[..right - 2]),
        };
        let batch = broadcast_shapes("matmul", left_batch, right_batch)
            .map_err(|_| mismatch("the axes before the last two must broadcast"))?;
        let [m, k, n] = [self.size(-2)?, self.size(-1)?, other.size(-1)?];
        let with_batch = |rows, columns| [&batch[..], &[rows, columns]].concat();

        // One tall product is faster than a batch of short ones with the same right side.
        let rows = left_batch.iter().product::<usize>() * m;
        if right_batch.iter().all(|&size| size == 1)
            && let Some(tall) = self.layout.reshape(&[rows, k])?
        {
            let inputs = [self.view(tall), other.reshaped(&[k, n])?];
            return run(&Op::MatMul, &inputs, &[], &[rows, n], self.dtype())?
                .reshaped(&with_batch(m, n));
        }
        let inputs = [self.broadcast_to(with_batch(m, k))?, other.broadcast_to(with_batch(k, n))?];
        run(&Op::MatMul, &inputs, &[], &with_batch(m, n), self.dtype())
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
        let (Some((&k, rows)), &[n, width]) = (self.shape().split_last(), weight.shape()) else {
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
        let m = rows.iter().product();
        let mut inputs: SmallVec<[_; 3]> = smallvec![self.reshaped(&[m, k])?, weight.clone()];
        inputs.extend(self.parameter("linear", bias, n)?);
        let op = Op::Linear { bias: bias.is_some(), activation, residual: false };
        let shape: Dims = rows.iter().copied().chain([n]).collect();
        run(&op, &inputs, &[], &[m, n], self.dtype())?.reshaped(&shape)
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
        if vector.shape() != [size] {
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
