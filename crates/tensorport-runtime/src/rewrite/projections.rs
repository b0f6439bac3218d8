//! Joins linear layers that read the same input, such as attention's query, key and value
//! projections. Their weights are concatenated once, and each result is a slice of one GEMM's.

use super::algebra::{Form, Term, commuted, is_fusible};
use super::constants::constant_values;
use super::rewriter::{self, Rewriter};
use crate::formula::SUM;
use crate::graph::{Node, Operation, Slice, ValueId, View};
use crate::{DeviceClass, Dim, Graph, Module, Result, Tensor, TensorFact};
use rustc_hash::FxHashMap;
use tensorport_core::op::BinaryOp;
use tensorport_core::{Bindings, Op};

/// Two layers may be a gated linear unit, which has a kernel of its own.
const FEWEST_LAYERS: usize = 3;
/// A layer with more weights fills a GPU by itself, and a copy of them would be dear.
const MOST_WEIGHTS: usize = 1 << 20;
/// The joined weights are copies. They may take this share of the parameters' bytes, so that a model
/// stays within 1.15 times its weights, or else the bytes below, which no GPU misses.
const SHARE: usize = 8;
const FREE_BYTES: usize = 1 << 20;

const BIASED: Op = Op::Linear {
    bias: true,
    activation: None,
    residual: false,
};

/// `graph` with its layers joined, or `None` if it has none to join.
pub(super) fn join(graph: &Graph, module: &Module) -> Result<Option<Graph>> {
    // A CPU gains little from fewer launches, and would keep the weights twice.
    let suits = |it: &Tensor| {
        let device = it.device();
        device.info().class != DeviceClass::Cpu && !device.has_memory_limit() && !it.is_shared()
    };
    if !module.parameters.values().all(suits) || siblings(graph, is_product).is_empty() {
        return Ok(None);
    }
    let biased = rewriter::apply(graph, module, &[as_linear, add_bias])?;
    let graph = biased.as_ref().unwrap_or(graph);
    let mut groups = siblings(graph, |op| *op == BIASED);
    keep_affordable(&mut groups, graph, module)?;
    if groups.is_empty() {
        return Ok(None);
    }

    // The constants go first, so that all of a group's weights precede its first layer.
    let is_constant = constant_values(graph);
    let mut nodes = Vec::from_iter(graph.nodes());
    nodes.sort_by_key(|node| !is_constant[node.outputs[0]]);
    let (mut joined, mut moved) = (Graph::new(), vec![None; is_constant.len()]);
    for node in nodes {
        let new = |values: &[ValueId]| Vec::from_iter(values.iter().filter_map(|&it| moved[it]));
        let (old, results) = if let Some(layers) = groups.get(&node.outputs[0]) {
            let inputs = Vec::from_iter(layers.iter().map(|layer| new(&layer.inputs)));
            let old = layers.iter().map(|layer| layer.outputs[0]).collect();
            (old, push_joined(&mut joined, node, &inputs)?)
        } else if moved[node.outputs[0]].is_none() {
            let mut copy = node.clone();
            copy.inputs = new(&node.inputs);
            let facts = node.outputs.iter().map(|&it| graph.values()[it].clone());
            (node.outputs.clone(), joined.push(copy, facts)?.to_vec())
        } else {
            continue;
        };
        std::iter::zip(old, results).for_each(|(old, new)| moved[old] = Some(new));
    }
    joined.set_outputs(graph.outputs().iter().filter_map(|&it| moved[it]).collect())?;
    joined.set_guards(graph.guards().to_vec());
    Ok(Some(joined))
}

/// Keeps the first groups, as many as there is room to copy.
fn keep_affordable(
    groups: &mut FxHashMap<ValueId, Vec<&Node>>,
    graph: &Graph,
    module: &Module,
) -> Result<()> {
    let bytes = |it: &Tensor| it.dtype().bytes_for(it.numel());
    let room = FREE_BYTES.max(module.parameters.values().map(bytes).sum::<usize>() / SHARE);
    let mut copied = 0;
    for node in graph.nodes() {
        let first = &node.outputs[0];
        for layer in groups.get(first).into_iter().flatten() {
            copied += graph.values()[layer.inputs[1]].bytes(Bindings::NONE)?;
        }
        if copied > room {
            groups.remove(first);
        }
    }
    Ok(())
}

fn is_product(op: &Op) -> bool {
    matches!(
        op,
        Op::MatMul
            | Op::Linear {
                activation: None,
                residual: false,
                ..
            }
    )
}

/// The groups of such layers with small constant weights, by the result of each group's first.
fn siblings(graph: &Graph, is_layer: fn(&Op) -> bool) -> FxHashMap<ValueId, Vec<&Node>> {
    let is_constant = constant_values(graph);
    let mut by_input = FxHashMap::<_, Vec<_>>::default();
    for node in graph.nodes() {
        if let (Operation::Compute(op, _), &[x, weight, ref bias @ ..], &[y]) =
            (&node.operation, &node.inputs[..], &node.outputs[..])
            && is_layer(op)
            && !is_constant[x]
            && bias.iter().chain([&weight]).all(|&it| is_constant[it])
            && is_small(graph.values()[weight].dims())
            && (*op != BIASED || fit(graph, [x, weight, y], bias))
        {
            by_input.entry((x, node.device)).or_default().push(node);
        }
    }
    let groups = by_input.into_values();
    (groups.filter(|layers| layers.len() >= FEWEST_LAYERS))
        .map(|layers| (layers[0].outputs[0], layers))
        .collect()
}

fn is_small(weight: &[Dim]) -> bool {
    let count = |count: usize, dim: &Dim| count.checked_mul(dim.fixed()?);
    let count = weight.iter().try_fold(1, count);
    weight.len() == 2 && count.is_some_and(|it| it <= MOST_WEIGHTS)
}

/// Whether a layer's operands agree, which those of a graph from a file need not.
fn fit(graph: &Graph, operands: [ValueId; 3], bias: &[ValueId]) -> bool {
    let [x, weight, y] = operands.map(|it| graph.values()[it].dims());
    matches!((x, weight, y, bias), ([m, k], [n, width], [rows, columns], &[bias])
        if (m, n, k) == (rows, columns, width) && graph.values()[bias].dims() == &weight[..1])
}

/// Adds one layer in the place of `first` for those with these inputs, and gives their results.
fn push_joined(graph: &mut Graph, first: &Node, layers: &[Vec<ValueId>]) -> Result<Vec<ValueId>> {
    let x = graph.values()[layers[0][0]].clone();
    let (m, k) = (&x.dims()[0], &x.dims()[1]);
    let width = |layer: &Vec<ValueId>| graph.values()[layer[2]].dims()[0].clone();
    let widths = Vec::from_iter(layers.iter().map(width));
    let n = widths.iter().fold(Dim::from(0), |sum, width| &sum + width);
    let mut push = |operation, inputs: &[ValueId], dims: &[Dim]| -> Result<ValueId> {
        let mut node = Node::new(operation, inputs).on(first.device);
        node.site = first.site;
        Ok(graph.push(node, [TensorFact::new(dims, x.dtype())])?[0])
    };
    let all = |at: usize| Vec::from_iter(layers.iter().map(|layer| layer[at]));
    let weight = push(Operation::Concat(0), &all(1), &[n.clone(), k.clone()])?;
    let bias = push(Operation::Concat(0), &all(2), std::slice::from_ref(&n))?;
    let inputs = [layers[0][0], weight, bias];
    let y = push(first.operation.clone(), &inputs, &[m.clone(), n])?;
    let mut end = Dim::from(0);
    let part = |width: Dim| {
        let start = end.clone();
        end = &start + &width;
        let slice = Slice {
            axis: 1,
            start,
            end: end.clone(),
            step: 1,
        };
        push(
            Operation::View(View::Slice(slice)),
            &[y],
            &[m.clone(), width],
        )
    };
    widths.into_iter().map(part).collect()
}

/// Gives a bias of zeros to a product with a small constant, if others read its input too.
fn as_linear(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let (op, _, &[x, weight]) = graph.op_of(root)? else {
        return None;
    };
    let is_candidate = is_product(op)
        && graph.readers(x) >= FEWEST_LAYERS
        && graph.is_constant(weight)
        && is_small(graph.dims(weight))
        && is_fusible(graph.dtype(root));
    let weight = match is_candidate.then_some(op)? {
        Op::MatMul => graph.permute(weight, &[1, 0])?,
        _ => weight,
    };
    let (n, dtype) = ([graph.dims(weight)[0].clone()], graph.dtype(root));
    let zero = graph.compact(Term::Number(0.0))?;
    let zero = graph.map(&[zero], &n, dtype, |x| x[0])?;
    let inputs = [x, weight, graph.broadcast(zero, &n)?];
    graph.add(
        Operation::Compute(BIASED, Vec::new()),
        &inputs,
        graph.fact(root),
    )
}

/// Moves a constant that is added to each row of such a layer's result into its bias. Once the
/// result is a slice, it would take a kernel of its own.
fn add_bias(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let Form::Binary(BinaryOp::Add, first, second) = graph.form(Term::Value(root))? else {
        return None;
    };
    let (sums, term) = commuted(first, second).find_map(|pair| match pair {
        (Term::Value(sums), Term::Value(term)) if graph.is_constant(term) => Some((sums, term)),
        _ => None,
    })?;
    let layer = graph.before_reshape(sums);
    let (op, _, &[x, weight, bias]) = graph.op_of(layer)? else {
        return None;
    };
    let fact = graph.fact(root);
    let is_sole = graph.is_private(sums) && graph.is_private(layer);
    let is_alike = graph.fact(sums) == fact && graph.dims(layer).last() == fact.dims().last();
    let is_candidate = *op == BIASED && graph.readers(x) >= FEWEST_LAYERS;
    if !(is_candidate && is_sole && is_alike && graph.is_constant(bias)) {
        return None;
    }
    let last = fact.dims().len().checked_sub(1)?;
    let term = graph.vector(Term::Value(term), fact.dims(), last)?;
    let bias = graph.map(&[bias, term], &fact.dims()[last..], fact.dtype(), SUM)?;
    let operation = Operation::Compute(BIASED, Vec::new());
    let layer = graph.add(operation, &[x, weight, bias], graph.fact(layer))?;
    graph.reshape(layer, fact.dims())
}
