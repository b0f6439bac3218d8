//! Finds GELU and SiLU, so that the layer before them can apply them as it writes its result.
//!
//! Each is `coefficient × x × (1 + function(cubic(x)))^power`.

use super::algebra::{Form, Term, commuted, is_close, is_fusible};
use super::rewriter::Rewriter;
use crate::formula::{activation_formula, activation_of};
use crate::graph::ValueId;
use crate::{Activation, DType, Dims, Scalar};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use tensorport_core::Op;
use tensorport_core::op::{BinaryOp, UnaryOp};

/// The coefficients of 1, `x`, `x²` and `x³`.
type Cubic = [f64; 4];

/// The most operations from `x` to the argument of the function.
const MOST_DEPTH: usize = 6;

pub(super) fn recognise(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let (dtype, (Op::Map(program), ..)) = (graph.dtype(root), graph.op_of(root)?) else {
        return None;
    };
    let product = is_fusible(dtype).then(|| graph.product(Term::Value(root)))?;
    let [first, second] = product.factors[..] else {
        return None;
    };
    let (input, activation) = commuted(first, second).find_map(|factors| {
        let ((x @ Term::Value(input), 1.0), (gate, power)) = factors else {
            return None;
        };
        let (one, rest) = graph.sum(gate)?;
        let Form::Unary(function, argument) = graph.form(rest.only(1.0)?)? else {
            return None;
        };
        let root_2_by_pi = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let (activation, coefficient, slope, cube) = match (function, power) {
            (UnaryOp::Erf, 1.0) => (Activation::Gelu, 0.5, FRAC_1_SQRT_2, 0.0),
            (UnaryOp::Tanh, 1.0) => (Activation::GeluTanh, 0.5, root_2_by_pi, 0.044715),
            (UnaryOp::Exp, -1.0) => (Activation::Silu, 1.0, -1.0, 0.0),
            _ => return None,
        };
        let [0.0, linear, 0.0, third] = cubic(graph, argument, x, MOST_DEPTH)? else {
            return None;
        };
        let is = |found, exact| is_written_for(found, exact, dtype);
        // GELU's argument may be a division by √2.
        let fits = (is(linear, slope) || is(linear.recip(), slope.recip()))
            && is(third / linear, cube)
            && is(rest.coefficient / one, 1.0)
            && is(product.coefficient * one.powf(power), coefficient);
        fits.then_some((input, activation))
    })?;
    if activation_of(program).is_some() {
        return None;
    }
    let dims = Dims::from(graph.dims(root));
    graph.map(&[input], &dims, dtype, activation_formula(activation))
}

/// Whether `found` is `exact`, as a model in `dtype` would write it. Anything further off is a scale
/// that the program means.
fn is_written_for(found: f64, exact: f64, dtype: DType) -> bool {
    let rounded = Scalar::from(exact).cast(dtype).get();
    is_close(found, exact) || is_close(found, rounded)
}

/// `term` as a polynomial in `x`, if it is one of low degree.
fn cubic(graph: &Rewriter<'_>, term: Term, x: Term, depth: usize) -> Option<Cubic> {
    let constant = |number| [number, 0.0, 0.0, 0.0];
    let of = |operand| cubic(graph, operand, x, depth.checked_sub(1)?);
    match term {
        Term::Number(number) => Some(constant(number)),
        _ if term == x => Some([0.0, 1.0, 0.0, 0.0]),
        _ => match graph.form(term)? {
            Form::Unary(UnaryOp::Neg, a) => times(of(a)?, constant(-1.0)),
            Form::Binary(BinaryOp::Add, a, b) => {
                let (a, b) = (of(a)?, of(b)?);
                Some(std::array::from_fn(|degree| a[degree] + b[degree]))
            }
            Form::Binary(BinaryOp::Mul, a, b) => times(of(a)?, of(b)?),
            Form::Binary(BinaryOp::Div, a, Term::Number(b)) => times(of(a)?, constant(b.recip())),
            Form::Binary(BinaryOp::Pow, a, Term::Number(power @ (2.0 | 3.0))) => {
                let base = of(a)?;
                std::iter::repeat_n(base, power as usize - 1).try_fold(base, times)
            }
            _ => None,
        },
    }
}

fn times(left: Cubic, right: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 7];
    for (i, a) in left.iter().enumerate() {
        (i..)
            .zip(right)
            .for_each(|(degree, b)| product[degree] += a * b);
    }
    let (&cubic, higher) = product.split_first_chunk()?;
    (higher == [0.0; 3]).then_some(cubic)
}
