//! Convolutions that take over a batch norm or a scale.

use crate::text::{counting, cpu, file, graph, initializer, numbers};
use tensorport_onnx::Model;
use tensorport_runtime::{Pass, Result};

/// The result of these nodes after `c = Conv x w`, which is [1, 3], and how many kernels they take.
fn run(outputs: &str, nodes: &str) -> Result<(Vec<f64>, usize)> {
    let mut graph = graph(&format!("x -> {outputs}; c = Conv x w; {nodes}"), &[]);
    graph
        .initializer
        .push(initializer("w", &counting(&[2, 2, 1])));
    graph
        .initializer
        .push(initializer("scale", &counting(&[2, 1]).add(2)?));
    let options = tensorport_onnx::Options::new().without(Pass::BatchNorm);
    let model: Model = options.from_bytes(file(graph, 21), &cpu())?;
    let inputs = [("x", counting(&[1, 2, 1]))];
    let (function, arguments) = model.segments(inputs.clone())?.remove(0);
    let kernels = function.plan(&arguments)?.kernel_count();
    Ok((numbers(model.run(inputs)?.get(0)?), kernels))
}

#[test]
fn they_are_folded_as_the_model_loads() -> Result<()> {
    assert_eq!(run("y", "y = Mul scale c")?, (vec![2.0, 9.0], 1));
    let norm = "y = BatchNormalization c [2.0,4.0] [1.0,0.5] [0.0,1.0] [3.0,15.0] epsilon=1.0";
    assert_eq!(run("y", norm)?, (vec![2.0, 2.5], 1));
    Ok(())
}

#[test]
fn another_axis_or_another_reader_keeps_them_apart() -> Result<()> {
    assert_eq!(
        run("y", "y = Mul c [2.0,3.0]")?,
        (vec![2.0, 3.0, 6.0, 9.0], 2)
    );
    assert_eq!(run("c y", "y = Mul c scale")?, (vec![1.0, 3.0], 2));
    Ok(())
}
