//! Reductions over one axis, several, or all.

use super::elementwise::{Operands, broadcast_dims, common_shape, map};
use crate::args::{Arg, Numbers, resolve_axes};
use crate::formula::{Formula, program};
use crate::lower::run;
use crate::op_error::invalid_shape;
use crate::tensor::{DTypes, Inputs};
use crate::{Axes, DType, Dims, ReduceOp, Result, Scalar, Tensor};
use smallvec::SmallVec;
use tensorport_core::Op;
use tensorport_core::op::Step;

/// Reduces `axes` of `formula` over `args`, as a `dtype`. The axes stay, with size 1.
pub(crate) fn map_reduce(
    op: ReduceOp,
    axes: &[usize],
    args: &[Arg<'_>],
    dtype: DType,
    formula: Formula,
) -> Result<Tensor> {
    let mut operands = Operands::default();
    let (tensors, scalars) = operands.split(args);
    let mut dims = broadcast_dims(&common_shape(tensors)?, tensors.iter().copied(), 0);
    let mut inputs = SmallVec::<[Tensor; 3]>::new();
    for tensor in tensors {
        inputs.push(tensor.expanded(&dims)?);
    }
    let (order, rows) = reduced_last(&inputs[0], axes);
    if !order.is_sorted() {
        for input in &mut inputs {
            *input = input.permuted(&order)?;
        }
    }
    axes.iter().for_each(|&axis| dims[axis] = 1.into());

    let program = program(formula, args, 0, dtype)?;
    let op = match program.steps() {
        [(Step::Input(0), _)] => Op::Reduce {
            op,
            axes: axes.len(),
        },
        _ => Op::MapReduce {
            program,
            op,
            axes: axes.len(),
        },
    };
    run(&op, &Inputs::from_iter(&inputs), scalars, &rows, dtype)?.reshaped(&dims)
}

/// An order of axes that ends with `axes`, as they lie in memory, and the sizes of the others.
fn reduced_last(x: &Tensor, axes: &[usize]) -> (Numbers, Dims) {
    let mut order: Numbers = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect();
    let rows: Dims = order.iter().map(|&axis| x.dim_at(axis)).collect();
    order.extend_from_slice(axes);
    let strides = x.layout.strides();
    order[rows.len()..].sort_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));
    (order, rows)
}

/// Defines a reduction and its `_keepdim` form, from a function that keeps the axes.
macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident, $keepdim:ident = $reduce:expr;)*) => {
        #[tensorport_macros::tensor_ops]
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, axes: impl Axes) -> Result<Self> {
                let axes = resolve_axes(axes, self.rank())?;
                self.$keepdim(&axes[..])?.squeezed(&axes)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), with the axes kept at size 1.")]
            pub fn $keepdim(&self, axes: impl Axes) -> Result<Self> {
                let reduce: fn(&Self, &[usize]) -> Result<Self> = $reduce;
                reduce(self, &resolve_axes(axes, self.rank())?)
            }
        )*}
    };
}

reductions! {
    /// The sum. That of `bool` or of integers is an i64, but that of u64 a u64.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
    /// assert_eq!(x.sum(-1)?.to_vec::<f32>()?, [6., 15.]);
    /// assert_eq!(x.sum(..)?.item::<f32>()?, 21.);
    /// # Ok::<(), Error>(())
    /// ```
    sum, sum_keepdim = |x, axes| x.reduce(ReduceOp::Sum, axes, total_dtype(x.dtype()));
    /// The product, in the dtype that [`sum`](Self::sum) gives.
    prod, prod_keepdim = |x, axes| x.reduce(ReduceOp::Product, axes, total_dtype(x.dtype()));
    /// The largest value, or NaN if any is. An empty axis is an error.
    #[doc(alias = "amax")]
    max, max_keepdim = |x, axes| x.non_empty(axes)?.reduce(ReduceOp::Max, axes, x.dtype());
    /// The smallest value, or NaN if any is. An empty axis is an error.
    #[doc(alias = "amin")]
    min, min_keepdim = |x, axes| x.non_empty(axes)?.reduce(ReduceOp::Min, axes, x.dtype());
    /// Whether any value is not zero.
    any, any_keepdim = |x, axes| x.reduce(ReduceOp::Max, axes, DType::Bool);
    /// Whether no value is zero.
    all, all_keepdim = |x, axes| x.reduce(ReduceOp::Min, axes, DType::Bool);
    /// The mean of floats.
    mean, mean_keepdim = |x, axes| x.mean_as(axes, x.dtype());
    /// The unbiased variance of floats, which divides by one less than their number.
    var, var_keepdim = |x, axes| x.variance(axes, 1, false);
    /// The square root of [`var`](Self::var).
    std, std_keepdim = |x, axes| x.variance(axes, 1, true);
    /// The Euclidean length of floats.
    norm, norm_keepdim = |x, axes| {
        x.expect(DTypes::Floats)?;
        let squares = map_reduce(ReduceOp::Sum, axes, &[x.into()], x.dtype().compute_dtype(), |x| x[0] * x[0])?;
        map(&[(&squares).into()], x.dtype(), |x| x[0].sqrt())
    };
    /// `ln(sum(eˣ))`, which does not overflow.
    logsumexp, logsumexp_keepdim = |x, axes| {
        x.expect(DTypes::Floats)?;
        let wide = x.dtype().compute_dtype();
        // A graph refuses a plain maximum of nothing, which here is -∞.
        let largest = map_reduce(ReduceOp::Max, axes, &[x.into()], wide, |x| x[0].abs().lt(f64::INFINITY).select(x[0], f64::NEG_INFINITY))?;
        let shift = map(&[(&largest).into()], wide, |x| x[0].abs().lt(f64::INFINITY).select(x[0], 0))?;
        let sum = map_reduce(ReduceOp::Sum, axes, &[x.into(), (&shift).into()], wide, |x| (x[0] - x[1]).exp())?;
        map(&[(&sum).into(), (&shift).into()], x.dtype(), |x| x[0].log() + x[1])
    };
    /// The i64 position of the first NaN, else of the first largest value. Over several axes it
    /// counts through them in row-major order.
    argmax, argmax_keepdim = |x, axes| x.non_empty(axes)?.arg_reduce(true, axes);
    /// As [`argmax`](Self::argmax), for the smallest value.
    argmin, argmin_keepdim = |x, axes| x.non_empty(axes)?.arg_reduce(false, axes);
}

/// The dtype of a sum or a product, which is wide so that counting cannot wrap.
pub(super) fn total_dtype(dtype: DType) -> DType {
    if dtype.is_float() || dtype == DType::U64 {
        dtype
    } else {
        DType::I64
    }
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The variance of floats, divided by their number less `correction`: 0 gives the biased one.
    pub fn var_with_correction(&self, axes: impl Axes, correction: usize) -> Result<Self> {
        let axes = resolve_axes(axes, self.rank())?;
        self.variance(&axes, correction, false)?.squeezed(&axes)
    }

    /// Casts to `dtype` and reduces `axes`, which stay with size 1.
    pub(crate) fn reduce(&self, op: ReduceOp, axes: &[usize], dtype: DType) -> Result<Self> {
        map_reduce(op, axes, &[self.into()], dtype, |x| {
            match x.stored(0).dtype == x.result_dtype() {
                true => x.stored(0),
                false => x[0],
            }
        })
    }

    fn count(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.size_at(axis)).product()
    }

    fn non_empty(&self, axes: &[usize]) -> Result<&Self> {
        let is_empty = |&&axis: &&usize| match self.dim_at(axis).is_positive() {
            true => self.layout.shape()[axis] == 0,
            false => self.size_at(axis) == 0,
        };
        match axes.iter().find(is_empty) {
            Some(axis) => Err(invalid_shape(self.shape(), format!("axis {axis} is empty"))),
            None => Ok(self),
        }
    }

    /// The mean as a `dtype`. The sum is never a half, which could overflow.
    pub(crate) fn mean_as(&self, axes: &[usize], dtype: DType) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let sum = self.reduce(ReduceOp::Sum, axes, self.dtype().compute_dtype())?;
        map(
            &[(&sum).into(), self.number(self.count(axes) as f64)],
            dtype,
            |x| x[0] / x[1],
        )
    }

    /// The variance, or its `root`.
    fn variance(&self, axes: &[usize], correction: usize, root: bool) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let (order, rows) = reduced_last(self, axes);
        let divisor = Scalar::from(self.count(axes).saturating_sub(correction) as f64);
        let divisor = divisor.cast(self.dtype().compute_dtype());
        let (op, input) = (
            Op::Variance {
                axes: axes.len(),
                root,
            },
            self.permuted(&order)?,
        );
        run(&op, &[&input], &[divisor], &rows, self.dtype())?.reshaped(&self.reduced_shape(axes))
    }

    fn reduced_shape(&self, axes: &[usize]) -> Dims {
        let mut dims = self.dims();
        axes.iter().for_each(|&axis| dims[axis] = 1.into());
        dims
    }

    fn arg_reduce(&self, largest: bool, axes: &[usize]) -> Result<Self> {
        let (mut order, reduced): (Numbers, Numbers) =
            (0..self.rank()).partition(|axis| !axes.contains(axis));
        let count = Vec::from_iter(axes.iter().map(|&axis| self.dim_at(axis)))
            .iter()
            .product();
        let rows: Dims = order.iter().map(|&axis| self.dim_at(axis)).collect();
        order.extend(reduced);
        let input = self
            .permuted(&order)?
            .reshaped(&[&rows[..], &[count]].concat())?;
        run(
            &Op::ArgReduce { largest },
            &[&input],
            &[],
            &rows,
            DType::I64,
        )?
        .reshaped(&self.reduced_shape(axes))
    }
}
