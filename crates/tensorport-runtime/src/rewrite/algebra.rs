//! Reading element-wise maps as formulas, so that a rule need not know how one was cut into ops,
//! how its operands were broadcast, or in which order its factors came.

use super::rewriter::Rewriter;
use crate::DType;
use crate::graph::{ValueId, View};
use smallvec::{SmallVec, smallvec};
use tensorport_core::Op;
use tensorport_core::op::{BinaryOp, CompareOp, Step, StepId, UnaryOp};

/// The most operations that are opened in one product.
const MOST_PARTS: usize = 16;

/// An operand in a formula, before it is broadcast.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Term {
    Number(f64),
    Value(ValueId),
    /// A step within the map that gives this value.
    Step(ValueId, StepId),
}

/// The last operation of a term.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Unary(UnaryOp, Term),
    Binary(BinaryOp, Term, Term),
    Compare(CompareOp, Term, Term),
    Select(Term, Term, Term),
}

/// A number, times terms that are each raised to a power.
pub(super) struct Product {
    pub(super) coefficient: f64,
    pub(super) factors: SmallVec<[(Term, f64); 4]>,
}

impl Product {
    fn multiply(&mut self, term: Term, power: f64) {
        match (term, self.factors.iter_mut().find(|it| it.0 == term)) {
            (Term::Number(number), _) => self.coefficient *= number.powf(power),
            (_, Some(known)) => known.1 += power,
            (_, None) => self.factors.push((term, power)),
        }
    }

    /// Its factor, if it has one alone, and that to this power.
    pub(super) fn only(&self, power: f64) -> Option<Term> {
        match self.factors[..] {
            [(term, found)] if found == power => Some(term),
            _ => None,
        }
    }
}

/// Whether rules apply to results of `dtype`. Fused kernels compute in f32.
pub(super) fn is_fusible(dtype: DType) -> bool {
    dtype.compute_dtype() == DType::F32
}

/// Whether `found` is `exact`, to the precision of an f32.
pub(super) fn is_close(found: f64, exact: f64) -> bool {
    (found - exact).abs() <= 1e-6 * exact.abs()
}

/// Two operands in both orders.
pub(super) fn commuted<T: Copy>(first: T, second: T) -> impl Iterator<Item = (T, T)> {
    [(first, second), (second, first)].into_iter()
}

impl Rewriter<'_> {
    pub(super) fn term(&self, mut value: ValueId) -> Term {
        for _ in 0..MOST_PARTS {
            match self.view_of(value) {
                Some((View::Broadcast(_), source)) => value = source,
                _ => break,
            }
        }
        let number = match self.op_of(value) {
            Some((Op::Map(program), scalars, _)) => match program.steps() {
                &[(Step::Scalar(at), _)] => scalars.get(at).map(|it| it.get()),
                _ => None,
            },
            _ => self.number(value),
        };
        number.map_or(Term::Value(value), Term::Number)
    }

    /// The casts by which a map computes halves in f32 are passed over.
    pub(super) fn form(&self, term: Term) -> Option<Form> {
        let (value, step) = match term {
            Term::Number(_) => return None,
            Term::Value(value) => (value, None),
            Term::Step(value, step) => (value, Some(step)),
        };
        let (Op::Map(program), scalars, inputs) = self.op_of(value)? else {
            return None;
        };
        let steps = program.steps();
        let uncast = |at: StepId| match steps[at] {
            (Step::Cast(from), to) if is_fusible(to) && is_fusible(steps[from].1) => from,
            _ => at,
        };
        let operand = |at| {
            Some(match steps[uncast(at)].0 {
                Step::Input(input) => self.term(*inputs.get(input)?),
                Step::Scalar(scalar) => Term::Number(scalars.get(scalar)?.get()),
                Step::Constant(number) => Term::Number(number.get()),
                _ => Term::Step(value, uncast(at)),
            })
        };
        Some(match steps[uncast(step.unwrap_or(steps.len() - 1))].0 {
            Step::Unary(op, a) => Form::Unary(op, operand(a)?),
            Step::Binary(op, a, b) => Form::Binary(op, operand(a)?, operand(b)?),
            Step::Compare(op, a, b) => Form::Compare(op, operand(a)?, operand(b)?),
            Step::Select(a, b, c) => Form::Select(operand(a)?, operand(b)?, operand(c)?),
            _ => return None,
        })
    }

    /// A term of floats as a product. A value that is read twice stays one factor.
    pub(super) fn product(&self, term: Term) -> Product {
        let mut product = Product {
            coefficient: 1.0,
            factors: SmallVec::new(),
        };
        let (mut pending, mut parts): (SmallVec<[_; 4]>, _) = (smallvec![(term, 1.0)], 0);
        while let Some((part, power)) = pending.pop() {
            parts += 1;
            let is_shared = matches!(part, Term::Value(it) if part != term && !self.is_private(it));
            match self.form(part).filter(|_| parts < MOST_PARTS && !is_shared) {
                Some(Form::Binary(BinaryOp::Mul, a, b)) => pending.extend([(a, power), (b, power)]),
                Some(Form::Binary(BinaryOp::Div, a, b)) => {
                    pending.extend([(a, power), (b, -power)])
                }
                Some(Form::Binary(BinaryOp::Pow, base, Term::Number(exponent))) => {
                    product.multiply(base, power * exponent)
                }
                Some(Form::Unary(UnaryOp::Sqrt, base)) => product.multiply(base, power / 2.0),
                _ => product.multiply(part, power),
            }
        }
        product
    }

    /// A term that is a number plus a product, as those two.
    pub(super) fn sum(&self, term: Term) -> Option<(f64, Product)> {
        match self.form(term)? {
            Form::Binary(BinaryOp::Add, Term::Number(number), other)
            | Form::Binary(BinaryOp::Add, other, Term::Number(number)) => {
                Some((number, self.product(other)))
            }
            _ => None,
        }
    }
}
