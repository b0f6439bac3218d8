//! The ops of float tensors.

use super::Tensorport;
use super::macros::{arithmetic, comparisons, ops, storage_ops};
use crate::dtype::{ours, scalar};
use crate::meaning::{grid_sample, index, random, shape};
use crate::{Device, Primitive};
use burn_backend::ops::{FloatTensorOps, GridSampleOptions};
use burn_backend::tensor::IndexingUpdateOp;
use burn_backend::{BoolDType, Distribution, FloatDType, IntDType, Scalar, Shape, Slice};
use tensorport_runtime::Tensor;

impl FloatTensorOps<Self> for Tensorport {
    storage_ops! { FloatDType:
        float_from_data, float_into_data, float_device, float_to_device, float_cat,
        float_empty = 0, float_zeros = 0, float_ones = 1
    }

    arithmetic! {
        float_add, float_add_scalar = add;
        float_sub, float_sub_scalar = sub;
        float_mul, float_mul_scalar = mul;
        float_div, float_div_scalar = div;
        float_remainder, float_remainder_scalar = remainder;
        float_powf, float_powf_scalar_impl = pow;
    }

    comparisons! {
        float_equal, float_equal_elem = eq;
        float_not_equal, float_not_equal_elem = ne;
        float_greater, float_greater_elem = gt;
        float_greater_equal, float_greater_equal_elem = ge;
        float_lower, float_lower_elem = lt;
        float_lower_equal, float_lower_equal_elem = le;
    }

    ops! {
        float_cast(x, dtype: FloatDType) = x.to_dtype(ours(dtype)?);
        float_into_int(x, dtype: IntDType) = x.to_dtype(ours(dtype)?);

        float_neg(x) = x.neg();
        float_abs(x) = x.abs();
        float_sign(x) = x.sign();
        float_recip(x) = x.reciprocal();
        float_sqrt(x) = x.sqrt();
        float_exp(x) = x.exp();
        float_log(x) = x.log();
        float_log1p(x) = x.log1p();
        float_erf(x) = x.erf();
        float_sin(x) = x.sin();
        float_cos(x) = x.cos();
        float_tan(x) = x.tan();
        float_sinh(x) = x.sinh();
        float_cosh(x) = x.cosh();
        float_tanh(x) = x.tanh();
        float_asin(x) = x.asin();
        float_acos(x) = x.acos();
        float_atan(x) = x.atan();
        float_asinh(x) = x.asinh();
        float_acosh(x) = x.acosh();
        float_atanh(x) = x.atanh();
        float_atan2(y, x) = y.atan2(x);
        float_round(x) = x.round();
        float_floor(x) = x.floor();
        float_ceil(x) = x.ceil();
        float_trunc(x) = x.trunc();
        float_clamp(x, min: Scalar, max: Scalar) = x.clamp(scalar(min), scalar(max));
        float_clamp_min(x, min: Scalar) = x.clamp_min(scalar(min));
        float_clamp_max(x, max: Scalar) = x.clamp_max(scalar(max));
        float_is_nan(x, _store: BoolDType) = x.isnan();
        float_is_inf(x, _store: BoolDType) = x.isinf();
        float_mask_where(x, mask, value) = mask.where_cond(value, x);
        float_mask_fill(x, mask, value: Scalar) = x.masked_fill(&mask, scalar(value));

        float_matmul(x, y) = x.matmul(&y);
        float_cross(x, y, dim: usize) = {
            let product = |first, second| x.roll(first, dim)?.mul(y.roll(second, dim)?);
            product(-1, 1)?.sub(product(1, -1)?)
        };

        float_reshape(x, shape: Shape) = x.reshape(&shape[..]);
        float_expand(x, shape: Shape) = x.broadcast_to(&shape[..]);
        float_swap_dims(x, first: usize, second: usize) = x.transpose(first, second);
        float_permute(x, axes: &[usize]) = x.permute(axes);
        float_flip(x, axes: &[usize]) = x.flip(axes);
        float_repeat_dim(x, dim: usize, times: usize) = shape::repeat(&x, dim, times);
        float_unfold(x, dim: usize, size: usize, step: usize) = shape::unfold(&x, dim, size, step);
        float_slice(x, slices: &[Slice]) = shape::slice(x, slices);
        float_slice_assign(x, slices: &[Slice], value) = shape::slice_assign(x, slices, &value);

        float_gather(dim: usize, x, at) = x.gather(dim, &index::usable(&at)?);
        float_select(x, dim: usize, at) = x.index_select(dim, &index::usable(&at)?);
        float_scatter_add(dim: usize, x, at, value) = x.scatter_add(dim, &index::usable(&at)?, &value);
        float_select_add(x, dim: usize, at, value) = x.index_add(dim, &index::usable(&at)?, &value);
        float_gather_nd(x, at) = index::gather_nd(&x, &at);
        float_scatter_nd(x, at, value, how: IndexingUpdateOp) = index::scatter_nd(x, &at, &value, how);
        float_grid_sample_2d(x, grid, options: GridSampleOptions) = grid_sample::sample(&x, &grid, &options);

        float_sum(x) = x.sum(..)?.unsqueeze(0);
        float_prod(x) = x.prod(..)?.unsqueeze(0);
        float_mean(x) = x.mean(..)?.unsqueeze(0);
        float_max(x) = x.max(..)?.unsqueeze(0);
        float_min(x) = x.min(..)?.unsqueeze(0);
        float_any(x, _store: BoolDType) = x.any(..)?.unsqueeze(0);
        float_all(x, _store: BoolDType) = x.all(..)?.unsqueeze(0);
        float_sum_dim(x, dim: usize) = x.sum_keepdim(dim);
        float_prod_dim(x, dim: usize) = x.prod_keepdim(dim);
        float_mean_dim(x, dim: usize) = x.mean_keepdim(dim);
        float_max_dim(x, dim: usize) = x.max_keepdim(dim);
        float_min_dim(x, dim: usize) = x.min_keepdim(dim);
        float_any_dim(x, dim: usize, _store: BoolDType) = x.any_keepdim(dim);
        float_all_dim(x, dim: usize, _store: BoolDType) = x.all_keepdim(dim);
        float_argmax(x, dim: usize, int: IntDType) = x.argmax_keepdim(dim)?.to_dtype(ours(int)?);
        float_argmin(x, dim: usize, int: IntDType) = x.argmin_keepdim(dim)?.to_dtype(ours(int)?);

        float_cumsum(x, dim: usize) = x.cumsum(dim);
        float_cumprod(x, dim: usize) = x.cumprod(dim);
        float_cummax(x, dim: usize) = x.cummax(dim);
        float_cummin(x, dim: usize) = x.cummin(dim);
        float_sort(x, dim: usize, descending: bool) = Ok(x.sort(dim, descending)?.0);
        float_argsort(x, dim: usize, descending: bool, int: IntDType) = x.argsort(dim, descending)?.to_dtype(ours(int)?);
        float_topk(x, dim: usize, k: usize) = Ok(x.topk(k, dim, true)?.0);
        float_argtopk(x, dim: usize, k: usize, int: IntDType) = x.topk(k, dim, true)?.1.to_dtype(ours(int)?);
    }

    fn float_sort_with_indices(
        x: Primitive,
        dim: usize,
        descending: bool,
        int: IntDType,
    ) -> (Primitive, Primitive) {
        x.pair(|x| {
            let (values, positions) = x.sort(dim, descending)?;
            Ok((values, positions.to_dtype(ours(int)?)?))
        })
    }

    fn float_full(shape: Shape, value: Scalar, device: &Device, dtype: FloatDType) -> Primitive {
        Primitive::create(device, |on| {
            Tensor::full(&shape[..], scalar(value), ours(dtype)?, on)
        })
    }

    fn float_random(
        shape: Shape,
        distribution: Distribution,
        device: &Device,
        dtype: FloatDType,
    ) -> Primitive {
        Primitive::create(device, |on| {
            random::floats(&shape, distribution, ours(dtype)?, on)
        })
    }
}
