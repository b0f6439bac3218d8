//! How a compiled subgraph is launched.

use crate::graph::{Graph, Operation};
use crate::{Bindings, Layout, Op, Operand, Request, Result, TensorFact};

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
