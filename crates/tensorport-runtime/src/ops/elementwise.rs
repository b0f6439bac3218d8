//! What all element-wise ops share: checks, broadcasting, and the trip from a formula to a map.

use crate::args::{Arg, Numbers, fit_scalar};
use crate::formula::{Formula, MOST_ARGS, formula_id, program};
use crate::lower::{Call, run_on};
use crate::op_error::{THIS_OP, invalid_argument};
use crate::size::{Size, has_symbols, to_dims};
use crate::tensor::DTypes;
use crate::trace::Tracer;
use crate::{DType, Device, Dims, Layout, Result, Scalar, Tensor};
use tensorport_core::{Op, Operand, broadcast_shapes};

/// Room for a formula's arguments. Plain arrays fill much faster than a `SmallVec`.
#[derive(Default)]
pub(super) struct Operands<'a> {
    inputs: Option<[&'a Tensor; MOST_ARGS]>,
    scalars: Option<[Scalar; MOST_ARGS]>,
}

impl<'a> Operands<'a> {
    /// The tensors among `args`, and the scalars.
    #[inline(always)]
    pub(super) fn split(&mut self, args: &[Arg<'a>]) -> (&[&'a Tensor], &[Scalar]) {
        let mut count = 0;
        for (at, arg) in args.iter().enumerate() {
            match *arg {
                Arg::Tensor(it) => {
                    self.inputs.get_or_insert([it; MOST_ARGS])[count] = it;
                    count += 1;
                }
                Arg::Scalar(it) => self.scalars.get_or_insert([it; MOST_ARGS])[at - count] = it,
            }
        }
        let inputs = self.inputs.as_ref().map_or(&[][..], |all| &all[..count]);
        (
            inputs,
            self.scalars
                .as_ref()
                .map_or(&[][..], |all| &all[..args.len() - count]),
        )
    }
}

/// The shape that `tensors` all broadcast to.
pub(super) fn common_shape(tensors: &[&Tensor]) -> Result<Numbers> {
    let mut shape = Numbers::new();
    for other in tensors.iter().map(|tensor| tensor.layout.shape()) {
        if shape.is_empty() {
            shape = Numbers::from_slice(other);
        } else if *shape != *other {
            shape = broadcast_shapes(THIS_OP, &shape, other)?.into();
        }
    }
    Ok(shape)
}

/// `shape`, to which `tensors` broadcast without their last `skipped` axes, with their symbols.
pub(super) fn broadcast_dims<'a>(
    shape: &[usize],
    tensors: impl IntoIterator<Item = &'a Tensor>,
    skipped: usize,
) -> Dims {
    let mut dims = to_dims(shape);
    for tensor in tensors {
        let own = tensor
            .symbolic_dims()
            .iter()
            .zip(tensor.layout.shape())
            .rev()
            .skip(skipped);
        for ((dim, size), (result, full)) in own.zip(dims.iter_mut().zip(shape).rev()) {
            if size == full && dim.fixed().is_none() {
                *result = dim.clone();
            }
        }
    }
    dims
}

/// Applies `formula` to `args`, whose tensors broadcast together, and casts its value to `dtype`.
pub(crate) fn map(args: &[Arg<'_>], dtype: DType, formula: Formula) -> Result<Tensor> {
    let mut operands = Operands::default();
    let (inputs, scalars) = operands.split(args);
    let first = inputs
        .first()
        .ok_or_else(|| invalid_argument("it needs a tensor"))?;
    let device = first.device();
    if Tracer::of(inputs.iter().copied()).is_some() {
        let dims = broadcast_dims(&common_shape(inputs)?, inputs.iter().copied(), 0);
        return generate(&dims, dtype, device, args, formula);
    }
    let layouts = inputs.iter().map(|input| (input.dtype(), &input.layout));
    let prepared = device.prepare_formula(formula_id(formula, args, dtype), layouts, || {
        let layout = Layout::dense(&common_shape(inputs)?)?;
        Ok((
            Op::Map(program(formula, args, layout.numel(), dtype)?),
            Operand::new(dtype, layout),
        ))
    })?;
    let (op, outputs) = (&prepared.key.op, &prepared.key.outputs[..]);
    Call {
        device,
        op,
        inputs,
        scalars,
        outputs,
        custom: None,
    }
    .run_prepared(&prepared, None)
}

/// [`map`] with its shape and device given, so that it needs no tensor.
pub(crate) fn generate(
    dims: &[impl Size],
    dtype: DType,
    device: &Device,
    args: &[Arg<'_>],
    formula: Formula,
) -> Result<Tensor> {
    let count = match has_symbols(dims) {
        // Lowering refuses the program at sizes that its positions do not fit.
        true => Tracer::example_of(&to_dims(dims).iter().product()).unwrap_or(usize::MAX),
        false => Size::numbers(dims)?
            .iter()
            .fold(1, |count, &size| size.saturating_mul(count)),
    };
    let mut operands = Operands::default();
    let (inputs, scalars) = operands.split(args);
    run_on(
        device,
        &Op::Map(program(formula, args, count, dtype)?),
        inputs,
        scalars,
        dims,
        dtype,
    )
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// `other` as this tensor's partner: a tensor like it, or a scalar that its dtype can hold.
    #[inline(always)]
    pub(super) fn partner<'a>(&self, other: Arg<'a>) -> Result<Arg<'a>> {
        match other {
            Arg::Tensor(tensor) => self.expect_like(tensor).map(|()| Arg::Tensor(tensor)),
            Arg::Scalar(value) => fit_scalar(value, self.dtype().compute_dtype()).map(Arg::Scalar),
        }
    }

    /// As [`partner`](Self::partner), for ops in which an integer may wrap without changing the answer.
    #[inline(always)]
    pub(super) fn wrapping_partner<'a>(&self, other: Arg<'a>) -> Result<Arg<'a>> {
        match other {
            Arg::Scalar(value) if value.dtype().is_integer() && self.dtype().is_integer() => {
                Ok(Arg::number(value, self.dtype()))
            }
            _ => self.partner(other),
        }
    }

    /// A number in the dtype that this tensor is computed in.
    pub(crate) fn number(&self, value: impl Into<Scalar>) -> Arg<'static> {
        Arg::number(value, self.dtype().compute_dtype())
    }

    #[inline(always)]
    pub(super) fn unary(&self, allowed: DTypes, formula: Formula) -> Result<Self> {
        self.expect(allowed)?;
        map(&[self.into()], self.dtype(), formula)
    }

    /// `partner` comes from [`partner`](Self::partner) or [`wrapping_partner`](Self::wrapping_partner).
    #[inline(always)]
    pub(super) fn binary(
        &self,
        partner: Arg<'_>,
        allowed: DTypes,
        formula: Formula,
    ) -> Result<Self> {
        self.expect(allowed)?;
        map(&[self.into(), partner], self.dtype(), formula)
    }

    /// The values in another dtype, converted as Rust's `as` does: integers wrap, floats saturate
    /// to integers, and NaN gives 0. Anything but zero is `true`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        map(&[self.into()], dtype, |x| x[0])
    }

    /// The same bits as another dtype of the same width. Neither may be `bool`.
    pub fn bitcast(&self, dtype: DType) -> Result<Self> {
        self.expect(DTypes::Numbers)?;
        DTypes::Numbers.check(dtype)?;
        if dtype.bytes_for(1) != self.dtype().bytes_for(1) {
            return Err(invalid_argument(format!(
                "{} and {dtype} differ in width",
                self.dtype()
            )));
        }
        map(&[self.into()], dtype, |x| {
            x.stored(0).bitcast(x.result_dtype())
        })
    }
}

/// Defines methods of one tensor, from the dtypes that each takes and its formula.
macro_rules! unary_ops {
    ($($(#[$doc:meta])* $name:ident: $allowed:ident = $formula:expr;)*) => {
        #[tensorport_macros::tensor_ops]
        impl $crate::Tensor {$(
            $(#[$doc])*
            pub fn $name(&self) -> $crate::Result<Self> {
                self.unary($crate::tensor::DTypes::$allowed, $formula)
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
                // Not generic, so that it is compiled once, and optimised as this crate is.
                #[inline(never)]
                fn apply(this: &$crate::Tensor, other: $crate::args::Arg<'_>) -> $crate::Result<$crate::Tensor> {
                    let allowed = $crate::tensor::DTypes::$allowed;
                    let formula: $crate::formula::Formula = $formula;
                    // A tensor goes its own way, since passing it through a `Result` costs a stall.
                    if let $crate::args::Arg::Tensor(other) = other {
                        this.expect_like(other)?;
                        return this.binary(other.into(), allowed, formula);
                    }
                    this.binary(this.$partner(other)?, allowed, formula)
                }
                apply(self, other.as_arg())
            }
        )*}
    };
}

pub(super) use {binary_ops, unary_ops};
