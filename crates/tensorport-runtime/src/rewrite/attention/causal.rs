//! Finds masks that depend only on whether a key comes after its query.

use crate::graph::{Slice, ValueId, View};
use crate::rewrite::algebra::{Form, Term};
use crate::rewrite::rewriter::Rewriter;
use crate::{DType, Dim};
use tensorport_core::Op;
use tensorport_core::op::{CompareOp, Step};

/// The most nodes from the positions, or from a constant, to the mask.
const MOST_DEPTH: usize = 6;
/// The most elements of a constant that are read.
const MOST_READ: usize = 1 << 24;

/// For scores of `dims`, the mask's one value up to the diagonal, and its one value beyond.
pub(super) fn triangle(graph: &Rewriter<'_>, mask: ValueId, dims: &[Dim]) -> Option<[f64; 2]> {
    sides(graph, graph.term(mask), dims.last_chunk()?, MOST_DEPTH)
}

fn sides(graph: &Rewriter<'_>, term: Term, matrix: &[Dim; 2], depth: usize) -> Option<[f64; 2]> {
    let (value, depth) = match term {
        Term::Number(number) => return Some([number; 2]),
        Term::Value(value) if graph.dims(value).last_chunk() == Some(matrix) => {
            (value, depth.checked_sub(1)?)
        }
        _ => return None,
    };
    let of = |term| sides(graph, term, matrix, depth);
    let are_positions = |query, key| {
        counts(graph, query, &[matrix[0].clone(), 1.into()]) && counts(graph, key, &matrix[1..])
    };
    match (graph.form(term), graph.view_of(value)) {
        (Some(Form::Compare(CompareOp::Le, key, query)), _) => {
            are_positions(query, key).then_some([1.0, 0.0])
        }
        (Some(Form::Compare(CompareOp::Lt, query, key)), _) => {
            are_positions(query, key).then_some([0.0, 1.0])
        }
        (Some(Form::Select(test, then, otherwise)), _) => {
            let (test, choices) = (of(test)?, [of(otherwise)?, of(then)?]);
            Some([0, 1].map(|side| choices[usize::from(test[side] != 0.0)][side]))
        }
        (_, Some((View::Reshape(_), source))) => of(graph.term(source)),
        (
            _,
            Some((
                View::Slice(Slice {
                    start: Dim::Fixed(0),
                    step: 1,
                    ..
                }),
                whole,
            )),
        ) => sides(
            graph,
            graph.term(whole),
            graph.dims(whole).last_chunk()?,
            depth,
        ),
        _ => of_constant(graph, value),
    }
}

/// Whether `term` counts up from 0, and has these `dims` after axes of size 1.
fn counts(graph: &Rewriter<'_>, term: Term, dims: &[Dim]) -> bool {
    let Term::Value(value) = term else {
        return false;
    };
    let before = graph.dims(value).strip_suffix(dims);
    before.is_some_and(|axes| axes.iter().all(|it| it.fixed() == Some(1)))
        && matches!(graph.op_of(graph.before_reshape(value)), Some((Op::Map(program), ..))
            if matches!(program.steps(), [(Step::Index, _)] | [(Step::Index, _), (Step::Cast(0), DType::I32 | DType::I64)]))
}

fn of_constant(graph: &Rewriter<'_>, value: ValueId) -> Option<[f64; 2]> {
    let mut tensor = graph.constant(value)?.clone();
    while tensor.rank() > 2 && (tensor.shape()[0] == 1 || tensor.layout.strides()[0] == 0) {
        tensor = tensor.select(0, 0).ok()?;
    }
    let (&[(1..), keys @ (2..)], ..=MOST_READ) = (tensor.shape(), tensor.numel()) else {
        return None;
    };
    let all = tensor.to_dtype(DType::F32).ok()?.to_vec::<f32>().ok()?;
    let mut places = all.iter().enumerate();
    let is_triangle = places.all(|(at, &it)| it == all[usize::from(at % keys > at / keys)]);
    is_triangle.then(|| [all[0].into(), all[1].into()])
}
