//! The fourth stage: from logical ops to kernels that a device accepts, at known sizes.
//!
//! `dispatch` takes one op there. An eager op is then launched. A graph's ops go the same way on
//! placeholders, so that their kernels are recorded, and the `passes` fuse those.

mod dispatch;
mod fallback;
mod interpret;
pub(crate) mod kernel_graph;
mod partition_report;
mod passes;
mod recorder;
mod simplify;
mod subgraphs;
mod transfer;

pub(crate) use dispatch::{Call, run, run_on, update};
pub(crate) use interpret::interpret;
pub(crate) use partition_report::Partition;
pub(crate) use recorder::Lowering;

use crate::{Bindings, Module, Pass, Result, Tensor};
use kernel_graph::KernelGraph;

/// The kernels of a partitioned module, for inputs like these.
pub(crate) fn lower(
    module: &Module,
    inputs: &[Tensor],
    bindings: &Bindings,
    disabled: &[Pass],
) -> Result<KernelGraph> {
    let mut kernels = if subgraphs::has_compiler(module) && !disabled.contains(&Pass::Subgraphs) {
        subgraphs::lower(module, inputs, bindings)?
    } else {
        Lowering::run(inputs, module.graph.nodes().len(), |inputs| {
            interpret(module, inputs, bindings)
        })?
    };
    passes::optimise(&mut kernels, disabled)?;
    Ok(kernels)
}
