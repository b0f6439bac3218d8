//! The ops of integer tensors. Sums and products keep their operand's dtype, as in Burn.

/// The methods of `IntTensorOps`.
#[macro_export]
macro_rules! int_ops {
    () => {
        common_ops!(int: IntDType);
        numeric_ops!(int: IntDType);

        arithmetic! {
            int_powi, int_powi_scalar_impl = pow;
            bitwise_and, bitwise_and_scalar = bitwise_and;
            bitwise_or, bitwise_or_scalar = bitwise_or;
            bitwise_xor, bitwise_xor_scalar = bitwise_xor;
            bitwise_left_shift, bitwise_left_shift_scalar = bitwise_left_shift;
            bitwise_right_shift, bitwise_right_shift_scalar = bitwise_right_shift;
        }

        ops! {
            int_into_float(x, dtype: FloatDType) = x.to_dtype(ours(dtype)?);

            bitwise_not(x) = x.bitwise_not();

            int_sum(x) = x.sum(..)?.to_dtype(x.dtype())?.unsqueeze(0);
            int_prod(x) = x.prod(..)?.to_dtype(x.dtype())?.unsqueeze(0);
            int_mean(x) = x.sum(..)?.div(x.numel() as u64)?.to_dtype(x.dtype())?.unsqueeze(0);
            int_sum_dim(x, dim: usize) = x.sum_keepdim(dim)?.to_dtype(x.dtype());
            int_prod_dim(x, dim: usize) = x.prod_keepdim(dim)?.to_dtype(x.dtype());
            int_mean_dim(x, dim: usize) = x.sum_keepdim(dim)?.div(x.size(dim)? as u64)?.to_dtype(x.dtype());
            int_argmax(x, dim: usize) = x.argmax_keepdim(dim)?.to_dtype(index::dtype_for(&x));
            int_argmin(x, dim: usize) = x.argmin_keepdim(dim)?.to_dtype(index::dtype_for(&x));

            int_cumsum(x, dim: usize) = x.cumsum(dim)?.to_dtype(x.dtype());
            int_cumprod(x, dim: usize) = x.cumprod(dim)?.to_dtype(x.dtype());
            int_argsort(x, dim: usize, descending: bool) = x.argsort(dim, descending)?.to_dtype(index::dtype_for(&x));
            int_argtopk(x, dim: usize, k: usize) = x.topk(k, dim, true)?.1.to_dtype(index::dtype_for(&x));
        }

        fn int_sort_with_indices(x: Primitive, dim: usize, descending: bool) -> (Primitive, Primitive) {
            apply_pair(x, |x| {
                let (values, positions) = x.sort(dim, descending)?;
                Ok((values, positions.to_dtype(index::dtype_for(x))?))
            })
        }

        fn int_arange_step(
            range: std::ops::Range<i64>,
            step: usize,
            device: &Device,
            dtype: IntDType,
        ) -> Primitive {
            // A range that runs backward is empty, and no error.
            let (end, step) = (
                range.end.max(range.start),
                step.try_into().unwrap_or(i64::MAX),
            );
            create(device.clone().into(), |on| {
                Tensor::arange(range.start, end, step, ours(dtype)?, on)
            })
        }

        fn int_random(
            shape: Shape,
            how: Distribution,
            device: &Device,
            dtype: IntDType,
        ) -> Primitive {
            create(device.clone().into(), |on| {
                random::integers(&shape, distribution(how), ours(dtype)?, on)
            })
        }
    };
}
