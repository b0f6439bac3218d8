//! Running any one op, as a graph's node may ask.

use crate::support::plain;
use std::collections::BTreeMap;
use std::sync::Arc;
use tensorport_runtime::graph::{Node, Operation};
use tensorport_runtime::plugin::{Backend, Kernel, Launch, Op};
use tensorport_runtime::{Graph, Module, Result, Scalar, Tensor, TensorFact};

pub fn run(op: &Op, inputs: &[Tensor], scalars: &[Scalar], result: TensorFact) -> Result<Tensor> {
    let mut graph = Graph::default();
    for (at, input) in inputs.iter().enumerate() {
        graph.push(
            Node::new(Operation::Input(at.to_string()), []),
            [input.fact()],
        )?;
    }
    let node = Node::new(
        Operation::Compute(op.clone(), scalars.into()),
        Vec::from_iter(0..inputs.len()),
    );
    let outputs = graph.push(node, [result])?.to_vec();
    graph.set_outputs(outputs)?;
    let module = Module::new(graph, &BTreeMap::new(), inputs[0].device())?;
    Ok(module.compile().call(inputs.to_vec())?.remove(0))
}

/// A kernel for any composite on this reference backend, which decomposes it on another device.
pub struct Composite(pub Arc<dyn Backend>);

impl Kernel for Composite {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (request, device, mut inputs) = (launch.request(), plain(), Vec::new());
        for (buffer, input) in launch.inputs().iter().zip(&request.inputs) {
            let (size, layout) = (input.dtype.bytes_for(1), &input.layout);
            let mut all = vec![0; size * layout.span().end];
            // SAFETY: the buffer is this backend's, which zeroes its memory, and it holds the view.
            unsafe { self.0.read(buffer, 0, &mut all)? };
            let bytes = layout.positions().flat_map(|at| &all[at * size..][..size]);
            let bytes = Vec::from_iter(bytes.copied());
            inputs.push(Tensor::from_bytes(
                &bytes,
                layout.shape(),
                input.dtype,
                &device,
            )?);
        }
        let output = &request.outputs[0];
        let fact = TensorFact::new(output.layout.shape().iter().copied(), output.dtype);
        let bytes = run(&request.op, &inputs, launch.scalars(), fact)?.to_bytes()?;
        // SAFETY: the bytes are the elements of the dense output, whose buffer is this launch's.
        unsafe { self.0.write(launch.outputs()[0], &bytes) }
    }
}
