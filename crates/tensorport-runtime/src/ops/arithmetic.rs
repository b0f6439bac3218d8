//! Arithmetic. Binary ops broadcast, and take a tensor of the same dtype or a scalar.

use super::elementwise::{binary_ops, map, unary_ops};
use crate::formula::{Expr, PRODUCT, SUM};
use crate::tensor::DTypes;
use crate::{Result, Tensor, TensorOrScalar};

binary_ops! { wrapping_partner:
    /// `self + other`. Integers wrap, and for `bool` it is "or".
    add: All = SUM;
    /// `self - other`. Integers wrap.
    sub: Numbers = |x| x[0] - x[1];
    /// `other - self`.
    rsub: Numbers = |x| x[1] - x[0];
    /// `self × other`. Integers wrap, and for `bool` it is "and".
    mul: All = PRODUCT;
}

binary_ops! { partner:
    /// `self / other`. Integers round toward zero, and give 0 when divided by zero.
    div: Numbers = |x| x[0] / x[1];
    /// `other / self`.
    rdiv: Numbers = |x| x[1] / x[0];
    /// `self / other`, rounded toward -∞.
    floor_divide: Numbers = |x| floor_divide(x[0], x[1]);
    /// The remainder with the sign of `other`, as Python's `%`.
    remainder: Numbers = |x| {
        let rest = x[0] % x[1];
        has_other_sign(rest, x[1]).select(rest + x[1], rest)
    };
    /// The remainder with the sign of `self`, as Rust's `%`.
    fmod: Numbers = |x| x[0] % x[1];
    /// `self` to the power `other`. A negative power of an integer other than ±1 is 0.
    pow: Numbers = |x| x[0].pow(x[1]);
    /// The larger of the two, or NaN if either is.
    maximum: All = |x| x[0].max(x[1]);
    /// The smaller of the two, or NaN if either is.
    minimum: All = |x| x[0].min(x[1]);
    /// Raises what is below `other` to it. NaN stays.
    clamp_min: Numbers = |x| x[0].max(x[1]);
    /// Lowers what is above `other` to it. NaN stays.
    clamp_max: Numbers = |x| x[0].min(x[1]);
    /// The angle of the point `(other, self)`, in radians.
    atan2: Floats = |x| x[0].atan2(x[1]);
}

unary_ops! {
    /// `-self`. Integers wrap.
    neg: Numbers = |x| -x[0];
    /// The absolute value. The lowest integer wraps to itself.
    abs: Numbers = |x| x[0].abs();
    /// -1, 0 or 1. NaN gives 0.
    sign: Numbers = |x| x[0].gt(0).cast(x[0].dtype) - x[0].lt(0).cast(x[0].dtype);
    /// `self × self`.
    square: Numbers = |x| x[0] * x[0];
    /// `1 / self`.
    reciprocal: Floats = |x| x[0].recip();
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Limits the values to `min..=max`, or to `max` where that is the lower. NaN stays.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
    /// assert_eq!(x.clamp(2, 4)?.to_vec::<f32>()?, [2., 2., 3., 4., 4., 4.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn clamp(&self, min: impl TensorOrScalar, max: impl TensorOrScalar) -> Result<Self> {
        self.expect(DTypes::Numbers)?;
        let (min, max) = (self.partner(min.as_arg())?, self.partner(max.as_arg())?);
        map(&[self.into(), min, max], self.dtype(), |x| {
            x[0].max(x[1]).min(x[2])
        })
    }

    /// `self + weight × (end - self)`, exact at both ends.
    pub fn lerp(&self, end: &Self, weight: impl TensorOrScalar) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let (end, weight) = (self.partner(end.into())?, self.partner(weight.as_arg())?);
        map(&[self.into(), end, weight], self.dtype(), |x| {
            let distance = x[1] - x[0];
            x[2].lt(0.5)
                .select(x[0] + x[2] * distance, x[1] + (x[2] - 1.0) * distance)
        })
    }
}

/// Whether a remainder that is not zero differs in sign from its divisor.
fn has_other_sign<'a>(rest: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    rest.ne(0) & (rest.lt(0) ^ divisor.lt(0))
}

fn floor_divide<'a>(dividend: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    let rest = dividend % divisor;
    let rounded_up = has_other_sign(rest, divisor).cast(rest.dtype);
    if !rest.dtype.is_float() {
        return dividend / divisor - rounded_up;
    }
    // From the exact remainder, because the plain quotient may round up to a whole number.
    let quotient = (dividend - rest) / divisor - rounded_up;
    let floor = quotient.floor();
    divisor.eq(0).select(
        dividend / divisor,
        floor + (quotient - floor).gt(0.5).cast(rest.dtype),
    )
}
