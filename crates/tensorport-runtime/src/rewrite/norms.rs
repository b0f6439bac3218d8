//! Finds layer norm, RMS norm and softmax along the last axis, where they were written out.

use super::algebra::{Form, Product, Term, commuted, is_close, is_fusible};
use super::rewriter::Rewriter;
use crate::graph::{Operation, ValueId};
use crate::{DType, Dim, Dims, ReduceOp};
use tensorport_core::Op;
use tensorport_core::op::{BinaryOp, Step, UnaryOp};

/// `d / √(mean(d²) + ε)`, perhaps times a weight. It is a layer norm if `d` is `x - mean(x)`.
pub(super) fn norm(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let Product { mut factors, .. } = plain_product(graph, root)?;
    let (spread, _) = factors.swap_remove(factors.iter().position(|it| it.1 == -0.5)?);
    let (epsilon, variance) = graph.sum(spread)?;
    let squares = averaged(graph, &variance)?;
    let deviation = plain_product(graph, squares)?.only(2.0)?;
    factors.swap_remove(factors.iter().position(|&it| it == (deviation, 1.0))?);

    let mean_of = |mean| averaged(graph, &graph.product(mean));
    let (x, centered) = match (graph.form(deviation), deviation) {
        (Some(Form::Binary(BinaryOp::Sub, Term::Value(x), mean)), _)
            if mean_of(mean) == Some(x) =>
        {
            (x, true)
        }
        (_, Term::Value(x)) => (x, false),
        _ => return None,
    };
    if graph.fact(x) != graph.fact(root) || graph.dims(squares) != graph.dims(x) {
        return None;
    }
    let mut inputs = vec![x];
    match factors[..] {
        [] => {}
        [(weight, 1.0)] => inputs.push(per_feature(graph, weight, root)?),
        _ => return None,
    }
    let op = Op::Norm {
        centered,
        weight: inputs.len() > 1,
        bias: false,
    };
    let norm = Operation::Compute(op, vec![(epsilon as f32).into()]);
    graph.add(norm, &inputs, graph.fact(root))
}

/// Gives a norm the weight or the bias that follows it.
pub(super) fn affine(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let Form::Binary(next, first, second) = graph.form(Term::Value(root))? else {
        return None;
    };
    commuted(first, second).find_map(|(normal, vector)| {
        let Term::Value(normal) = normal else {
            return None;
        };
        let (
            &Op::Norm {
                centered,
                weight,
                bias: false,
            },
            epsilon,
            inputs,
        ) = graph.op_of(normal)?
        else {
            return None;
        };
        let (weight, bias) = match next {
            BinaryOp::Mul if !weight => (true, false),
            BinaryOp::Add => (weight, true),
            _ => return None,
        };
        if !graph.is_private(normal) || !is_fusible(graph.dtype(normal)) {
            return None;
        }
        let norm = Operation::Compute(
            Op::Norm {
                centered,
                weight,
                bias,
            },
            epsilon.into(),
        );
        let mut inputs = inputs.to_vec();
        inputs.push(per_feature(graph, vector, normal)?);
        graph.add(norm, &inputs, graph.fact(normal))
    })
}

/// `e / sum(e)`, where `e` is `exp(x - max(x))`.
pub(super) fn softmax(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let Form::Binary(BinaryOp::Div, Term::Value(powers), total) = graph.form(Term::Value(root))?
    else {
        return None;
    };
    let Form::Unary(UnaryOp::Exp, shifted) = graph.form(Term::Value(powers))? else {
        return None;
    };
    let Form::Binary(BinaryOp::Sub, Term::Value(x), largest) = graph.form(shifted)? else {
        return None;
    };
    if reduced(graph, total, ReduceOp::Sum)? != powers
        || reduced(graph, largest, ReduceOp::Max)? != x
        || !is_fusible(graph.dtype(x))
    {
        return None;
    }
    let softmax = Operation::Compute(Op::Softmax { log: false }, Vec::new());
    graph.add(softmax, &[x], graph.fact(x))
}

/// A map of floats as a product whose coefficient is 1.
fn plain_product(graph: &Rewriter<'_>, value: ValueId) -> Option<Product> {
    let product = is_fusible(graph.dtype(value)).then(|| graph.product(Term::Value(value)));
    product.filter(|it| it.coefficient == 1.0)
}

/// `term` as a weight or a bias for the last axis of `x`.
fn per_feature(graph: &mut Rewriter<'_>, term: Term, x: ValueId) -> Option<ValueId> {
    let Term::Value(value) = term else {
        return None;
    };
    let dims = (graph.dtype(value) == graph.dtype(x)).then(|| Dims::from(graph.dims(x)))?;
    graph.vector(term, &dims, dims.len().checked_sub(1)?)
}

/// The value of whose last axis `mean` is the mean.
fn averaged(graph: &Rewriter<'_>, mean: &Product) -> Option<ValueId> {
    let (sum, divisor) = match mean.factors[..] {
        [(sum, 1.0)] => (sum, None),
        [(sum, 1.0), (size, -1.0)] | [(size, -1.0), (sum, 1.0)] => {
            (sum, Some(size_of(graph, size)?))
        }
        _ => return None,
    };
    let x = reduced(graph, sum, ReduceOp::Sum)?;
    let count = graph.dims(x).last()?;
    let rest = divisor
        .map_or(Some(count.clone()), |it| count.exact_div(it))?
        .fixed()?;
    is_close(mean.coefficient * rest as f64, 1.0).then_some(x)
}

/// The size that `term` holds, as an f32.
fn size_of<'a>(graph: &'a Rewriter<'_>, term: Term) -> Option<&'a Dim> {
    let Term::Value(value) = term else {
        return None;
    };
    match &graph.node(value)?.operation {
        Operation::Size(size) if graph.dtype(value) == DType::F32 => Some(size),
        _ => None,
    }
}

/// The value whose last axis `term` reduces, and keeps at size 1.
fn reduced(graph: &Rewriter<'_>, term: Term, reduction: ReduceOp) -> Option<ValueId> {
    let Term::Value(kept) = term else {
        return None;
    };
    let (op, _, &[x]) = graph.op_of(graph.before_reshape(kept))? else {
        return None;
    };
    let is_it = match op {
        &Op::Reduce { op, axes: 1 } => op == reduction,
        // Halves are summed in f32.
        Op::MapReduce {
            program,
            op,
            axes: 1,
        } => {
            let widens = matches!(program.steps(), [(Step::Input(0), _), (Step::Cast(0), _)]);
            *op == reduction && widens && is_fusible(program.dtype())
        }
        _ => false,
    };
    let (_, rows) = graph.dims(x).split_last()?;
    (is_it && graph.dims(kept).split_last() == Some((&1.into(), rows))).then_some(x)
}
