//! Tracing a module again at known sizes, and asking graph compilers which of its nodes they take.

use crate::lower::dispatch::Call;
use crate::lower::interpret::{interpret, interpret_node};
use crate::tensor::Inputs;
use crate::trace::Tracer;
use crate::{Bindings, Error, Layout, Module, Result, Scalar, Tensor, call_site};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::sync::Arc;
use tensorport_core::graph::{Node, Operation};
use tensorport_core::{Claim, Op, Operand};

/// No composite's decompositions nest deeper, unless it is a custom op that calls itself.
const MOST_NESTING: usize = 16;

/// A module whose dims are fixed, and its compilers' answers.
#[derive(Clone)]
pub(super) struct Claimed {
    pub(super) module: Module,
    /// By node. One that is no compiler's business has none.
    pub(super) claims: Vec<Option<Claim>>,
}

/// A declined composite is replaced by its decomposition if all of that is claimed. Otherwise its
/// pieces would cross back and forth, so it stays whole.
pub(super) fn claim(module: &Module, inputs: &[Tensor], bindings: &Bindings) -> Result<Claimed> {
    // This checks each node at these sizes, and folds what they make constant.
    let fixed = trace(inputs, |_, inputs| interpret(module, inputs, bindings))?;
    let whole = Claimed::new(retrace(&fixed, inputs, &FxHashSet::default())?.0)?;
    let mut kept_whole = FxHashSet::default();
    loop {
        let (mut claimed, mut decomposed) = (whole.clone(), FxHashSet::default());
        // For each node, the one in `whole` that it is a piece of.
        let mut origins = Vec::from_iter(0..whole.claims.len());
        for _ in 0..MOST_NESTING {
            let mut chosen = FxHashSet::from_iter(claimed.declined());
            chosen.retain(|&at| claimed.is_composite(at) && !kept_whole.contains(&origins[at]));
            if chosen.is_empty() {
                break;
            }
            decomposed.extend(chosen.iter().map(|&at| origins[at]));
            let (module, sources) = retrace(&claimed.module, inputs, &chosen)?;
            origins = sources.into_iter().map(|at| origins[at]).collect();
            claimed = Claimed::new(module)?;
        }
        let declined = FxHashSet::from_iter(claimed.declined().map(|at| origins[at]));
        if declined.is_disjoint(&decomposed) {
            return Ok(claimed);
        }
        kept_whole.extend(declined);
    }
}

impl Claimed {
    fn new(module: Module) -> Result<Self> {
        let nodes = module.graph.nodes();
        let mut claims = vec![None; nodes.len()];
        for (number, device) in module.devices.iter().enumerate() {
            let Some(compiler) = device.backend().graph_compiler() else {
                continue;
            };
            let answers = device.watch(compiler.claim(&module.graph))?;
            if answers.len() != nodes.len() {
                let reason = format!("it gave {} claims for {} nodes", answers.len(), nodes.len());
                return Err(Error::backend(device, reason));
            }
            for ((node, claim), answer) in nodes.iter().zip(&mut claims).zip(answers) {
                let is_work = !node.inputs.is_empty() && node.operation != Operation::Transfer;
                if is_work && node.device == number {
                    *claim = Some(match has_empty_operand(&module, node) {
                        true => Claim::Declined("an operand is empty".into()),
                        false => answer,
                    });
                }
            }
        }
        Ok(Self { module, claims })
    }

    fn declined(&self) -> impl Iterator<Item = usize> {
        (0..self.claims.len()).filter(|&at| matches!(self.claims[at], Some(Claim::Declined(_))))
    }

    fn is_composite(&self, at: usize) -> bool {
        let node = &self.module.graph.nodes()[at];
        matches!(&node.operation, Operation::Compute(op, _) if !op.is_primitive())
            && !has_empty_operand(&self.module, node)
    }
}

fn has_empty_operand(module: &Module, node: &Node) -> bool {
    let operands = node.inputs.iter().chain(&node.outputs);
    let mut dims = operands.flat_map(|&it| module.graph.values()[it].dims());
    dims.any(|dim| dim.fixed() == Some(0))
}

/// The module of what `body` does to placeholders like `inputs`.
fn trace(
    inputs: &[Tensor],
    body: impl FnOnce(&Arc<Tracer>, Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<Module> {
    let (module, _) = Tracer::run(Bindings::NONE, None, |tracer| {
        let placeholder = |(at, like): (usize, &Tensor)| {
            let input = Operation::Input(at.to_string());
            tracer.record_one(input, [], like.device(), like.fact())
        };
        let inputs = inputs.iter().enumerate().map(placeholder);
        body(tracer, inputs.collect::<Result<_>>()?)
    })?;
    Ok(module)
}

/// The same function with the nodes at these positions decomposed, and with no view that copies.
/// For each new node, it also gives the position of the old one that made it.
fn retrace(
    module: &Module,
    inputs: &[Tensor],
    decomposed: &FxHashSet<usize>,
) -> Result<(Module, Vec<usize>)> {
    let mut sources = Vec::new();
    let traced = trace(inputs, |tracer, inputs| {
        let (mut inputs, mut values) = (inputs.into_iter(), Vec::<Tensor>::new());
        for (at, node) in module.graph.nodes().iter().enumerate() {
            let mut operands = Vec::from_iter(node.inputs.iter().map(|&it| values[it].clone()));
            let results = call_site::within(node.site, || match &node.operation {
                Operation::Input(_) => Ok(Vec::from_iter(inputs.next())),
                Operation::Parameter(name) => {
                    Ok(vec![parameter(tracer, &module.parameters[name])?])
                }
                Operation::Contiguous if operands[0].layout.is_contiguous() => Ok(operands),
                // A decoder's first step joins its keys to an empty cache.
                &Operation::Concat(axis) if operands.iter().any(|it| it.numel() > 0) => {
                    operands.retain(|it| it.numel() > 0);
                    Ok(vec![Tensor::cat(&operands, axis)?])
                }
                Operation::Compute(op, scalars) if decomposed.contains(&at) => {
                    decompose(module, node, op, scalars, &operands)
                }
                operation => {
                    if let Operation::View(view) = operation
                        && view.apply(&operands[0].layout, Bindings::NONE)?.is_none()
                    {
                        operands[0] = operands[0].contiguous()?;
                    }
                    interpret_node(module, node, node.device, operands)
                }
            })?;
            values.extend(results);
            sources.resize(tracer.node_count()?, at);
        }
        let outputs = module.graph.outputs().iter();
        Ok(outputs.map(|&it| values[it].clone()).collect())
    })?;
    // A constant that a decomposition returned as it is becomes a node only at the end.
    sources.resize(traced.graph.nodes().len(), 0);
    Ok((traced, sources))
}

/// A weight as views of what is stored, so that a transposed or broadcast one needs no copy. It is
/// a placeholder, so that a decomposition does not fold a quantised weight into floats.
fn parameter(tracer: &Arc<Tracer>, weight: &Tensor) -> Result<Tensor> {
    if weight.layout.is_dense() || weight.is_shared() {
        return tracer.capture(weight);
    }
    let mut broadcast = (0..weight.rank()).filter(|&axis| weight.layout.strides()[axis] == 0);
    let once = broadcast.try_fold(weight.layout.clone(), |it, axis| it.slice(axis, 0..1, 1))?;
    let mut order = Vec::from_iter(0..once.rank());
    if !once.is_contiguous() {
        order.sort_by_key(|&axis| Reverse(once.strides()[axis].unsigned_abs()));
    }
    let mut stored = tracer.capture(&weight.view(once.permute(&order)?))?;
    if !order.is_sorted() {
        let mut inverse = Vec::from_iter(0..once.rank());
        inverse.sort_by_key(|&axis| order[axis]);
        stored = stored.permute(&inverse[..])?;
    }
    stored.expanded(weight.layout.shape())
}

fn decompose(
    module: &Module,
    node: &Node,
    op: &Op,
    scalars: &[Scalar],
    operands: &[Tensor],
) -> Result<Vec<Tensor>> {
    let output = |&value: &usize| {
        let fact = &module.graph.values()[value];
        let layout = Layout::dense(&fact.shape(Bindings::NONE)?)?;
        Ok(Operand::new(fact.dtype(), layout))
    };
    let call = Call {
        device: module.device(node.device)?,
        op,
        inputs: &Inputs::from_iter(operands),
        scalars,
        outputs: &node
            .outputs
            .iter()
            .map(output)
            .collect::<Result<Vec<_>>>()?,
        custom: module.custom_ops.get(op),
    };
    Ok(call.decomposed()?.into_vec())
}
