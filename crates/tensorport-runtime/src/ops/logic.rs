//! Comparisons, logic, bit ops and selection.

use super::elementwise::{binary_ops, map, unary_ops};
use crate::args::{Arg, fit_scalar};
use crate::formula::{Expr, Formula};
use crate::op_error::invalid_argument;
use crate::tensor::DTypes;
use crate::{DType, Result, Tensor, TensorOrScalar};

/// Defines methods that give a `bool` tensor, from a tensor and a tensor or scalar.
macro_rules! predicates {
    ($($(#[$doc:meta])* $name:ident = $formula:expr;)*) => {
        #[tensorport_macros::tensor_ops]
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, other: impl TensorOrScalar) -> Result<Self> {
                self.predicate(other.as_arg(), $formula)
            }
        )*}
    };
}

predicates! {
    /// Where `self == other`.
    eq = |x| x[0].eq(x[1]);
    /// Where `self != other`, which a NaN always is.
    ne = |x| x[0].ne(x[1]);
    /// Where `self < other`.
    lt = |x| x[0].lt(x[1]);
    /// Where `self <= other`.
    le = |x| x[0].le(x[1]);
    /// Where `self > other`.
    gt = |x| x[0].gt(x[1]);
    /// Where `self >= other`.
    ge = |x| x[0].ge(x[1]);
    /// Where neither is zero.
    logical_and = |x| truth(x[0]) & truth(x[1]);
    /// Where either is not zero.
    logical_or = |x| truth(x[0]) | truth(x[1]);
    /// Where exactly one is not zero.
    logical_xor = |x| truth(x[0]) ^ truth(x[1]);
}

binary_ops! { wrapping_partner:
    /// `self & other`.
    bitwise_and: Bits = |x| x[0] & x[1];
    /// `self | other`.
    bitwise_or: Bits = |x| x[0] | x[1];
    /// `self ^ other`.
    bitwise_xor: Bits = |x| x[0] ^ x[1];
}

binary_ops! { partner:
    /// `self << other`. A count that is negative or not below the width gives 0.
    bitwise_left_shift: Integers = |x| x[0] << x[1];
    /// `self >> other`, keeping the sign. A count that is negative or not below the width gives 0 or -1.
    bitwise_right_shift: Integers = |x| x[0] >> x[1];
}

unary_ops! {
    /// `!self`.
    bitwise_not: Bits = |x| !x[0];
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Where the value is zero.
    pub fn logical_not(&self) -> Result<Self> {
        map(&[self.into()], DType::Bool, |x| !truth(x[0]))
    }

    /// Where the value is NaN.
    pub fn isnan(&self) -> Result<Self> {
        map(&[self.into()], DType::Bool, |x| x[0].is_nan())
    }

    /// Where the value is +∞ or -∞.
    pub fn isinf(&self) -> Result<Self> {
        map(&[self.into()], DType::Bool, |x| {
            as_float(x[0]).abs().eq(f64::INFINITY)
        })
    }

    /// Where the value is neither infinite nor NaN.
    pub fn isfinite(&self) -> Result<Self> {
        map(&[self.into()], DType::Bool, |x| {
            as_float(x[0]).abs().lt(f64::INFINITY)
        })
    }

    /// PyTorch's `where`: `then` where this `bool` tensor is true, else `otherwise`. All three
    /// broadcast, and at least one of the two must be a tensor, to give the dtype.
    ///
    /// ```
    /// # use tensorport_ndarray as _;
    /// # use tensorport_runtime::*;
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[-2i32, 5], [2], &device)?;
    /// assert_eq!(x.gt(0)?.where_cond(&x, 7)?.to_vec::<i32>()?, [7, 5]);
    /// # Ok::<(), tensorport_runtime::Error>(())
    /// ```
    #[doc(alias = "where")]
    pub fn where_cond(
        &self,
        then: impl TensorOrScalar,
        otherwise: impl TensorOrScalar,
    ) -> Result<Self> {
        self.choose(then.as_arg(), otherwise.as_arg())
    }

    /// `value` where the `bool` tensor `mask` is true, else this tensor. All three broadcast.
    pub fn masked_fill(&self, mask: &Self, value: impl TensorOrScalar) -> Result<Self> {
        mask.choose(value.as_arg(), self.into())
    }

    fn choose(&self, then: Arg<'_>, otherwise: Arg<'_>) -> Result<Self> {
        self.expect(DTypes::Bool)?;
        let ((Arg::Tensor(model), _) | (_, Arg::Tensor(model))) = (then, otherwise) else {
            return Err(invalid_argument("one of the two choices must be a tensor"));
        };
        let args = [self.into(), model.peer(then)?, model.peer(otherwise)?];
        map(&args, model.dtype(), |x| {
            x[0].select(x.stored(1), x.stored(2))
        })
    }

    fn predicate(&self, other: Arg<'_>, formula: Formula) -> Result<Self> {
        map(&[self.into(), self.peer(other)?], DType::Bool, formula)
    }

    /// As `partner`, but a scalar is rounded to this very dtype, so that it can equal an element.
    fn peer<'a>(&self, other: Arg<'a>) -> Result<Arg<'a>> {
        match other {
            Arg::Scalar(value) => fit_scalar(value, self.dtype()).map(Arg::Scalar),
            Arg::Tensor(_) => self.partner(other),
        }
    }
}

fn truth(x: Expr<'_>) -> Expr<'_> {
    x.cast(DType::Bool)
}

fn as_float(x: Expr<'_>) -> Expr<'_> {
    if x.dtype.is_float() {
        x
    } else {
        x.cast(DType::F32)
    }
}
