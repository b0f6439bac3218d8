//! The ops of float tensors.

/// The methods of `FloatTensorOps`.
#[macro_export]
macro_rules! float_ops {
    () => {
        common_ops!(float: FloatDType);
        numeric_ops!(float: FloatDType);

        arithmetic! { float_powf, float_powf_scalar_impl = pow; }

        ops! {
            float_into_int(x, dtype: IntDType) = x.to_dtype(ours(dtype)?);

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
            float_is_nan(x, _store: BoolDType) = x.isnan();
            float_is_inf(x, _store: BoolDType) = x.isinf();

            float_cross(x, y, dim: usize) = {
                let product = |first, second| x.roll(first, dim)?.mul(y.roll(second, dim)?);
                product(-1, 1)?.sub(product(1, -1)?)
            };

            float_grid_sample_2d(x, grid, options: GridSampleOptions) = {
                let (mode, padding) = (filter(&options.mode), grid_padding(options.padding_mode));
                x.grid_sample(&grid, grid_sample::mode(mode)?, padding, options.align_corners)
            };

            float_sum(x) = x.sum(..)?.unsqueeze(0);
            float_prod(x) = x.prod(..)?.unsqueeze(0);
            float_mean(x) = x.mean(..)?.unsqueeze(0);
            float_sum_dim(x, dim: usize) = x.sum_keepdim(dim);
            float_prod_dim(x, dim: usize) = x.prod_keepdim(dim);
            float_mean_dim(x, dim: usize) = x.mean_keepdim(dim);
            float_argmax(x, dim: usize, int: IntDType) = x.argmax_keepdim(dim)?.to_dtype(ours(int)?);
            float_argmin(x, dim: usize, int: IntDType) = x.argmin_keepdim(dim)?.to_dtype(ours(int)?);

            float_cumsum(x, dim: usize) = x.cumsum(dim);
            float_cumprod(x, dim: usize) = x.cumprod(dim);
            float_argsort(x, dim: usize, descending: bool, int: IntDType) = x.argsort(dim, descending)?.to_dtype(ours(int)?);
            float_argtopk(x, dim: usize, k: usize, int: IntDType) = x.topk(k, dim, true)?.1.to_dtype(ours(int)?);
        }

        fn float_sort_with_indices(
            x: Primitive,
            dim: usize,
            descending: bool,
            int: IntDType,
        ) -> (Primitive, Primitive) {
            apply_pair(x, |x| {
                let (values, positions) = x.sort(dim, descending)?;
                Ok((values, positions.to_dtype(ours(int)?)?))
            })
        }

        fn float_random(
            shape: Shape,
            how: Distribution,
            device: &Device,
            dtype: FloatDType,
        ) -> Primitive {
            create(device.clone().into(), |on| {
                random::floats(&shape, distribution(how), ours(dtype)?, on)
            })
        }
    };
}
