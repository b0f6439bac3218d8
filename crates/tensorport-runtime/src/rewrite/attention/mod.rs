//! Finds `softmax(query · keyᵀ × scale + mask) · value`, looking back from its last matmul.
//!
//! The matrices may have any batch axes, which may be regrouped on the way.

mod causal;
mod mask;
mod operands;

use super::algebra::{Form, Term, commuted, is_fusible};
use super::rewriter::Rewriter;
use crate::graph::{Operation, ValueId, View};
use crate::{Dim, Dims, TensorFact};
use mask::Mask;
use operands::{matrix, scaled, transposed, ungrouped, unscaled, with_batch};
use tensorport_core::Op;
use tensorport_core::op::{BinaryOp, CompareOp, Step};

/// The most nodes from one matmul to the other.
const MOST_DEPTH: usize = 20;

/// How a value follows from the first matmul.
struct Scores {
    /// `[batch.., queries, size]`.
    query: ValueId,
    /// `[batch.., keys, size]`.
    key: ValueId,
    scale: f64,
    mask: Option<Mask>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Logits,
    /// After softmax, which gives NaN to a query that sees no key.
    Weights,
    /// After those have been replaced by zeros.
    Guarded,
}

pub(super) fn recognise(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let (Op::MatMul, _, &[weights, value]) = graph.op_of(root)? else {
        return None;
    };
    let dtype = Some(graph.dtype(root)).filter(|&it| is_fusible(it))?;
    let Scores {
        query,
        key,
        scale,
        mask,
        stage,
    } = private_scores(graph, weights, MOST_DEPTH)?;
    let scale = scale as f32;
    if stage == Stage::Logits || !(scale > 0.0 && scale.is_normal()) || graph.dtype(query) != dtype
    {
        return None;
    }

    let dims = Dims::from(graph.dims(root));
    let (batch, [queries, size]) = dims.split_last_chunk()?;
    let frame = mask.as_ref().map(|mask| &mask.frame[..]);
    let [batch, heads] = batch_and_heads(graph, batch, frame, query);
    let mut inputs = Vec::new();
    for operand in [query, key, value] {
        inputs.push(with_batch(graph, operand, &[batch.clone(), heads.clone()])?);
    }
    if let (Some(key), Some(value)) = (ungrouped(graph, inputs[1]), ungrouped(graph, inputs[2]))
        && graph.dims(key)[1] == graph.dims(value)[1]
    {
        (inputs[1], inputs[2]) = (key, value);
    }
    let causal = mask.as_ref().is_some_and(|mask| mask.is_causal(graph));
    if let Some(mask) = mask.filter(|_| !causal) {
        let mask = mask.finish(graph, stage == Stage::Guarded, dtype)?;
        inputs.push(with_batch(graph, mask, &[batch.clone(), heads.clone()])?);
    }
    let op = Op::Attention {
        mask: inputs.len() > 3,
        causal,
        lengths: false,
    };
    let fact = TensorFact::new([&batch, queries, &heads, size], dtype);
    let mixed = graph.add(Operation::Compute(op, vec![scale.into()]), &inputs, fact)?;
    let by_head = graph.permute(mixed, &[0, 2, 1, 3])?;
    graph.reshape(by_head, &dims)
}

/// `batch` as two axes: those that the mask or the queries had, which can then be read in place.
fn batch_and_heads(
    graph: &Rewriter<'_>,
    batch: &[Dim],
    mask: Option<&[Dim]>,
    query: ValueId,
) -> [Dim; 2] {
    let count: Dim = batch.iter().product();
    let earlier = [mask, Some(graph.dims(graph.before_reshape(query)))];
    let earlier = earlier
        .into_iter()
        .flatten()
        .filter_map(|dims| dims.split_last_chunk::<2>());
    let pair = earlier
        .map(|it| it.0)
        .chain([batch])
        .find_map(|axes| match axes {
            [entries, heads @ Dim::Fixed(1..)] if entries * heads == count => {
                Some([entries.clone(), heads.clone()])
            }
            _ => None,
        });
    pair.unwrap_or([count, 1.into()])
}

/// If anything else reads the scores, they must be stored anyway.
fn private_scores(graph: &mut Rewriter<'_>, value: ValueId, depth: usize) -> Option<Scores> {
    graph
        .is_private(value)
        .then(|| scores(graph, value, depth))?
}

fn scores(graph: &mut Rewriter<'_>, value: ValueId, depth: usize) -> Option<Scores> {
    let (node, depth) = (graph.node(value)?, depth.checked_sub(1)?);
    let dims = Dims::from(graph.dims(value));
    let (batch, _) = dims.split_last_chunk::<2>()?;
    let scores = match (&node.operation, &node.inputs[..]) {
        // One with a constant is a linear layer, whose weight is better packed.
        (Operation::Compute(Op::MatMul, _), &[query, key]) if !graph.is_constant(key) => {
            let (query, query_scale) = unscaled(graph, query, depth)?;
            let (key, key_scale) = unscaled(graph, key, depth)?;
            return Some(Scores {
                query,
                key: transposed(graph, key, depth)?,
                scale: query_scale * key_scale,
                mask: None,
                stage: Stage::Logits,
            });
        }
        (Operation::Compute(Op::Softmax { log: false }, _), &[input]) => Scores {
            stage: Stage::Weights,
            ..private_scores(graph, input, depth).filter(|it| it.stage == Stage::Logits)?
        },
        (Operation::View(View::Reshape(_)), &[input])
            if matrix(graph, input) == matrix(graph, value) =>
        {
            let scores = private_scores(graph, input, depth)?;
            return Some(Scores {
                query: with_batch(graph, scores.query, batch)?,
                key: with_batch(graph, scores.key, batch)?,
                ..scores
            });
        }
        (Operation::View(View::Broadcast(_)) | Operation::Contiguous, &[input]) => {
            private_scores(graph, input, depth)?
        }
        (Operation::Compute(Op::Map(program), _), &[input])
            if is_fusible(program.dtype())
                && program.steps()[1..]
                    .iter()
                    .all(|it| matches!(it, &(Step::Cast(_), to) if is_fusible(to)))
                && matches!(program.steps()[0].0, Step::Input(0)) =>
        {
            private_scores(graph, input, depth)?
        }
        _ => mapped(graph, value, depth)?,
    };
    broadcast(graph, scores, &dims)
}

/// The scores after a scale, a mask or a guard.
fn mapped(graph: &mut Rewriter<'_>, value: ValueId, depth: usize) -> Option<Scores> {
    let (dims, dtype) = (Dims::from(graph.dims(value)), graph.dtype(value));
    let logits = |graph: &mut Rewriter<'_>, term| {
        let Term::Value(input) = term else {
            return None;
        };
        let scores = private_scores(graph, input, depth).filter(|it| it.stage == Stage::Logits)?;
        broadcast(graph, scores, &dims)
    };
    if let Some((input, factor)) = scaled(graph, value) {
        let scores = logits(graph, Term::Value(input)).filter(|it| it.mask.is_none())?;
        return Some(Scores {
            scale: scores.scale * factor,
            ..scores
        });
    }
    let (scores, mask) = match graph.form(Term::Value(value))? {
        Form::Select(test, Term::Number(0.0), kept @ Term::Value(weights)) => {
            let Form::Compare(CompareOp::Ne, a, b) = graph.form(test)? else {
                return None;
            };
            let is_guard = a == kept && b == kept && graph.readers(weights) == 2;
            let scores = is_guard.then(|| scores(graph, weights, depth))??;
            return (scores.stage != Stage::Logits).then_some(Scores {
                stage: Stage::Guarded,
                ..scores
            });
        }
        Form::Binary(BinaryOp::Add, a, b) => {
            let (mut scores, term) =
                commuted(a, b).find_map(|(a, b)| Some((logits(graph, a)?, b)))?;
            let mask = Mask::added(graph, scores.mask.take(), term, &dims, dtype)?;
            (scores, mask)
        }
        Form::Select(test, first, second) => {
            let (input, fill, seen) = match (first, second) {
                (input, Term::Number(fill)) => (input, fill, true),
                (Term::Number(fill), input) => (input, fill, false),
                _ => return None,
            };
            let mut scores = logits(graph, input)?;
            let mask = Mask::filled(graph, scores.mask.take(), (test, seen), fill, &dims, dtype)?;
            (scores, mask)
        }
        _ => return None,
    };
    Some(Scores {
        mask: Some(mask),
        ..scores
    })
}

/// Broadcasts the queries and the keys, so that they give scores of `dims`.
fn broadcast(graph: &mut Rewriter<'_>, mut scores: Scores, dims: &[Dim]) -> Option<Scores> {
    let (batch, [queries, keys]) = dims.split_last_chunk()?;
    let (own_batch, [own_queries, _]) = graph.dims(scores.query).split_last_chunk()?;
    let [own_keys, _] = matrix(graph, scores.key)?;
    let own = [own_batch, &[own_queries.clone(), own_keys.clone()]].concat();
    if own == dims {
        return Some(scores);
    } else if own_keys != keys && scores.stage != Stage::Logits {
        return None;
    }
    if let Some(mask) = &mut scores.mask {
        mask.frame = (*mask.frame == *own).then(|| dims.into())?;
    }
    for (operand, rows) in [(&mut scores.query, queries), (&mut scores.key, keys)] {
        let [_, size] = matrix(graph, *operand)?;
        *operand = graph.broadcast(*operand, &[batch, &[rows.clone(), size.clone()]].concat())?;
    }
    Some(scores)
}
