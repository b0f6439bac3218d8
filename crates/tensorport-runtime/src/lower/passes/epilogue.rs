//! Folds a bias, an activation and a residual into the matmul or convolution before them.

use crate::formula::{SUM, activation_of, program_of_tensors};
use crate::linear_op::LinearOp;
use crate::lower::kernel_graph::{Access, KernelGraph, Node, Scalars};
use crate::{Activation, Layout, Result};
use tensorport_core::Op;

pub(super) fn run(graph: &mut KernelGraph) -> Result<()> {
    let (uses, producers) = (graph.uses(), graph.producers());
    let mut absorbed = vec![false; graph.nodes.len()];
    for at in 0..graph.nodes.len() {
        for input in 0..graph.nodes[at].inputs.len() {
            let value = graph.nodes[at].inputs[input].value;
            if let (1, Some(gemm)) = (uses[value], producers[value])
                && let Some(joined) = join(graph, &graph.nodes[gemm], &graph.nodes[at], input)?
            {
                // It takes the later place, by which time a residual has been computed.
                (graph.nodes[at], absorbed[gemm]) = (joined, true);
                break;
            }
        }
    }
    graph.remove_nodes(&absorbed);
    Ok(())
}

/// What an element-wise op does to a GEMM's result.
enum Epilogue {
    /// Adds this view, which has the result's shape.
    Add(Access),
    Activate(Activation),
}

/// The node that does the work of `gemm` and of `map`, whose `input` it gives.
fn join(graph: &KernelGraph, gemm: &Node, map: &Node, input: usize) -> Result<Option<Node>> {
    let result = &gemm.outputs[0];
    let Some(op) = gemm.op().filter(|op| takes_an_epilogue(op, result)) else {
        return Ok(None);
    };
    let Some(epilogue) = epilogue(graph, result, map, input)? else {
        return Ok(None);
    };
    let mut inputs = Vec::with_capacity(gemm.inputs.len() + 1);
    inputs.extend_from_slice(&gemm.inputs);
    let op = match op {
        Op::Conv { .. } => fuse_conv(op, epilogue, &mut inputs),
        _ => fuse_linear(op, epilogue, &mut inputs)?,
    };
    let Some(op) = op else { return Ok(None) };
    let output = Access {
        value: map.outputs[0].value,
        layout: result.layout.clone(),
    };
    Ok(graph
        .kernel(&op, Scalars::new(), inputs, output)?
        .fusing(gemm, [map]))
}

fn takes_an_epilogue(op: &Op, result: &Access) -> bool {
    match op {
        Op::MatMul => result.layout.rank() == 2,
        Op::Linear { residual, .. }
        | Op::QuantizedLinear { residual, .. }
        | Op::DynamicQuantizedLinear { residual, .. } => !residual,
        Op::Conv { activation, .. } => activation.is_none(),
        _ => false,
    }
}

fn epilogue(
    graph: &KernelGraph,
    result: &Access,
    map: &Node,
    input: usize,
) -> Result<Option<Epilogue>> {
    let dtype = graph.values[result.value].dtype;
    let Some(Op::Map(program)) = map.op() else {
        return Ok(None);
    };
    if !dtype.is_float() || !map.inputs[input].is_whole(result) {
        return Ok(None);
    }
    if *program == program_of_tensors(SUM, 2, dtype)? {
        let Access { value, ref layout } = map.inputs[1 - input];
        let layout = layout.reshape(result.layout.shape())?;
        return Ok(layout.map(|layout| Epilogue::Add(Access { value, layout })));
    }
    Ok(activation_of(program).map(Epilogue::Activate))
}

fn fuse_linear(op: &Op, epilogue: Epilogue, inputs: &mut Vec<Access>) -> Result<Option<Op>> {
    if *op == Op::MatMul {
        inputs[1].layout = inputs[1].layout.permute(&[1, 0])?;
    }
    let mut layer = LinearOp::epilogue_of(op);
    match epilogue {
        Epilogue::Activate(_) if layer.activation.is_some() => return Ok(None),
        Epilogue::Activate(new) => layer.activation = Some(new),
        Epilogue::Add(Access { value, mut layout }) => {
            let is_one_row = layout.shape()[0] == 1 || layout.strides()[0] == 0;
            if is_one_row && !layer.bias && layer.activation.is_none() {
                layer.bias = true;
                layout = Layout::new(
                    &layout.shape()[1..],
                    &layout.strides()[1..],
                    layout.offset(),
                )?;
            } else {
                layer.residual = true;
            }
            inputs.push(Access { value, layout });
        }
    }
    Ok(Some(layer.in_place_of(op)))
}

fn fuse_conv(op: &Op, epilogue: Epilogue, inputs: &mut Vec<Access>) -> Option<Op> {
    let Op::Conv {
        windows,
        groups,
        bias,
        residual: had_residual,
        ..
    } = op.clone()
    else {
        return None;
    };
    let (residual, activation) = match epilogue {
        Epilogue::Activate(activation) => (had_residual, Some(activation)),
        Epilogue::Add(_) if had_residual => return None,
        Epilogue::Add(term) => {
            inputs.push(term);
            (true, None)
        }
    };
    Some(Op::Conv {
        windows,
        groups,
        bias,
        residual,
        activation,
    })
}
