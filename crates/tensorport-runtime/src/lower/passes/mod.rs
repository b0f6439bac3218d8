//! Optimisations of kernels. A fusion is kept only if the device accepts its kernel.
//!
//! Decompositions and transfers bring repeated and dead work that rewriting could not see.

mod compose;
mod cse;
mod dead_code;
mod epilogue;
mod fusion;
mod gated;
mod normed;
mod through_view;

use crate::lower::kernel_graph::KernelGraph;
use crate::{Pass, Result};

pub(super) fn optimise(graph: &mut KernelGraph, disabled: &[Pass]) -> Result<()> {
    type Rewrite = fn(&mut KernelGraph) -> Result<()>;
    let rewrites: [(Pass, Rewrite); 6] = [
        (Pass::Repeats, cse::run),
        (Pass::DeadCode, dead_code::run),
        (Pass::GatedLinear, gated::run),
        (Pass::Epilogue, epilogue::run),
        (Pass::NormedLinear, normed::run),
        (Pass::Fusion, fusion::run),
    ];
    rewrites
        .iter()
        .filter(|(pass, _)| !disabled.contains(pass))
        .try_for_each(|(_, run)| run(graph))
}
