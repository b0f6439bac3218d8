//! Traces that compare sizes.

use crate::support::{floats, plain};
use tensorport_runtime::{Compiled, DType, Graph, Module, Result, SymInt, Tensor, compile, guard};

/// Gives `min(a, b)`, of the sizes of its two inputs.
fn shorter() -> Result<Compiled> {
    let function = compile(|x| {
        let (a, b) = (x[0].dim(0)?, x[1].dim(0)?);
        let least = if guard::le(&a, &b)? { a } else { b };
        Ok(vec![Tensor::from_dim(&least, DType::F32, x[0].device())?])
    });
    function.with_input_facts(["a,f32", "b,f32"])
}

#[test]
fn each_side_of_a_guard_is_traced_once() -> Result<()> {
    let (device, function) = (plain(), shorter()?);
    for sizes in [[2, 5], [4, 3], [3, 3], [9, 1], [1, 2], [0, 2], [0, 7]] {
        let inputs = sizes.map(|size| Tensor::ones([size], DType::F32, &device).unwrap());
        assert_eq!(
            floats(&function.call(inputs)?[0]),
            [sizes[0].min(sizes[1]) as f32]
        );
    }
    // The third is for an empty input.
    assert_eq!(function.traces(), 3);
    Ok(())
}

#[test]
fn a_saved_graph_keeps_its_guards() -> Result<()> {
    let device = plain();
    let inputs =
        |sizes: [usize; 2]| sizes.map(|it| Tensor::ones([it], DType::F32, &device).unwrap());
    let module = shorter()?.module(&inputs([2, 5]))?;
    assert!(module.graph().to_string().starts_with("guard b-a >= 0\n"));
    let graph: Graph =
        serde_json::from_str(&serde_json::to_string(module.graph()).unwrap()).unwrap();
    let function = Module::new(graph, module.parameters(), &device)?.compile();
    assert_eq!(floats(&function.call(inputs([3, 3]))?[0]), [3.0]);
    let error = function.call(inputs([4, 3])).unwrap_err().to_string();
    assert!(error.contains("holds only where b-a >= 0"), "{error}");
    Ok(())
}

#[test]
fn a_symbol_that_is_zero_proves_nothing() -> Result<()> {
    let function = compile(|x| {
        let total = SymInt::from(&(&x[0].dim(0)? + &x[1].dim(0)?));
        Ok(vec![Tensor::full(
            [],
            guard::le(2, total)?,
            DType::F32,
            x[0].device(),
        )?])
    });
    let (device, function) = (plain(), function.with_input_facts(["a,f32", "b,f32"])?);
    for (sizes, expected) in [([0, 5], 1.0), ([0, 1], 0.0), ([1, 1], 1.0)] {
        let inputs = sizes.map(|size| Tensor::ones([size], DType::F32, &device).unwrap());
        assert_eq!(floats(&function.call(inputs)?[0]), [expected]);
    }
    Ok(())
}
