//! The second stage: simplifying a graph, once for all devices and sizes.

mod activations;
mod algebra;
mod attention;
mod constants;
mod conv;
mod cse;
mod dead_code;
mod norms;
mod projections;
mod rewriter;
mod views;

pub(crate) use constants::{Folding, fold_constants};
pub(crate) use dead_code::{is_observable, live_nodes};

use crate::{Graph, Module, Pass, Result};
use rewriter::Rule;

const RULES: [(Pass, Rule); 7] = [
    (Pass::Views, views::join),
    (Pass::Activations, activations::recognise),
    (Pass::Norms, norms::norm),
    (Pass::Norms, norms::affine),
    (Pass::Norms, norms::softmax),
    (Pass::Attention, attention::recognise),
    (Pass::BatchNorm, conv::fold),
];

pub(crate) fn rewrite(module: &Module, disabled: &[Pass]) -> Result<Graph> {
    let is_on = |pass| !disabled.contains(&pass);
    let mut graph = match is_on(Pass::Repeats) {
        true => cse::run(&module.graph)?,
        false => module.graph.clone(),
    };
    if is_on(Pass::DeadCode) {
        graph = dead_code::run(&graph, is_observable)?;
    }
    let rules = Vec::from_iter(RULES.iter().filter(|it| is_on(it.0)).map(|it| it.1));
    let graph = match rewriter::apply(&graph, module, &rules)? {
        // Each layer has prepared the same mask.
        Some(graph) if is_on(Pass::Repeats) => cse::run(&graph)?,
        rewritten => rewritten.unwrap_or(graph),
    };
    match is_on(Pass::Projections) {
        true => Ok(projections::join(&graph, module)?.unwrap_or(graph)),
        false => Ok(graph),
    }
}
