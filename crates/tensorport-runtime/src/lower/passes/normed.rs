//! Folds an RMS norm into the linear layers that read it, if nothing else does and all take it.

use crate::Result;
use crate::linear_op::is_linear_layer;
use crate::lower::kernel_graph::{KernelGraph, Node, Work};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use tensorport_core::Op;

const RMS_NORM: Op = Op::Norm {
    centered: false,
    weight: true,
    bias: false,
};

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let (uses, producers) = (graph.uses(), graph.producers());
    let mut readers = BTreeMap::<usize, SmallVec<[usize; 3]>>::new();
    for (at, node) in graph.nodes.iter().enumerate() {
        if node.op().is_some_and(is_linear_layer)
            && let Some(norm) = producers[node.inputs[0].value]
            && graph.nodes[norm].op() == Some(&RMS_NORM)
        {
            readers.entry(norm).or_default().push(at);
        }
    }
    let mut absorbed = vec![false; graph.nodes.len()];
    for (at, layers) in readers {
        let norm = &graph.nodes[at];
        if layers.len() < uses[norm.outputs[0].value] {
            continue;
        }
        let joined = layers.iter().map(|&it| join(graph, norm, &graph.nodes[it]));
        if let Some(joined) = joined.collect::<Result<Option<Vec<_>>>>()? {
            absorbed[at] = true;
            for (layer, node) in layers.into_iter().zip(joined) {
                graph.nodes[layer] = node;
            }
        }
    }
    graph.remove_nodes(&absorbed);
    Ok(())
}

fn join(graph: &KernelGraph, norm: &Node, layer: &Node) -> Result<Option<Node>> {
    let (Work::Kernel { scalars, .. }, Some(op)) = (&norm.work, layer.op()) else {
        return Ok(None);
    };
    let (read, weight) = (&layer.inputs[0], &norm.inputs[1]);
    let shape = read.layout.shape();
    if !read.is_whole(&norm.outputs[0]) || shape[1..] != *weight.layout.shape() {
        return Ok(None);
    }
    let Some(layout) = norm.inputs[0].layout.reshape(shape)? else {
        return Ok(None);
    };
    let mut inputs = [&layer.inputs[..], std::slice::from_ref(weight)].concat();
    (inputs[0].value, inputs[0].layout) = (norm.inputs[0].value, layout);
    let op = Op::Normed(Box::new(op.clone()));
    let joined = graph.kernel(&op, scalars.clone(), inputs, layer.outputs[0].clone())?;
    Ok(joined.fusing(layer, [norm]))
}
