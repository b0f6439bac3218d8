//! The linear layer of a mixture of experts.

use crate::lower::run;
use crate::op_error::shape_mismatch;
use crate::tensor::DTypes;
use crate::{BlockFormat, QuantizedTensor, Result, Tensor};
use tensorport_core::Op;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Sends each token through the experts that it picks:
    /// `out[t, s] = self[t, s] · weights[experts[t, s]]ᵀ`.
    ///
    /// This tensor is floats `[tokens, slots, in]`, or `[tokens, 1, in]` if a token's slots share
    /// their input. `weights` is `[count, out, in]`. `experts` is `[tokens, slots]`, and holds indices
    /// as for [`index_select`](Self::index_select).
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2.], [1, 1, 2], &device)?;
    /// let weights = Tensor::from_slice(&[1f32, 0., 0., 1., 1., 1.], [3, 1, 2], &device)?;
    /// let experts = Tensor::from_slice(&[2i32, 0], [1, 2], &device)?;
    /// assert_eq!(x.expert_linear(&weights, &experts)?.to_vec::<f32>()?, [3., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn expert_linear(&self, weights: &Self, experts: &Self) -> Result<Self> {
        self.expect_like(weights)?;
        self.through_experts(weights, weights.layout.shape(), None, experts)
    }

    /// [`expert_linear`](Self::expert_linear) with quantised weights, which may round as
    /// [`quantized_linear`](Self::quantized_linear) does.
    pub fn quantized_expert_linear(
        &self,
        weights: &QuantizedTensor,
        experts: &Self,
    ) -> Result<Self> {
        self.expect_same_device(weights.bytes())?;
        let format = Some(weights.format());
        self.through_experts(&weights.bytes, &weights.shape, format, experts)
    }

    /// `shape` is that of `weights`, counted in weights.
    fn through_experts(
        &self,
        weights: &Self,
        shape: &[usize],
        format: Option<BlockFormat>,
        experts: &Self,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        self.expect_indices(experts)?;
        let mismatch = |other, rule| Err(shape_mismatch(self.shape(), other, rule));
        let (&[tokens, slots, k], &[_, _, width]) = (self.layout.shape(), shape) else {
            return mismatch(shape, "it takes [tokens, slots, in] and [count, out, in]");
        };
        if k != width {
            return mismatch(shape, "their last sizes must be equal");
        }
        if !matches!(*experts.layout.shape(), [t, s] if t == tokens && [s, 1].contains(&slots)) {
            return mismatch(experts.shape(), "each token needs an expert for each slot");
        }
        let dims = |last| [experts.dim_at(0), experts.dim_at(1), last];
        let inputs = [&self.expanded(&dims(self.dim_at(2)))?, experts, weights];
        let result = dims(weights.dim_at(1));
        run(
            &Op::ExpertLinear { format },
            &inputs,
            &[],
            &result,
            self.dtype(),
        )
    }
}
