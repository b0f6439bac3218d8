//! The shared tables of ops, and the methods that only Burn 0.22 has.

use super::types::*;
use super::{Device, Primitive, Tensorport};
use burn_backend::distributed::{CollectiveTensor, DistributedOps, ReduceOperation};
use burn_backend::ops::{attention::attention_fallback, *};
use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{
    BoolDType, DeviceId, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice,
    TensorData,
};
use burn_signal::SignalOps;
// These five are named, because Burn has modules of the same names.
use tensorport_burn_ops::{attention, conv, ctc, grid_sample, pool, *};
use tensorport_runtime::{Error, Tensor};

impl FloatTensorOps<Self> for Tensorport {
    float_ops!();

    ops! {
        float_scatter(dim: usize, x, at, value, how: IndexingUpdateOp) = index::scatter(x, dim, &at, &value, combination(how));
        float_select_assign(x, dim: usize, at, value, how: IndexingUpdateOp) = index::select_assign(x, dim, &at, &value, combination(how));
    }

    fn float_topk_with_indices(
        x: Primitive,
        dim: usize,
        k: usize,
        int: IntDType,
    ) -> (Primitive, Primitive) {
        apply_pair(x, |x| {
            let (values, positions) = x.topk(k, dim, true)?;
            Ok((values, positions.to_dtype(ours(int)?)?))
        })
    }
}

impl IntTensorOps<Self> for Tensorport {
    int_ops!();

    ops! {
        int_scatter(dim: usize, x, at, value, how: IndexingUpdateOp) = index::scatter(x, dim, &at, &value, combination(how));
        int_select_assign(x, dim: usize, at, value, how: IndexingUpdateOp) = index::select_assign(x, dim, &at, &value, combination(how));
    }

    fn int_topk_with_indices(x: Primitive, dim: usize, k: usize) -> (Primitive, Primitive) {
        apply_pair(x, |x| {
            let (values, positions) = x.topk(k, dim, true)?;
            Ok((values, positions.to_dtype(index::dtype_for(x))?))
        })
    }
}

impl BoolTensorOps<Self> for Tensorport {
    bool_ops!();
}

impl ActivationOps<Self> for Tensorport {
    activation_ops!();
}

impl ModuleOps<Self> for Tensorport {
    module_ops!();

    ops! {
        batch_norm(x, gain, bias, mean, variance, eps: f64) = x.batch_norm(&mean, &variance, Some(&gain), Some(&bias), eps);
        adaptive_avg_pool3d(x, sizes: [usize; 3]) = resize::area(&x, &sizes);
        adaptive_avg_pool3d_backward(x, grad) = resize::area_gradient(&x, &grad);
    }

    fn max_pool2d_with_indices(
        x: Primitive,
        size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair,
        ceil: bool,
        int: IntDType,
    ) -> MaxPool2dWithIndices<Self> {
        let (output, indices) = apply_pair(x, |x| {
            pool::Pooling::new(x, [size, stride, padding, dilation], overhang(ceil))?
                .max_with_positions(x, ours(int)?)
        });
        MaxPool2dWithIndices { output, indices }
    }
}

impl SignalOps for Tensorport {
    fft_ops!();
}

impl TransactionOps<Self> for Tensorport {}

/// Burn's own definitions of these two panic, which would end the session.
impl DistributedOps<Self> for Tensorport {
    fn all_reduce(x: Primitive, _: ReduceOperation, _: Vec<DeviceId>) -> CollectiveTensor<Self> {
        let refusal = || Error::invalid_argument("all_reduce", "tensorport has no collective ops");
        CollectiveTensor::new(apply([x], |_| Err(refusal())))
    }

    fn sync_collective(_: &Device) {}
}
