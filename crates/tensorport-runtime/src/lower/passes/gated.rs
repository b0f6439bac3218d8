//! Joins `activation(x · gateᵀ) × (x · upᵀ)` into a gated linear unit. The gate and the up
//! projection are two layers, or two ranges of one layer's columns.

use crate::formula::{PRODUCT, activation_of, program_of_tensors};
use crate::linear_op::LinearOp;
use crate::lower::kernel_graph::{Access, KernelGraph, Node, Scalars};
use crate::{Layout, Result};
use tensorport_core::Op;

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let (uses, producers) = (graph.uses(), graph.producers());
    let mut absorbed = vec![false; graph.nodes.len()];
    for at in 0..graph.nodes.len() {
        let search = Search {
            graph,
            uses: &uses,
            producers: &producers,
        };
        if let Some((unit, parts)) = search.unit(&graph.nodes[at])? {
            parts.into_iter().for_each(|part| absorbed[part] = true);
            graph.nodes[at] = unit;
        }
    }
    graph.remove_nodes(&absorbed);
    Ok(())
}

struct Search<'a> {
    graph: &'a KernelGraph,
    uses: &'a [usize],
    producers: &'a [Option<usize>],
}

/// Some columns of the result of a linear layer with no bias or residual, perhaps activated.
struct Projection {
    /// The positions of the layer's node, and of a separate activation's.
    nodes: (usize, Option<usize>),
    layer: LinearOp,
    /// The rows of the weight that give those columns.
    weight: Access,
}

impl Search<'_> {
    /// The node that replaces `product`, and the positions of the others that it replaces.
    fn unit(&self, product: &Node) -> Result<Option<(Node, Vec<usize>)>> {
        let (Some(Op::Map(program)), [left, right]) = (product.op(), &product.inputs[..]) else {
            return Ok(None);
        };
        let (Some(mut gate), Some(mut up)) = (self.activated(left), self.activated(right)) else {
            return Ok(None);
        };
        if up.layer.activation.is_some() {
            std::mem::swap(&mut gate, &mut up);
        }
        let format = gate.layer.format;
        let [first, second] = [&gate, &up].map(|it| &self.graph.nodes[it.nodes.0]);
        let reads = 1 + usize::from(gate.nodes.0 == up.nodes.0);
        let is_private = |layer: &Node| self.uses[layer.outputs[0].value] == reads;
        let (x, value) = (&first.inputs[0], product.outputs[0].value);
        let is_unit = (up.layer == LinearOp::plain(format) && *x == second.inputs[0])
            && (is_private(first) && is_private(second))
            && *program == program_of_tensors(PRODUCT, 2, self.graph.values[x.value].dtype)?;
        let Some(activation) = gate.layer.activation.filter(|_| is_unit) else {
            return Ok(None);
        };

        let layout = Layout::dense(&[x.layout.shape()[0], up.weight.layout.shape()[0]])?;
        let unit = self.graph.kernel(
            &Op::GatedLinear { format, activation },
            Scalars::new(),
            vec![x.clone(), gate.weight, up.weight],
            Access { value, layout },
        )?;
        let mut parts = vec![gate.nodes.0, up.nodes.0];
        parts.dedup();
        parts.extend(gate.nodes.1);
        let others = parts[1..].iter().map(|&part| &self.graph.nodes[part]);
        let unit = unit.fusing(first, others.chain([product]));
        Ok(unit.map(|unit| (unit, parts)))
    }

    /// The projection that `view` reads, directly or through an activation.
    fn activated(&self, view: &Access) -> Option<Projection> {
        let at = self.producers[view.value]?;
        let node = &self.graph.nodes[at];
        let (Some(Op::Map(program)), [input]) = (node.op(), &node.inputs[..]) else {
            return self.projection(view);
        };
        if self.uses[view.value] > 1 || !view.is_whole(&node.outputs[0]) {
            return None;
        }
        let mut projection = self.projection(input)?;
        projection.nodes.1 = Some(at);
        let earlier = projection.layer.activation.replace(activation_of(program)?);
        earlier.is_none().then_some(projection)
    }

    fn projection(&self, view: &Access) -> Option<Projection> {
        let at = self.producers[view.value]?;
        let node = &self.graph.nodes[at];
        let layer = LinearOp::of(node.op()?).filter(|it| !it.bias && !it.residual)?;
        let result = &node.outputs[0].layout;
        let (m, start) = (result.shape()[0], view.layout.offset());
        let columns = start..start + view.layout.numel() / m;
        let part = result.slice(1, columns.clone(), 1).ok()?;
        let read = view.layout.reshape(part.shape()).ok()??;
        let is_same =
            |axis| part.shape()[axis] == 1 || part.strides()[axis] == read.strides()[axis];
        let weight = Access {
            value: node.inputs[1].value,
            layout: node.inputs[1].layout.slice(0, columns, 1).ok()?,
        };
        (0..2).all(is_same).then_some(Projection {
            nodes: (at, None),
            layer,
            weight,
        })
    }
}
