//! The ops of `bool` tensors, for which adding is "or".

/// The methods of `BoolTensorOps`.
#[macro_export]
macro_rules! bool_ops {
    () => {
        common_ops!(bool: BoolDType);

        ops! {
            bool_into_int(x, dtype: IntDType) = x.to_dtype(ours(dtype)?);
            bool_into_float(x, dtype: FloatDType) = x.to_dtype(ours(dtype)?);

            bool_not(x) = x.logical_not();
            bool_and(x, y) = x.logical_and(y);
            bool_or(x, y) = x.logical_or(y);
            bool_equal(x, y) = x.eq(y);
            bool_not_equal(x, y) = x.ne(y);
            bool_equal_elem(x, y: Scalar) = x.eq(y.elem::<bool>());
            bool_mask_fill(x, mask, value: Scalar) = x.masked_fill(&mask, value.elem::<bool>());

            bool_scatter_or(dim: usize, x, at, value) = x.scatter_add(dim, &index::usable(&at)?, &value);
            bool_select_or(x, dim: usize, at, value) = x.index_add(dim, &index::usable(&at)?, &value);

            bool_any(x) = x.any(..)?.unsqueeze(0);
            bool_all(x) = x.all(..)?.unsqueeze(0);
            bool_any_dim(x, dim: usize) = x.any_keepdim(dim);
            bool_all_dim(x, dim: usize) = x.all_keepdim(dim);
        }

        async fn bool_argwhere(x: Primitive, int: IntDType) -> Primitive {
            apply([x], |[x]| x.nonzero()?.to_dtype(ours(int)?))
        }
    };
}
