//! Element-wise maths, written as Rust expressions and turned into a [`Program`].

use crate::args::Arg;
use crate::device::FormulaId;
use crate::{Activation, DType, Result, Scalar};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops;
use tensorport_core::op::{BinaryOp, CompareOp, Program, Step, StepId, UnaryOp};

/// A [`FormulaId`] has a byte for each argument, and one for the result.
pub(crate) const MOST_ARGS: usize = 7;

/// Computes one element from the arguments `x[0]`, `x[1]`, …, which come widened from f16 and bf16.
pub(crate) type Formula = for<'a> fn(&Args<'a>) -> Expr<'a>;

/// Steps under construction. A step that is already there is not added again.
#[derive(Default)]
pub(crate) struct Builder {
    steps: RefCell<Vec<(Step, DType)>>,
}

impl Builder {
    pub(crate) fn push(&self, step: Step, dtype: DType) -> Expr<'_> {
        let mut steps = self.steps.borrow_mut();
        let value = steps
            .iter()
            .position(|&known| known == (step, dtype))
            .unwrap_or_else(|| {
                steps.push((step, dtype));
                steps.len() - 1
            });
        Expr {
            builder: self,
            value,
            dtype,
        }
    }

    /// The program of the steps that `result` needs.
    pub(crate) fn finish(&self, result: StepId) -> Result<Program> {
        let steps = &self.steps.borrow()[..=result];
        let mut needed = vec![false; steps.len()];
        needed[result] = true;
        for (at, (step, _)) in steps.iter().enumerate().rev() {
            if needed[at] {
                step.operands().for_each(|value| needed[value] = true);
            }
        }
        let (mut kept, mut moved_to) = (
            Vec::with_capacity(steps.len()),
            Vec::with_capacity(steps.len()),
        );
        for (&(step, dtype), needed) in steps.iter().zip(needed) {
            moved_to.push(kept.len());
            if needed {
                kept.push((step.map_operands(|value| moved_to[value]), dtype));
            }
        }
        Program::new(kept)
    }
}

/// What a [`Formula`] may read.
pub(crate) struct Args<'a> {
    builder: &'a Builder,
    stored: Vec<Expr<'a>>,
    widened: Vec<Expr<'a>>,
    index: DType,
    result: DType,
}

impl<'a> Args<'a> {
    /// The element's number in row-major order: a u32 where that can hold it, else an i64.
    pub(crate) fn position(&self) -> Expr<'a> {
        self.builder.push(Step::Index, self.index)
    }

    /// An argument in its own dtype, even if that is f16 or bf16.
    pub(crate) fn stored(&self, argument: usize) -> Expr<'a> {
        self.stored[argument]
    }

    /// The dtype to which the formula's value will be cast.
    pub(crate) fn result_dtype(&self) -> DType {
        self.result
    }
}

impl<'a> ops::Index<usize> for Args<'a> {
    type Output = Expr<'a>;

    fn index(&self, argument: usize) -> &Expr<'a> {
        &self.widened[argument]
    }
}

/// The narrowest dtype of [`Step::Index`] that can count to `count`.
pub(crate) fn index_dtype(count: usize) -> DType {
    if u32::try_from(count).is_ok() {
        DType::U32
    } else {
        DType::I64
    }
}

/// An argument's dtype, and whether it is a tensor.
type Kind = (DType, bool);

#[inline]
fn kind(arg: &Arg<'_>) -> Kind {
    match arg {
        Arg::Tensor(tensor) => (tensor.dtype(), true),
        Arg::Scalar(scalar) => (scalar.dtype(), false),
    }
}

/// All that a formula's program depends on, but for the number of elements.
#[inline]
pub(crate) fn formula_id(formula: Formula, args: &[Arg<'_>], result: DType) -> FormulaId {
    id(formula, args.iter().map(kind), result)
}

#[inline]
fn id(formula: Formula, args: impl ExactSizeIterator<Item = Kind>, result: DType) -> FormulaId {
    debug_assert!(args.len() <= MOST_ARGS);
    let mut id = 0x80 | result as u64;
    for (dtype, is_tensor) in args {
        id = id << 8 | (dtype as u64) << 1 | u64::from(is_tensor);
    }
    (formula as usize, id)
}

/// The program that applies `formula` to `count` elements of such `args`, and gives a `result`.
pub(crate) fn program(
    formula: Formula,
    args: &[Arg<'_>],
    count: usize,
    result: DType,
) -> Result<Program> {
    cached(formula, args.iter().map(kind), index_dtype(count), result)
}

/// The program that [`program`] gives for `count` tensors of `dtype`, and a result like them.
pub(crate) fn program_of_tensors(formula: Formula, count: usize, dtype: DType) -> Result<Program> {
    cached(
        formula,
        std::iter::repeat_n((dtype, true), count),
        DType::U32,
        dtype,
    )
}

/// The program that [`program`] gives for tensors of `dtypes`.
pub(crate) fn program_of_dtypes(
    formula: Formula,
    dtypes: &[DType],
    result: DType,
) -> Result<Program> {
    let args = dtypes.iter().map(|&dtype| (dtype, true));
    cached(formula, args, DType::U32, result)
}

fn cached(
    formula: Formula,
    args: impl ExactSizeIterator<Item = Kind> + Clone,
    index: DType,
    result: DType,
) -> Result<Program> {
    thread_local! {
        // Bounded, because formulas are written in this crate and dtypes are few.
        static PROGRAMS: RefCell<FxHashMap<(FormulaId, DType), Program>> = RefCell::default();
    }
    let key = (id(formula, args.clone(), result), index);
    if let Ok(Some(known)) = PROGRAMS.try_with(|known| known.borrow().get(&key).cloned()) {
        return Ok(known);
    }
    let program = build(formula, &Vec::from_iter(args), index, result)?;
    let _ = PROGRAMS.try_with(|known| known.borrow_mut().insert(key, program.clone()));
    Ok(program)
}

#[cold]
fn build(formula: Formula, args: &[Kind], index: DType, result: DType) -> Result<Program> {
    let builder = Builder::default();
    let mut stored = Vec::new();
    for (at, &(dtype, is_tensor)) in args.iter().enumerate() {
        let slot = args[..at]
            .iter()
            .filter(|earlier| earlier.1 == is_tensor)
            .count();
        let leaf = if is_tensor {
            Step::Input(slot)
        } else {
            Step::Scalar(slot)
        };
        stored.push(builder.push(leaf, dtype));
    }
    let widened = stored
        .iter()
        .map(|arg| arg.cast(arg.dtype.compute_dtype()))
        .collect();
    let args = Args {
        builder: &builder,
        stored,
        widened,
        index,
        result,
    };
    builder.finish(formula(&args).cast(result).value)
}

/// A value in a formula. Numbers beside it take its dtype.
#[derive(Clone, Copy)]
pub(crate) struct Expr<'a> {
    builder: &'a Builder,
    pub(crate) value: StepId,
    pub(crate) dtype: DType,
}

/// Another value, or a number.
pub(crate) trait Beside<'a> {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Beside<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a, T: Into<Scalar>> Beside<'a> for T {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.constant(self)
    }
}

macro_rules! unary_methods {
    ($($name:ident => $op:ident),*) => {$(
        pub(crate) fn $name(self) -> Self {
            self.unary(UnaryOp::$op)
        }
    )*};
}

macro_rules! binary_methods {
    ($apply:ident, $Op:ident: $($name:ident => $op:ident),*) => {$(
        pub(crate) fn $name(self, right: impl Beside<'a>) -> Self {
            self.$apply($Op::$op, right.beside(self))
        }
    )*};
}

impl<'a> Expr<'a> {
    /// `value` in this expression's dtype.
    pub(crate) fn constant(self, value: impl Into<Scalar>) -> Self {
        self.builder
            .push(Step::Constant(value.into().cast(self.dtype)), self.dtype)
    }

    pub(crate) fn unary(self, op: UnaryOp) -> Self {
        self.builder.push(Step::Unary(op, self.value), self.dtype)
    }

    pub(crate) fn binary(self, op: BinaryOp, right: Self) -> Self {
        let op = match (self.dtype, op) {
            (DType::Bool, BinaryOp::Add | BinaryOp::Max) => BinaryOp::Or,
            (DType::Bool, BinaryOp::Mul | BinaryOp::Min) => BinaryOp::And,
            _ => op,
        };
        self.builder
            .push(Step::Binary(op, self.value, right.value), self.dtype)
    }

    fn compare(self, op: CompareOp, right: Self) -> Self {
        self.builder
            .push(Step::Compare(op, self.value, right.value), DType::Bool)
    }

    pub(crate) fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            self
        } else {
            self.builder.push(Step::Cast(self.value), dtype)
        }
    }

    pub(crate) fn bitcast(self, dtype: DType) -> Self {
        self.builder.push(Step::Bitcast(self.value), dtype)
    }

    /// `then` where this is true, else `otherwise`.
    pub(crate) fn select(self, then: Self, otherwise: impl Beside<'a>) -> Self {
        let otherwise = otherwise.beside(then);
        self.builder.push(
            Step::Select(self.value, then.value, otherwise.value),
            then.dtype,
        )
    }

    unary_methods!(abs => Abs, floor => Floor, trunc => Trunc, sqrt => Sqrt, exp => Exp,
        expm1 => Expm1, log => Log, log1p => Log1p, sin => Sin, cos => Cos, tanh => Tanh, erf => Erf);
    binary_methods!(binary, BinaryOp: min => Min, max => Max, pow => Pow, atan2 => Atan2);
    binary_methods!(compare, CompareOp: eq => Eq, ne => Ne, lt => Lt, le => Le);

    pub(crate) fn gt(self, right: impl Beside<'a>) -> Self {
        right.beside(self).lt(self)
    }

    pub(crate) fn ge(self, right: impl Beside<'a>) -> Self {
        right.beside(self).le(self)
    }

    pub(crate) fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub(crate) fn sigmoid(self) -> Self {
        ((-self).exp() + 1.0).recip()
    }

    pub(crate) fn recip(self) -> Self {
        self.constant(1) / self
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident => $op:ident),*) => {$(
        impl<'a, T: Beside<'a>> ops::$Trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, right: T) -> Self {
                self.binary(BinaryOp::$op, right.beside(self))
            }
        }
    )*};
}

operators!(Add add => Add, Sub sub => Sub, Mul mul => Mul, Div div => Div, Rem rem => Rem,
    BitAnd bitand => And, BitOr bitor => Or, BitXor bitxor => Xor, Shl shl => Shl, Shr shr => Shr);

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

/// `add`. This and the activations are what an epilogue can take over.
pub(crate) const SUM: Formula = |x| x[0] + x[1];

/// `mul`, with which a gated linear unit ends.
pub(crate) const PRODUCT: Formula = |x| x[0] * x[1];

/// The activation that `program` is, if it is one.
pub(crate) fn activation_of(program: &Program) -> Option<Activation> {
    use Activation::*;
    let dtype = Some(program.dtype()).filter(|it| it.is_float())?;
    [Relu, Gelu, GeluTanh, Silu]
        .into_iter()
        .find(|&it| program_of_tensors(activation_formula(it), 1, dtype).as_ref() == Ok(program))
}

/// The one definition of each activation that a linear layer can apply.
pub(crate) fn activation_formula(activation: Activation) -> Formula {
    match activation {
        Activation::Relu => |x| x[0].max(0),
        Activation::Gelu => |x| x[0] * 0.5 * ((x[0] * FRAC_1_SQRT_2).erf() + 1.0),
        Activation::GeluTanh => |x| {
            let inner = (x[0] + x[0] * x[0] * x[0] * 0.044715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
            x[0] * 0.5 * (inner.tanh() + 1.0)
        },
        Activation::Silu => |x| x[0] / ((-x[0]).exp() + 1.0),
    }
}
