//! The shared tables of ops, and the methods that only Burn 0.21 has.

use crate::types::*;
use crate::{Device, Primitive, Tensorport};
use burn_backend::ops::{attention::attention_fallback, *};
use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{
    BoolDType, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice,
    TensorData, get_device_settings,
};
// These five are named, because Burn has modules of the same names.
use tensorport_burn_ops::{attention, conv, ctc, grid_sample, pool, *};
use tensorport_runtime::Tensor;

impl FloatTensorOps<Self> for Tensorport {
    float_ops!();

    ops! {
        float_scatter_add(dim: usize, x, at, value) = x.scatter_add(dim, &index::usable(&at)?, &value);
        float_select_add(x, dim: usize, at, value) = x.index_add(dim, &index::usable(&at)?, &value);
    }

    fn float_device(x: &Primitive) -> Device {
        x.device()
    }
}

impl IntTensorOps<Self> for Tensorport {
    int_ops!();

    ops! {
        int_scatter_add(dim: usize, x, at, value) = x.scatter_add(dim, &index::usable(&at)?, &value);
        int_select_add(x, dim: usize, at, value) = x.index_add(dim, &index::usable(&at)?, &value);
    }

    fn int_device(x: &Primitive) -> Device {
        x.device()
    }
}

impl BoolTensorOps<Self> for Tensorport {
    bool_ops!();

    fn bool_device(x: &Primitive) -> Device {
        x.device()
    }
}

impl ActivationOps<Self> for Tensorport {
    activation_ops!();
}

impl ModuleOps<Self> for Tensorport {
    module_ops!();
    fft_ops!();

    fn max_pool2d_with_indices(
        x: Primitive,
        size: Pair,
        stride: Pair,
        padding: Pair,
        dilation: Pair,
        ceil: bool,
    ) -> MaxPool2dWithIndices<Self> {
        let int = get_device_settings::<Self>(&x.device()).int_dtype;
        let (output, indices) = apply_pair(x, |x| {
            pool::Pooling::new(x, [size, stride, padding, dilation], overhang(ceil))?
                .max_with_positions(x, ours(int)?)
        });
        MaxPool2dWithIndices { output, indices }
    }
}

impl TransactionOps<Self> for Tensorport {}
