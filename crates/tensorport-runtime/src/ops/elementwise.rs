//! What all element-wise ops share: checks, broadcasting, and the trip from a formula to a map.

use crate::args::{Arg, Numbers, fit_scalar};
use crate::formula::{Formula, program};
use crate::lower::{Call, Shortcut, compute};
use crate::tensor::DTypes;
use crate::trace::Tracer;
use crate::{DType, Device, Dim, Dims, Error, Layout, Result, Scalar, Tensor};
use smallvec::SmallVec;
use tensorport_core::{Op, Operand, broadcast_shapes};

type Operands = (SmallVec<[Tensor; 3]>, SmallVec<[Scalar; 4]>);

fn tensors<'a>(args: &[Arg<'a>]) -> impl Iterator<Item = &'a Tensor> {
    args.iter().filter_map(|arg| match *arg {
        Arg::Tensor(tensor) => Some(tensor),
        Arg::Scalar(_) => None,
    })
}

/// The device of the tensors among `args`, and the shape that they broadcast to.
pub(super) fn common<'a>(op: &'static str, args: &[Arg<'a>]) -> Result<(&'a Device, Dims)> {
    let mut all = tensors(args);
    let first = all.next().ok_or_else(|| Error::invalid_argument(op, "it needs a tensor"))?;
    let mut shape = Numbers::from_slice(first.layout.shape());
    for tensor in all {
        first.device().expect_same(op, tensor.device())?;
        if tensor.layout.shape() != &shape[..] {
            shape = broadcast_shapes(op, &shape, tensor.layout.shape())?.into();
        }
    }
    Ok((first.device(), broadcast_dims(&shape, tensors(args), 0)))
}

/// `shape`, to which `tensors` broadcast without their last `skipped` axes, with their symbols.
pub(super) fn broadcast_dims<'a>(
    shape: &[usize],
    tensors: impl IntoIterator<Item = &'a Tensor>,
    skipped: usize,
) -> Dims {
    let mut dims: Dims = shape.iter().map(|&size| size.into()).collect();
    for tensor in tensors {
        let own = tensor.symbolic_dims().iter().zip(tensor.layout.shape()).rev().skip(skipped);
        for ((dim, size), (result, full)) in own.zip(dims.iter_mut().zip(shape).rev()) {
            if size == full && dim.fixed().is_none() {
                *result = dim.clone();
            }
        }
    }
    dims
}

/// The tensors among `args`, broadcast to `shape`, and the scalars.
pub(super) fn operands(args: &[Arg<'_>], dims: &[Dim]) -> Result<Operands> {
    let (mut inputs, mut scalars) = (SmallVec::new(), SmallVec::new());
    for arg in args {
        match arg {
            Arg::Tensor(tensor) => inputs.push(tensor.broadcast_symbolic(dims)?),
            Arg::Scalar(scalar) => scalars.push(*scalar),
        }
    }
    Ok((inputs, scalars))
}

/// Applies `formula` to `args`, whose tensors broadcast together, and casts its value to `dtype`.
pub(crate) fn map(
    op: &'static str,
    args: &[Arg<'_>],
    dtype: DType,
    formula: Formula,
) -> Result<Tensor> {
    Shortcut::run(formula, args, dtype, |shortcut| {
        let (device, dims) = common(op, args)?;
        dispatch(&dims, dtype, device, args, formula, shortcut)
    })
}

/// [`map`] with its shape and device given, so that it needs no tensor.
pub(crate) fn generate(
    dims: &[impl Clone + Into<Dim>],
    dtype: DType,
    device: &Device,
    args: &[Arg<'_>],
    formula: Formula,
) -> Result<Tensor> {
    let dims: Dims = dims.iter().cloned().map(Into::into).collect();
    dispatch(&dims, dtype, device, args, formula, None)
}

fn dispatch(
    dims: &[Dim],
    dtype: DType,
    device: &Device,
    args: &[Arg<'_>],
    formula: Formula,
    shortcut: Option<&Shortcut<'_>>,
) -> Result<Tensor> {
    // Lowering refuses the program at sizes that its positions do not fit.
    let count = Tracer::example_of(&dims.iter().product()).unwrap_or(usize::MAX);
    let op = &Op::Map(program(formula, args, count, dtype)?);
    let (inputs, scalars) = &operands(args, dims)?;
    if let Some(shortcut) = shortcut {
        let outputs = &[Operand::new(dtype, Layout::dense(inputs[0].shape())?)];
        shortcut.learn(&Call { device, op, inputs, scalars, outputs, custom: None })?;
    }
    Ok(compute(device, op, inputs, scalars, dims, &[dtype])?.swap_remove(0))
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// `other` as this tensor's partner: a tensor like it, or a scalar that its dtype can hold.
    #[inline]
    pub(super) fn partner<'a>(&self, op: &'static str, other: Arg<'a>) -> Result<Arg<'a>> {
        match other {
            Arg::Tensor(tensor) => self.expect_like(op, tensor).map(|()| other),
            Arg::Scalar(value) => {
                fit_scalar(op, value, self.dtype().compute_dtype()).map(Arg::Scalar)
            }
        }
    }

    /// As [`partner`](Self::partner), for ops in which an integer may wrap without changing the answer.
    #[inline]
    pub(super) fn wrapping_partner<'a>(&self, op: &'static str, other: Arg<'a>) -> Result<Arg<'a>> {
        match other {
            Arg::Scalar(value) if value.dtype().is_integer() && self.dtype().is_integer() => {
                Ok(Arg::number(value, self.dtype()))
            }
            _ => self.partner(op, other),
        }
    }

    /// A number in the dtype that this tensor is computed in.
    pub(crate) fn number(&self, value: impl Into<Scalar>) -> Arg<'static> {
        Arg::number(value, self.dtype().compute_dtype())
    }

    pub(super) fn unary(
        &self,
        op: &'static str,
        allowed: DTypes,
        formula: Formula,
    ) -> Result<Self> {
        self.expect(op, allowed)?;
        map(op, &[self.into()], self.dtype(), formula)
    }

    /// `partner` comes from [`partner`](Self::partner) or [`wrapping_partner`](Self::wrapping_partner).
    pub(super) fn binary(
        &self,
        op: &'static str,
        partner: Arg<'_>,
        allowed: DTypes,
        formula: Formula,
    ) -> Result<Self> {
        self.expect(op, allowed)?;
        map(op, &[self.into(), partner], self.dtype(), formula)
    }

    /// The values in another dtype, converted as Rust's `as` does: integers wrap, floats saturate
    /// to integers, and NaN gives 0. Anything but zero is `true`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        map("to_dtype", &[self.into()], dtype, |x| x[0])
    }

    /// The same bits as another dtype of the same width. Neither may be `bool`.
    pub fn bitcast(&self, dtype: DType) -> Result<Self> {
        self.expect("bitcast", DTypes::Numbers)?;
        DTypes::Numbers.check("bitcast", dtype)?;
        if dtype.bytes_for(1) != self.dtype().bytes_for(1) {
            return Err(Error::invalid_argument(
                "bitcast",
                format!("{} and {dtype} differ in width", self.dtype()),
            ));
        }
        map("bitcast", &[self.into()], dtype, |x| x.stored(0).bitcast(x.result_dtype()))
    }
}

/// Defines methods of one tensor, from the dtypes that each takes and its formula.
macro_rules! unary_ops {
    ($($(#[$doc:meta])* $name:ident: $allowed:ident = $formula:expr;)*) => {
        #[tensorport_macros::tensor_ops]
        impl $crate::Tensor {$(
            $(#[$doc])*
            pub fn $name(&self) -> $crate::Result<Self> {
                self.unary(stringify!($name), $crate::tensor::DTypes::$allowed, $formula)
            }
        )*}
    };
}

/// Defines methods of a tensor and a tensor or scalar, which `$partner` checks.
macro_rules! binary_ops {
    ($partner:ident: $($(#[$doc:meta])* $name:ident: $allowed:ident = $formula:expr;)*) => {
        #[tensorport_macros::tensor_ops]
        impl $crate::Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, other: impl $crate::TensorOrScalar) -> $crate::Result<Self> {
                let other = self.$partner(stringify!($name), other.as_arg())?;
                self.binary(stringify!($name), other, $crate::tensor::DTypes::$allowed, $formula)
            }
        )*}
    };
}

pub(super) use {binary_ops, unary_ops};
