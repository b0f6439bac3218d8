//! The contract of a backend that compiles whole graphs, as an NPU's SDK does.

use crate::graph::{Graph, Operation};
use crate::{Bindings, Buffer, Kernel, Layout, Op, Operand, Request, Result, TensorFact};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Turns parts of a compiled function into one kernel each. A backend offers one through
/// [`Backend::graph_compiler`](crate::Backend::graph_compiler).
///
/// In every graph that it is shown, the dims are fixed and each op follows the rules on [`Op`].
/// Its axes are not merged, so it may have none before the ones that it works on.
pub trait GraphCompiler: Send + Sync {
    /// Answers for each node of `graph`, in order. The runtime decides where subgraphs end, so a
    /// claim must hold whichever of the node's operands turn out to be inputs.
    ///
    /// Only answers about views, ops, assignments, joins and `Contiguous` are heeded, and not those
    /// about a node that is on another device or has an empty operand. A composite that is declined
    /// is offered again as its decomposition.
    fn claim(&self, graph: &Graph) -> Result<Vec<Claim>>;

    /// Builds the kernel of a subgraph, which has only inputs, parameters and claimed nodes. Its
    /// outputs all differ, and none is an input, a parameter or a view. A failure is an error.
    ///
    /// A launch carries [`Request::of_subgraph`], with a buffer for each input and each output, and
    /// no scalars. Some kernels are never launched, so slow work belongs in [`Kernel::compile`].
    ///
    /// # Safety
    /// `parameters` has one of this backend's buffers for each of [`Graph::parameters`], which
    /// starts with its elements in row-major order. Nothing writes them while the kernel is in use,
    /// so it may keep clones of them.
    unsafe fn compile(&self, subgraph: &Graph, parameters: &[&Buffer]) -> Result<Arc<dyn Kernel>>;
}

/// A [`GraphCompiler`]'s answer about one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// It can compile the node as part of a subgraph.
    Claimed,
    /// It cannot, for this reason, which the plan prints.
    Declined(String),
}

impl Request {
    /// What the launches of a subgraph's kernel carry: an [`Op::Subgraph`] with dense operands.
    ///
    /// ```
    /// use tensorport_core::graph::{Graph, Node, Operation};
    /// use tensorport_core::{Op, Request};
    ///
    /// let mut graph = Graph::new();
    /// let x = graph.push(Node::new(Operation::Input("x".into()), []), ["3,f32".parse()?])?[0];
    /// let twice = graph.push(Node::new(Operation::Concat(0), [x, x]), ["6,f32".parse()?])?[0];
    /// graph.set_outputs(vec![twice])?;
    /// let request = Request::of_subgraph(&graph)?;
    /// assert_eq!(request.op, Op::Subgraph { indexed: false });
    /// assert_eq!(request.outputs[0].layout.shape(), [6]);
    /// # Ok::<(), tensorport_core::Error>(())
    /// ```
    pub fn of_subgraph(subgraph: &Graph) -> Result<Self> {
        let dense = |fact: &TensorFact| {
            let layout = Layout::dense(&fact.shape(Bindings::NONE)?)?;
            Ok(Operand::new(fact.dtype(), layout))
        };
        let indexed = (subgraph.nodes().iter())
            .any(|it| matches!(&it.operation, Operation::Compute(op, _) if op.checks_indices()));
        let inputs = subgraph.inputs().map(|(_, fact)| dense(fact));
        let outputs = (subgraph.outputs().iter()).map(|&it| dense(&subgraph.values()[it]));
        Ok(Self::new(
            Op::Subgraph { indexed },
            inputs.collect::<Result<_>>()?,
            outputs.collect::<Result<_>>()?,
        ))
    }
}
