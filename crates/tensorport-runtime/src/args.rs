//! The flexible arguments of tensor methods: axes, shapes, and tensors or scalars.

use crate::op_error::{THIS_OP, invalid_argument, invalid_shape};
use crate::{DType, Dim, Error, Result, Scalar, Tensor};
use smallvec::SmallVec;
use std::ops::RangeFull;

pub(crate) type Numbers = SmallVec<[usize; 6]>;

pub(crate) use sealed::Arg;

mod sealed {
    #[derive(Clone, Copy, derive_more::From)]
    pub enum Arg<'a> {
        #[from]
        Tensor(&'a crate::Tensor),
        Scalar(crate::Scalar),
    }

    pub trait Integer: Copy {
        fn wide(self) -> i64;
    }

    pub trait Integers {
        /// `None` stands for every axis.
        fn list(&self) -> Option<smallvec::SmallVec<[i64; 6]>>;
    }

    pub trait AsArg {
        fn as_arg(&self) -> Arg<'_>;
    }
}

/// One axis, as any integer. A negative one counts from the end.
pub trait Axis: sealed::Integer {}

/// One axis, several in an array, a slice or a `Vec`, or `..` for all.
pub trait Axes: sealed::Integers {}

/// Sizes in an array, a slice or a `Vec`. One may be -1, to stand for whatever is left.
pub trait NewShape: sealed::Integers {}

/// One number for every spatial axis, or an array, a slice or a `Vec` with one for each.
pub trait PerAxis: sealed::Integers {}

/// A tensor, or a number that adapts to the dtype of the tensor beside it.
pub trait TensorOrScalar: sealed::AsArg {}

macro_rules! integers {
    ($($T:ty),*) => {$(
        impl sealed::Integer for $T {
            fn wide(self) -> i64 {
                self.try_into().unwrap_or(i64::MAX)
            }
        }
        impl sealed::Integers for $T {
            fn list(&self) -> Option<SmallVec<[i64; 6]>> {
                [*self].list()
            }
        }
        impl Axis for $T {}
        impl Axes for $T {}
        impl PerAxis for $T {}
    )*};
}

integers!(i32, i64, isize, usize);

macro_rules! lists {
    ($([$($generics:tt)*] $List:ty),*) => {$(
        impl<T: Axis, $($generics)*> sealed::Integers for $List {
            fn list(&self) -> Option<SmallVec<[i64; 6]>> {
                Some(self.iter().map(|&value| value.wide()).collect())
            }
        }
        impl<T: Axis, $($generics)*> Axes for $List {}
        impl<T: Axis, $($generics)*> NewShape for $List {}
        impl<T: Axis, $($generics)*> PerAxis for $List {}
    )*};
}

lists!([const N: usize] [T; N], [const N: usize] &[T; N], [] &[T], [] Vec<T>, [] &Vec<T>);

impl sealed::Integers for RangeFull {
    fn list(&self) -> Option<SmallVec<[i64; 6]>> {
        None
    }
}

impl Axes for RangeFull {}

impl<T: Into<Scalar> + Copy> sealed::AsArg for T {
    fn as_arg(&self) -> Arg<'_> {
        Arg::Scalar((*self).into())
    }
}

impl sealed::AsArg for Tensor {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        Arg::Tensor(self)
    }
}

impl sealed::AsArg for &Tensor {
    #[inline]
    fn as_arg(&self) -> Arg<'_> {
        Arg::Tensor(self)
    }
}

impl<T: Into<Scalar> + Copy> TensorOrScalar for T {}
impl TensorOrScalar for Tensor {}
impl TensorOrScalar for &Tensor {}

impl Arg<'_> {
    /// `value` as a scalar of `dtype`.
    pub(crate) fn number(value: impl Into<Scalar>, dtype: DType) -> Self {
        Self::Scalar(value.into().cast(dtype))
    }
}

/// `value` as a `dtype`, or an error if an integer type would change it.
pub(crate) fn fit_scalar(value: Scalar, dtype: DType) -> Result<Scalar> {
    let fitted = value.cast(dtype);
    let same_sign = (fitted.get::<f64>() < 0.0) == (value.get::<f64>() < 0.0);
    let exact = match value.dtype().is_float() {
        true => fitted.get::<f64>() == value.get::<f64>(),
        false => same_sign && fitted.get::<u64>() == value.get::<u64>(),
    };
    if dtype.is_float() || exact {
        return Ok(fitted);
    }
    Err(invalid_argument(format!(
        "{dtype} cannot hold the scalar {value}"
    )))
}

/// The position that a possibly negative `index` stands for among `count`.
pub(crate) fn from_end(index: impl Axis, count: usize) -> Result<usize, i64> {
    let index = index.wide();
    let position = if index < 0 {
        index + count as i64
    } else {
        index
    };
    usize::try_from(position)
        .ok()
        .filter(|&position| position < count)
        .ok_or(index)
}

pub(crate) fn resolve_axis(axis: impl Axis, rank: usize) -> Result<usize> {
    from_end(axis, rank).map_err(|axis| Error::AxisOutOfRange {
        op: THIS_OP,
        axis,
        rank,
    })
}

/// The axes in the order given, each at most once.
pub(crate) fn resolve_axes(axes: impl Axes, rank: usize) -> Result<Numbers> {
    let Some(list) = axes.list() else {
        return Ok((0..rank).collect());
    };
    let mut resolved = Numbers::new();
    for axis in list {
        let axis = resolve_axis(axis, rank)?;
        if resolved.contains(&axis) {
            return Err(invalid_argument(format!("axis {axis} is named twice")));
        }
        resolved.push(axis);
    }
    Ok(resolved)
}

/// `shape` with its -1 worked out from the number of elements in `old`.
pub(crate) fn resolve_shape(
    shape: impl NewShape,
    old: &[usize],
) -> Result<(Numbers, Option<usize>)> {
    let sizes = shape.list().unwrap_or_default();
    let invalid = |why: &str| invalid_shape(old, format!("{sizes:?} {why}"));
    let mut known = sizes.iter().filter_map(|&size| usize::try_from(size).ok());
    let rest = match sizes
        .iter()
        .filter(|&&size| size < 0)
        .collect::<SmallVec<[_; 2]>>()[..]
    {
        [] => 0,
        [-1] => {
            let count: usize = old.iter().product();
            let known = known.try_fold(1, usize::checked_mul);
            let divisor = known.filter(|&known| known > 0 && count.is_multiple_of(known));
            count / divisor.ok_or_else(|| invalid("leaves no one size for the -1"))?
        }
        _ => return Err(invalid("may have one -1, and no other negative size")),
    };
    let inferred = sizes.iter().position(|&size| size < 0);
    Ok((
        sizes
            .iter()
            .map(|&size| size.try_into().unwrap_or(rest))
            .collect(),
        inferred,
    ))
}

/// A [`PerAxis`] that waits to learn how many axes there are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Setting(SmallVec<[i64; 6]>);

impl Setting {
    pub(crate) fn new(values: impl PerAxis) -> Self {
        Self(values.list().unwrap_or_default())
    }

    /// One value for each of `axes`, none below `least`.
    pub(crate) fn expand(&self, name: &str, axes: usize, least: i64) -> Result<Numbers> {
        // Small enough that sums and products of a few cannot overflow.
        let allowed = least..=i64::from(i32::MAX);
        if !self.0.iter().all(|value| allowed.contains(value)) {
            return Err(invalid_argument(format!(
                "{name} {:?} is outside {allowed:?}",
                self.0
            )));
        }
        match self.0[..] {
            [value] => Ok(smallvec::smallvec![value as usize; axes]),
            _ if self.0.len() == axes => Ok(self.0.iter().map(|&value| value as usize).collect()),
            _ => Err(invalid_argument(format!(
                "{name} {:?} is not for {axes} axes",
                self.0
            ))),
        }
    }
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The size of one axis.
    pub fn size(&self, axis: impl Axis) -> Result<usize> {
        Ok(self.size_at(self.axis(axis)?))
    }

    /// The size of one axis, which in a trace may depend on symbols.
    pub fn dim(&self, axis: impl Axis) -> Result<Dim> {
        Ok(self.dim_at(self.axis(axis)?))
    }

    pub(crate) fn axis(&self, axis: impl Axis) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }
}
