//! Takes queries, keys and values back through what was done only to suit a plain matmul.

use crate::graph::{ValueId, View};
use crate::rewrite::algebra::{Form, Term};
use crate::rewrite::rewriter::Rewriter;
use crate::{Dim, Dims};
use tensorport_core::op::BinaryOp;

/// The last two dims.
pub(super) fn matrix<'a>(graph: &'a Rewriter<'_>, value: ValueId) -> Option<&'a [Dim; 2]> {
    graph.dims(value).last_chunk()
}

/// The same matrices under other batch axes.
pub(super) fn with_batch(
    graph: &mut Rewriter<'_>,
    value: ValueId,
    batch: &[Dim],
) -> Option<ValueId> {
    graph.reshape(value, &[batch, matrix(graph, value)?].concat())
}

/// A value that is another times a number, as those two.
pub(super) fn scaled(graph: &Rewriter<'_>, value: ValueId) -> Option<(ValueId, f64)> {
    let (input, factor) = match graph.form(Term::Value(value))? {
        Form::Binary(BinaryOp::Mul, Term::Value(input), Term::Number(factor))
        | Form::Binary(BinaryOp::Mul, Term::Number(factor), Term::Value(input)) => (input, factor),
        Form::Binary(BinaryOp::Div, Term::Value(input), Term::Number(by)) => (input, by.recip()),
        _ => return None,
    };
    (graph.fact(input) == graph.fact(value)).then_some((input, factor))
}

/// `value` without the positive factors that were applied for this reader alone, and their product.
pub(super) fn unscaled(
    graph: &mut Rewriter<'_>,
    value: ValueId,
    depth: usize,
) -> Option<(ValueId, f64)> {
    if depth == 0 || !graph.is_private(value) {
        return Some((value, 1.0));
    }
    if let Some((input, factor)) = scaled(graph, value).filter(|it| it.1 > 0.0) {
        let (source, earlier) = unscaled(graph, input, depth - 1)?;
        return Some((source, earlier * factor));
    }
    let Some((view, input)) = graph.view_of(value) else {
        return Some((value, 1.0));
    };
    let (view, dims) = (view.clone(), Dims::from(graph.dims(value)));
    match unscaled(graph, input, depth - 1)? {
        (source, _) if source == input => Some((value, 1.0)),
        (source, factor) => Some((graph.view(view, source, &dims)?, factor)),
    }
}

/// Swaps the last two axes. It does so before any change of the batch axes, where it may undo a swap.
pub(super) fn transposed(
    graph: &mut Rewriter<'_>,
    value: ValueId,
    depth: usize,
) -> Option<ValueId> {
    let mut dims = Dims::from(graph.dims(value));
    let rows = dims.len().checked_sub(2)?;
    dims.swap(rows, rows + 1);
    let keeps_matrices = |it: &(_, _)| depth > 0 && matrix(graph, it.1) == matrix(graph, value);
    match graph.view_of(value).filter(keeps_matrices) {
        Some((View::Reshape(_), input)) => {
            let input = transposed(graph, input, depth - 1)?;
            graph.reshape(input, &dims)
        }
        _ => graph.permute(value, &Vec::from_iter((0..rows).chain([rows + 1, rows]))),
    }
}

/// `[batch, heads, tokens, size]` before each head was repeated for a group of queries' heads.
pub(super) fn ungrouped(graph: &mut Rewriter<'_>, value: ValueId) -> Option<ValueId> {
    let repeated = graph.before_reshape(value);
    let (View::Broadcast(_), once) = graph.view_of(repeated)? else {
        return None;
    };
    let ([batch, _, tokens, size], [b, groups @ Dim::Fixed(1..), Dim::Fixed(1), t, d]) =
        (graph.dims(value), graph.dims(once))
    else {
        return None;
    };
    let dims = [b, groups, t, d].map(Dim::clone);
    let [same_batch, same_groups, _, same_tokens, same_size] = graph.dims(repeated) else {
        return None;
    };
    let is_repeat = [same_batch, same_groups, same_tokens, same_size] == dims.each_ref();
    (is_repeat && [batch, tokens, size] == [b, t, d]).then(|| graph.reshape(once, &dims))?
}
