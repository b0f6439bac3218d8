//! Softmax and normalisation layers.

use super::map;
use crate::lower::run;
use crate::op_error::invalid_shape;
use crate::size::with_dims;
use crate::tensor::{DTypes, Inputs};
use crate::{Axis, Dim, Result, Scalar, Tensor};
use tensorport_core::Op;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// `eˣ / sum(eˣ)` along `axis`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let scores = Tensor::zeros([2, 4], DType::F32, &device)?;
    /// assert_eq!(scores.softmax(-1)?.to_vec::<f32>()?, [0.25; 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn softmax(&self, axis: impl Axis) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        self.along(self.axis(axis)?, &Op::Softmax { log: false })
    }

    /// The logarithm of [`softmax`](Self::softmax), which does not underflow.
    pub fn log_softmax(&self, axis: impl Axis) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        self.along(self.axis(axis)?, &Op::Softmax { log: true })
    }

    /// `(x - mean) / √(variance + epsilon) × weight + bias` along the last axis.
    pub fn layer_norm(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Result<Self> {
        self.normalise(true, weight, bias, epsilon)
    }

    /// `x / √(mean(x²) + epsilon) × weight` along the last axis.
    pub fn rms_norm(&self, weight: Option<&Self>, epsilon: f64) -> Result<Self> {
        self.normalise(false, weight, None, epsilon)
    }

    /// Normalises `[n, channels, ..]` over each of `groups` groups of channels, then scales and
    /// shifts each channel.
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let channels = self.size_at(self.axis(1)?);
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(invalid_shape(
                self.shape(),
                format!("its channels do not make {groups} groups"),
            ));
        }
        let dims = self.dims();
        let group = &dims[2..].iter().product::<Dim>() * &(channels / groups).into();
        let grouped = [dims[0].clone(), groups.into(), group];
        let wide = self
            .to_dtype(self.dtype().compute_dtype())?
            .reshaped(&grouped)?;
        let normal = wide.normalise(true, None, None, epsilon)?.reshaped(&dims)?;
        let (weight, bias) = (self.per_channel(weight, 1)?, self.per_channel(bias, 0)?);
        map(
            &[(&normal).into(), (&weight).into(), (&bias).into()],
            self.dtype(),
            |x| x[0] * x[1] + x[2],
        )
    }

    /// Batch norm as at inference: `(x - mean) / √(variance + epsilon) × weight + bias` for each
    /// channel of `[n, channels, ..]`.
    pub fn batch_norm(
        &self,
        mean: &Self,
        variance: &Self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let (mean, variance) = (
            self.per_channel(Some(mean), 0)?,
            self.per_channel(Some(variance), 1)?,
        );
        let (weight, bias) = (self.per_channel(weight, 1)?, self.per_channel(bias, 0)?);
        let args = [(&weight).into(), (&variance).into(), self.number(epsilon)];
        let scale = map(&args, self.dtype().compute_dtype(), |x| {
            x[0] / (x[1] + x[2]).sqrt()
        })?;
        let args = [self.into(), (&mean).into(), (&scale).into(), (&bias).into()];
        map(&args, self.dtype(), |x| (x[0] - x[1]) * x[2] + x[3])
    }

    /// A vector, or else `absent`, shaped to broadcast along axis 1.
    pub(crate) fn per_channel(&self, vector: Option<&Self>, absent: i32) -> Result<Self> {
        let (mut shape, axis) = (vec![1; self.rank()], self.axis(1)?);
        shape[axis] = self.size_at(axis);
        match self.parameter(vector, shape[axis])? {
            Some(vector) => vector.reshaped(&shape),
            None => Self::full([], absent, self.dtype(), self.device()),
        }
    }

    fn normalise(
        &self,
        centered: bool,
        weight: Option<&Self>,
        bias: Option<&Self>,
        epsilon: f64,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let width = self.layout.shape()[self.axis(-1)?];
        let inputs = [
            Some(self),
            self.parameter(weight, width)?,
            self.parameter(bias, width)?,
        ];
        let inputs: Inputs<'_> = inputs.into_iter().flatten().collect();
        let epsilon = Scalar::from(epsilon).cast(self.dtype().compute_dtype());
        let op = Op::Norm {
            centered,
            weight: weight.is_some(),
            bias: bias.is_some(),
        };
        with_dims!(self, |dims| run(
            &op,
            &inputs,
            &[epsilon],
            dims,
            self.dtype()
        ))
    }
}
