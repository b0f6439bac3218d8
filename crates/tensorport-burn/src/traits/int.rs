//! The ops of integer tensors. Sums and products keep their operand's dtype, as in Burn.

use super::Tensorport;
use super::macros::{arithmetic, comparisons, ops, storage_ops};
use crate::dtype::{ours, scalar};
use crate::meaning::{index, random, shape};
use crate::{Device, Primitive};
use burn_backend::ops::IntTensorOps;
use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{BoolDType, Distribution, FloatDType, IntDType, Scalar, Shape, Slice};
use std::ops::Range;
use tensorport_runtime::Tensor;

impl IntTensorOps<Self> for Tensorport {
    storage_ops! { IntDType:
        int_from_data, int_into_data, int_device, int_to_device, int_cat,
        int_empty = 0, int_zeros = 0, int_ones = 1
    }

    arithmetic! {
        int_add, int_add_scalar = add;
        int_sub, int_sub_scalar = sub;
        int_mul, int_mul_scalar = mul;
        int_div, int_div_scalar = div;
        int_remainder, int_remainder_scalar = remainder;
        int_powi, int_powi_scalar_impl = pow;
        bitwise_and, bitwise_and_scalar = bitwise_and;
        bitwise_or, bitwise_or_scalar = bitwise_or;
        bitwise_xor, bitwise_xor_scalar = bitwise_xor;
        bitwise_left_shift, bitwise_left_shift_scalar = bitwise_left_shift;
        bitwise_right_shift, bitwise_right_shift_scalar = bitwise_right_shift;
    }

    comparisons! {
        int_equal, int_equal_elem = eq;
        int_not_equal, int_not_equal_elem = ne;
        int_greater, int_greater_elem = gt;
        int_greater_equal, int_greater_equal_elem = ge;
        int_lower, int_lower_elem = lt;
        int_lower_equal, int_lower_equal_elem = le;
    }

    ops! {
        int_cast(x, dtype: IntDType) = x.to_dtype(ours(dtype)?);
        int_into_float(x, dtype: FloatDType) = x.to_dtype(ours(dtype)?);

        int_neg(x) = x.neg();
        int_abs(x) = x.abs();
        int_sign(x) = x.sign();
        bitwise_not(x) = x.bitwise_not();
        int_clamp(x, min: Scalar, max: Scalar) = x.clamp(scalar(min), scalar(max));
        int_clamp_min(x, min: Scalar) = x.clamp_min(scalar(min));
        int_clamp_max(x, max: Scalar) = x.clamp_max(scalar(max));
        int_mask_where(x, mask, value) = mask.where_cond(value, x);
        int_mask_fill(x, mask, value: Scalar) = x.masked_fill(&mask, scalar(value));
        int_matmul(x, y) = x.matmul(&y);

        int_reshape(x, shape: Shape) = x.reshape(&shape[..]);
        int_expand(x, shape: Shape) = x.broadcast_to(&shape[..]);
        int_swap_dims(x, first: usize, second: usize) = x.transpose(first, second);
        int_permute(x, axes: &[usize]) = x.permute(axes);
        int_flip(x, axes: &[usize]) = x.flip(axes);
        int_repeat_dim(x, dim: usize, times: usize) = shape::repeat(&x, dim, times);
        int_unfold(x, dim: usize, size: usize, step: usize) = shape::unfold(&x, dim, size, step);
        int_slice(x, slices: &[Slice]) = shape::slice(x, slices);
        int_slice_assign(x, slices: &[Slice], value) = shape::slice_assign(x, slices, &value);

        int_gather(dim: usize, x, at) = x.gather(dim, &index::usable(&at)?);
        int_select(x, dim: usize, at) = x.index_select(dim, &index::usable(&at)?);
        int_scatter_add(dim: usize, x, at, value) = x.scatter_add(dim, &index::usable(&at)?, &value);
        int_select_add(x, dim: usize, at, value) = x.index_add(dim, &index::usable(&at)?, &value);
        int_gather_nd(x, at) = index::gather_nd(&x, &at);
        int_scatter_nd(x, at, value, how: IndexingUpdateOp) = index::scatter_nd(x, &at, &value, how);

        int_sum(x) = x.sum(..)?.to_dtype(x.dtype())?.unsqueeze(0);
        int_prod(x) = x.prod(..)?.to_dtype(x.dtype())?.unsqueeze(0);
        int_mean(x) = x.sum(..)?.div(x.numel() as u64)?.to_dtype(x.dtype())?.unsqueeze(0);
        int_max(x) = x.max(..)?.unsqueeze(0);
        int_min(x) = x.min(..)?.unsqueeze(0);
        int_any(x, _store: BoolDType) = x.any(..)?.unsqueeze(0);
        int_all(x, _store: BoolDType) = x.all(..)?.unsqueeze(0);
        int_sum_dim(x, dim: usize) = x.sum_keepdim(dim)?.to_dtype(x.dtype());
        int_prod_dim(x, dim: usize) = x.prod_keepdim(dim)?.to_dtype(x.dtype());
        int_mean_dim(x, dim: usize) = x.sum_keepdim(dim)?.div(x.size(dim)? as u64)?.to_dtype(x.dtype());
        int_max_dim(x, dim: usize) = x.max_keepdim(dim);
        int_min_dim(x, dim: usize) = x.min_keepdim(dim);
        int_any_dim(x, dim: usize, _store: BoolDType) = x.any_keepdim(dim);
        int_all_dim(x, dim: usize, _store: BoolDType) = x.all_keepdim(dim);
        int_argmax(x, dim: usize) = x.argmax_keepdim(dim)?.to_dtype(index::dtype_for(&x));
        int_argmin(x, dim: usize) = x.argmin_keepdim(dim)?.to_dtype(index::dtype_for(&x));

        int_cumsum(x, dim: usize) = x.cumsum(dim)?.to_dtype(x.dtype());
        int_cumprod(x, dim: usize) = x.cumprod(dim)?.to_dtype(x.dtype());
        int_cummax(x, dim: usize) = x.cummax(dim);
        int_cummin(x, dim: usize) = x.cummin(dim);
        int_sort(x, dim: usize, descending: bool) = Ok(x.sort(dim, descending)?.0);
        int_argsort(x, dim: usize, descending: bool) = x.argsort(dim, descending)?.to_dtype(index::dtype_for(&x));
        int_topk(x, dim: usize, k: usize) = Ok(x.topk(k, dim, true)?.0);
        int_argtopk(x, dim: usize, k: usize) = x.topk(k, dim, true)?.1.to_dtype(index::dtype_for(&x));
    }

    fn int_sort_with_indices(x: Primitive, dim: usize, descending: bool) -> (Primitive, Primitive) {
        x.pair(|x| {
            let (values, positions) = x.sort(dim, descending)?;
            Ok((values, positions.to_dtype(index::dtype_for(x))?))
        })
    }

    fn int_full(shape: Shape, value: Scalar, device: &Device, dtype: IntDType) -> Primitive {
        Primitive::create(device, |on| {
            Tensor::full(&shape[..], scalar(value), ours(dtype)?, on)
        })
    }

    fn int_arange_step(
        range: Range<i64>,
        step: usize,
        device: &Device,
        dtype: IntDType,
    ) -> Primitive {
        // A range that runs backward is empty, and no error.
        let (end, step) = (
            range.end.max(range.start),
            step.try_into().unwrap_or(i64::MAX),
        );
        Primitive::create(device, |on| {
            Tensor::arange(range.start, end, step, ours(dtype)?, on)
        })
    }

    fn int_random(
        shape: Shape,
        distribution: Distribution,
        device: &Device,
        dtype: IntDType,
    ) -> Primitive {
        Primitive::create(device, |on| {
            random::integers(&shape, distribution, ours(dtype)?, on)
        })
    }
}
