//! Burn's traits as tables of our ops, as far as its releases agree. An op that is listed neither
//! here nor in an adapter keeps Burn's definition in terms of the others.
//!
//! A table uses the names that the adapter imports: all of this crate's, Burn's types, the
//! functions of `conversions!`, and the adapter's own `Primitive` and `Device`.

mod bool;
mod convert;
mod float;
mod int;
mod layers;

pub use layers::Pair;

/// Defines ops that give one tensor. A parameter with no type is a tensor: Burn passes a
/// `Primitive`, and the body sees our `Tensor` and gives a `Result` of one.
#[macro_export]
macro_rules! ops {
    ($($name:ident($($arg:ident $(: $Type:ty)?),*) = $body:expr;)*) => {$(
        fn $name($($arg: ops!(@type $($Type)?)),*) -> Primitive {
            ops!(@apply [] [$($arg $(: $Type)?,)*] $body)
        }
    )*};
    (@type) => { Primitive };
    (@type $Type:ty) => { $Type };
    (@apply [$($tensor:ident)*] [$arg:ident, $($rest:tt)*] $body:expr) => {
        ops!(@apply [$($tensor)* $arg] [$($rest)*] $body)
    };
    (@apply $tensors:tt [$arg:ident: $Type:ty, $($rest:tt)*] $body:expr) => {
        ops!(@apply $tensors [$($rest)*] $body)
    };
    (@apply [$($tensor:ident)*] [] $body:expr) => {
        $crate::apply([$($tensor),*], |[$($tensor),*]| $body)
    };
}

/// Defines the ops that make, move and rearrange tensors, which are alike for each kind. Their names
/// begin with the kind, as `float_reshape` does.
#[macro_export]
macro_rules! common_ops {
    ($kind:ident: $DType:ty) => { $crate::paste! {
        fn [<$kind _from_data>](data: TensorData, device: &Device) -> Primitive {
            Primitive::from_data(data, device)
        }

        async fn [<$kind _into_data>](
            x: Primitive,
        ) -> Result<TensorData, ExecutionError> {
            x.into_data().map_err(execution_error)
        }

        fn [<$kind _to_device>](x: Primitive, device: &Device) -> Primitive {
            move_to(x, device.clone().into())
        }

        fn [<$kind _cat>](pieces: Vec<Primitive>, dim: usize) -> Primitive {
            $crate::apply_list(pieces, |pieces| Tensor::cat(&pieces, dim))
        }

        fn [<$kind _empty>](shape: Shape, device: &Device, dtype: $DType) -> Primitive {
            Self::[<$kind _zeros>](shape, device, dtype)
        }

        fn [<$kind _zeros>](shape: Shape, device: &Device, dtype: $DType) -> Primitive {
            create(device.clone().into(), |on| Tensor::zeros(&shape[..], ours(dtype)?, on))
        }

        fn [<$kind _ones>](shape: Shape, device: &Device, dtype: $DType) -> Primitive {
            create(device.clone().into(), |on| Tensor::ones(&shape[..], ours(dtype)?, on))
        }

        ops! {
            [<$kind _mask_where>](x, mask, value) = mask.where_cond(value, x);
            [<$kind _reshape>](x, shape: Shape) = x.reshape(&shape[..]);
            [<$kind _expand>](x, shape: Shape) = x.broadcast_to(&shape[..]);
            [<$kind _swap_dims>](x, first: usize, second: usize) = x.transpose(first, second);
            [<$kind _permute>](x, axes: &[usize]) = x.permute(axes);
            [<$kind _flip>](x, axes: &[usize]) = x.flip(axes);
            [<$kind _repeat_dim>](x, dim: usize, times: usize) = shape::repeat(&x, dim, times);
            [<$kind _unfold>](x, dim: usize, size: usize, step: usize) = shape::unfold(&x, dim, size, step);
            [<$kind _slice>](x, slices: &[Slice]) = shape::slice(&stepped(slices, &x)?, x);
            [<$kind _slice_assign>](x, slices: &[Slice], value) = shape::slice_assign(&stepped(slices, &x)?, x, &value);
            [<$kind _gather>](dim: usize, x, at) = x.gather(dim, &index::usable(&at)?);
            [<$kind _select>](x, dim: usize, at) = x.index_select(dim, &index::usable(&at)?);
        }
    }};
}

/// Defines the ops that are alike for floats and integers, with names such as `int_add`.
#[macro_export]
macro_rules! numeric_ops {
    ($kind:ident: $DType:ty) => { $crate::paste! {
        arithmetic! {
            [<$kind _add>], [<$kind _add_scalar>] = add;
            [<$kind _sub>], [<$kind _sub_scalar>] = sub;
            [<$kind _mul>], [<$kind _mul_scalar>] = mul;
            [<$kind _div>], [<$kind _div_scalar>] = div;
            [<$kind _remainder>], [<$kind _remainder_scalar>] = remainder;
        }

        comparisons! {
            [<$kind _equal>], [<$kind _equal_elem>] = eq;
            [<$kind _not_equal>], [<$kind _not_equal_elem>] = ne;
            [<$kind _greater>], [<$kind _greater_elem>] = gt;
            [<$kind _greater_equal>], [<$kind _greater_equal_elem>] = ge;
            [<$kind _lower>], [<$kind _lower_elem>] = lt;
            [<$kind _lower_equal>], [<$kind _lower_equal_elem>] = le;
        }

        ops! {
            [<$kind _cast>](x, dtype: $DType) = x.to_dtype(ours(dtype)?);
            [<$kind _neg>](x) = x.neg();
            [<$kind _abs>](x) = x.abs();
            [<$kind _sign>](x) = x.sign();
            [<$kind _clamp>](x, min: Scalar, max: Scalar) = x.clamp(scalar(min), scalar(max));
            [<$kind _clamp_min>](x, min: Scalar) = x.clamp_min(scalar(min));
            [<$kind _clamp_max>](x, max: Scalar) = x.clamp_max(scalar(max));
            [<$kind _mask_fill>](x, mask, value: Scalar) = x.masked_fill(&mask, scalar(value));
            [<$kind _matmul>](x, y) = x.matmul(&y);

            [<$kind _gather_nd>](x, at) = index::gather_nd(&x, &at);
            [<$kind _scatter_nd>](x, at, value, how: IndexingUpdateOp) = index::scatter_nd(x, &at, &value, combination(how));

            [<$kind _max>](x) = x.max(..)?.unsqueeze(0);
            [<$kind _min>](x) = x.min(..)?.unsqueeze(0);
            [<$kind _any>](x, _store: BoolDType) = x.any(..)?.unsqueeze(0);
            [<$kind _all>](x, _store: BoolDType) = x.all(..)?.unsqueeze(0);
            [<$kind _max_dim>](x, dim: usize) = x.max_keepdim(dim);
            [<$kind _min_dim>](x, dim: usize) = x.min_keepdim(dim);
            [<$kind _any_dim>](x, dim: usize, _store: BoolDType) = x.any_keepdim(dim);
            [<$kind _all_dim>](x, dim: usize, _store: BoolDType) = x.all_keepdim(dim);
            [<$kind _cummax>](x, dim: usize) = x.cummax(dim);
            [<$kind _cummin>](x, dim: usize) = x.cummin(dim);
            [<$kind _sort>](x, dim: usize, descending: bool) = Ok(x.sort(dim, descending)?.0);
            [<$kind _topk>](x, dim: usize, k: usize) = Ok(x.topk(k, dim, true)?.0);
        }

        fn [<$kind _full>](shape: Shape, value: Scalar, on: &Device, dtype: $DType) -> Primitive {
            create(on.clone().into(), |on| Tensor::full(&shape[..], scalar(value), ours(dtype)?, on))
        }
    }};
}

/// Defines each comparison with a tensor, and with a scalar.
#[macro_export]
macro_rules! comparisons {
    ($($name:ident, $with_scalar:ident = $op:ident;)*) => {
        ops! {$(
            $name(x, y, _store: BoolDType) = x.$op(y);
            $with_scalar(x, y: Scalar, _store: BoolDType) = x.$op(scalar(y));
        )*}
    };
}

/// Defines each binary op with a tensor, and with a scalar.
#[macro_export]
macro_rules! arithmetic {
    ($($name:ident, $with_scalar:ident = $op:ident;)*) => {
        ops! {$(
            $name(x, y) = x.$op(y);
            $with_scalar(x, y: Scalar) = x.$op(scalar(y));
        )*}
    };
}
