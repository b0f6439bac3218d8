//! Folds a batch norm, or any constant scale and shift of each channel, into the convolution before
//! it. The new weights are maps of constants, which are computed once.

use super::algebra::{Form, Term, commuted, is_fusible};
use super::rewriter::Rewriter;
use crate::formula::{Formula, PRODUCT, SUM};
use crate::graph::{Operation, ValueId};
use crate::{DType, Dim, Dims};
use tensorport_core::Op;
use tensorport_core::op::BinaryOp;

/// The most operations in one map between the convolution and the result.
const MOST_DEPTH: usize = 4;

struct Conv {
    /// With a bias.
    op: Op,
    x: ValueId,
    weight: ValueId,
    /// The axis of `weight` that runs through the result's channels.
    filters: usize,
    bias: ValueId,
}

pub(super) fn fold(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let conv = scaled(graph, Term::Value(root), root, MOST_DEPTH)?;
    let inputs = [conv.x, conv.weight, conv.bias];
    graph.add(
        Operation::Compute(conv.op, Vec::new()),
        &inputs,
        graph.fact(root),
    )
}

/// The convolution that gives `term`, a step in the map that gives `root`.
fn scaled(graph: &mut Rewriter<'_>, term: Term, root: ValueId, depth: usize) -> Option<Conv> {
    let Form::Binary(op, first, second) = graph.form(term)? else {
        return None;
    };
    let (formula, scales, orders): (Formula, _, _) = match op {
        BinaryOp::Add => (SUM, false, 2),
        BinaryOp::Sub => (|x| x[0] - x[1], false, 1),
        BinaryOp::Mul => (PRODUCT, true, 2),
        BinaryOp::Div => (|x| x[0] / x[1], true, 1),
        _ => return None,
    };
    let (inner, constant) = commuted(first, second).take(orders).find(|it| match it.1 {
        Term::Value(value) => graph.is_constant(value),
        other => matches!(other, Term::Number(_)),
    })?;
    let mut conv = match inner {
        Term::Value(value) => plain(graph, value, root)?,
        _ => scaled(graph, inner, root, depth.checked_sub(1)?)?,
    };
    let (dims, dtype) = (Dims::from(graph.dims(root)), graph.dtype(root));
    let vector = graph.vector(constant, &dims, 1)?;
    conv.bias = graph.map(&[conv.bias, vector], &dims[1..2], dtype, formula)?;
    if scales {
        // Whoever gave the weight may keep it, beside the scaled one.
        let is_tight =
            (graph.parameter(conv.weight)).is_some_and(|it| it.device().has_memory_limit());
        // Scaled weights could leave f16's range, or be infinite where the result is not NaN.
        let is_unsafe =
            dtype == DType::F16 || matches!(constant, Term::Number(it) if !(it as f32).is_normal());
        if is_tight
            || is_unsafe
            || !graph.is_private(conv.weight)
            || !graph.is_constant(conv.weight)
        {
            return None;
        }
        let taps = Dims::from(graph.dims(conv.weight));
        let mut per_filter = Dims::from_elem(Dim::from(1), taps.len());
        *per_filter.get_mut(conv.filters)? = dims[1].clone();
        let vector = graph.reshape(vector, &per_filter)?;
        conv.weight = graph.map(&[conv.weight, vector], &taps, dtype, formula)?;
    }
    Some(conv)
}

/// The convolution that gives `value`, which `root` alone reads.
fn plain(graph: &mut Rewriter<'_>, value: ValueId, root: ValueId) -> Option<Conv> {
    let (op @ (Op::Conv { .. } | Op::ConvTranspose { .. }), _, &[x, weight, ref bias @ ..]) =
        graph.op_of(value)?
    else {
        return None;
    };
    let (mut op, bias) = (op.clone(), bias.first().copied());
    let (has_bias, filters) = match &mut op {
        Op::Conv {
            bias,
            residual: false,
            activation: None,
            ..
        } => (bias, 0),
        Op::ConvTranspose {
            bias, groups: 1, ..
        } => (bias, 1),
        _ => return None,
    };
    *has_bias = true;
    // A number in a formula is read as an f32.
    let is_alike = graph.fact(value) == graph.fact(root) && is_fusible(graph.dtype(root));
    if !is_alike || !graph.is_private(value) {
        return None;
    }
    let bias = bias.or_else(|| graph.compact(Term::Number(0.0)))?;
    Some(Conv {
        op,
        x,
        weight,
        filters,
        bias,
    })
}
