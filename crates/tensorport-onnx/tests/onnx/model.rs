//! A model's inputs, outputs, errors and limits, and ops of one's own.

use crate::text::{counting, cpu, file, graph, initializer, load, numbers, scalar};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_onnx::{Error, Model, Options};
use tensorport_runtime::{DType, Device, Result, Tensor, compile};

/// A device whose memory and counters no other test touches.
fn another_cpu() -> Device {
    let cpu = cpu();
    Device::from_backend(
        cpu.name().clone(),
        cpu.info().clone(),
        cpu.backend().clone(),
    )
}

const SUM: &str = "a:f32[batch,3] b:f32[?] -> sum:f32[batch+one,3] a; sum = Add a b";

#[test]
fn ports_are_facts_and_outputs_have_names_and_positions() -> Result<()> {
    let model = load(SUM, &[])?;
    let facts = model.inputs().iter().chain(model.outputs());
    let facts = Vec::from_iter(facts.map(|port| port.fact().map(|it| it.to_string())));
    let expected = [
        Some("batch,3,f32"),
        Some("b_0,f32"),
        Some("batch_one,3,f32"),
        None,
    ];
    assert_eq!(facts, expected.map(|it| it.map(String::from)));

    let outputs = model.run([("b", counting(&[3])), ("a", counting(&[1, 3]))])?;
    assert_eq!(numbers(outputs.get("sum")?), [0.0, 2.0, 4.0]);
    assert_eq!(numbers(outputs.get(1)?), [0.0, 1.0, 2.0]);
    let error = outputs.get("total").unwrap_err().to_string();
    assert!(
        error.ends_with("there is no output \"total\", only `sum`, `a`"),
        "{error}"
    );
    Ok(())
}

#[test]
fn a_wrong_input_is_named_with_what_was_expected_and_what_came() -> Result<()> {
    let model = load(SUM, &[])?;
    let error = |name, value| {
        model
            .run([("b", counting(&[3])), (name, value)])
            .unwrap_err()
    };
    let wrong = [
        (counting(&[2, 4]), "f32[2, 4]"),
        (counting(&[3]), "f32[3]"),
        (counting(&[2, 3]).to_dtype(DType::F64)?, "f64[2, 3]"),
    ];
    for (value, found) in wrong {
        let expected = format!("input `a`: expected f32[batch, 3], found {found}");
        assert_eq!(error("a", value).to_string(), expected);
    }
    assert!(
        error("c", counting(&[1]))
            .to_string()
            .contains("one of the names `a`, `b`")
    );
    assert!(
        error("b", counting(&[1]))
            .to_string()
            .contains("two values")
    );
    let missing = model.run([("b", counting(&[3]))]).unwrap_err();
    assert!(matches!(missing, Error::Input { name, .. } if name == "a"));
    Ok(())
}

#[test]
fn a_node_that_fails_at_a_later_size_is_named_and_harms_nothing() -> Result<()> {
    let model = load(SUM, &[])?;
    let run = |size| model.run([("a", counting(&[2, 3])), ("b", counting(&[size]))]);
    run(3)?;
    assert!(matches!(run(2), Err(Error::Node { node, .. }) if node == "Add node `sum`"));
    assert_eq!(numbers(run(1)?.get(0)?), numbers(&counting(&[6])));
    Ok(())
}

#[test]
fn an_input_with_an_initialiser_may_be_given_or_left_out() -> Result<()> {
    let mut graph = graph("x:f32[2] w:f32[2] -> y; n = Neg w; y = Add x n", &[]);
    graph
        .initializer
        .push(initializer("w", &counting(&[2]).add(5)?));
    let model = Model::from_bytes(file(graph, 21), &cpu())?;
    assert_eq!(
        (model.inputs().len(), model.inputs_with_defaults()[0].name()),
        (1, "w")
    );
    let x = counting(&[2]);
    for _ in 0..2 {
        assert_eq!(numbers(model.run([("x", &x)])?.get(0)?), [-5.0, -5.0]);
        assert_eq!(
            numbers(model.run([("x", &x), ("w", &x)])?.get(0)?),
            [0.0, 0.0]
        );
    }
    Ok(())
}

#[test]
fn threads_share_a_model_while_it_finds_its_breaks() -> Result<()> {
    let model = load(
        "x:f32[n] k:i64[] -> y; r = Range 0 k 1; f = Cast r to=1; y = Add x f",
        &[],
    )?;
    std::thread::scope(|scope| {
        for first in 1..5 {
            let model = &model;
            scope.spawn(move || {
                for n in first..first + 8 {
                    let outputs = model.run([("x", counting(&[n])), ("k", scalar(n as i64))]);
                    let expected = counting(&[n]).mul(2).unwrap();
                    assert_eq!(
                        numbers(outputs.unwrap().get(0).unwrap()),
                        numbers(&expected)
                    );
                }
            });
        }
    });
    Ok(())
}

#[test]
fn a_model_becomes_part_of_a_compiled_function() -> Result<()> {
    let model = load("x:f32[n] -> y; y = Add x x", &[])?;
    let function = compile(move |x| Ok(vec![model.run([("x", &x[0])])?.get(0)?.neg()?]));
    let function = function.with_input_facts(["n,f32"])?;
    assert_eq!(function.plan(&[counting(&[3])])?.kernel_count(), 1);
    assert_eq!(numbers(&function.call([counting(&[2])])?[0]), [0.0, -2.0]);
    assert_eq!(function.traces(), 1);
    Ok(())
}

#[test]
fn a_custom_op_is_traced_and_prepares_its_weights_once() -> Result<()> {
    let preparations = Arc::new(AtomicUsize::new(0));
    let count = preparations.clone();
    let options = Options::new().with_op("mine", "Shift", move |node| {
        let by = node.prepared(&[1], || {
            count.fetch_add(1, Relaxed);
            node.tensor(1)?.mul(node.attribute::<f32>("scale")?)
        })?;
        Ok(vec![node.tensor(0)?.add(by)?])
    });
    let bytes = file(graph("x -> y; y = mine.Shift x [2.0] scale=3.0", &[]), 21);
    let unsupported = Model::from_bytes(&bytes[..], &cpu()).unwrap_err();
    assert!(unsupported.to_string().ends_with("Shift (mine, version 1)"));
    let model = options.from_bytes(bytes, &cpu())?;
    for shape in [&[2][..], &[1, 2], &[2]] {
        assert_eq!(
            numbers(model.run([("x", counting(shape))])?.get(0)?),
            [6.0, 7.0]
        );
    }
    assert_eq!((model.traces(), preparations.load(Relaxed)), (2, 1));
    Ok(())
}

#[test]
fn a_custom_op_may_read_its_input_and_replace_a_built_in_one() -> Result<()> {
    let options = Options::new().with_op("ai.onnx", "Neg", |node| {
        let mut values = node.tensor(0)?.to_vec::<f32>()?;
        values.retain(|&value| value > 2.0);
        Ok(vec![Tensor::from_slice(
            &values,
            [values.len()],
            node.device(),
        )?])
    });
    let text = "x:f32[n] -> y; a = Add x x; b = Neg a; y = Mul b b";
    let model = options.from_bytes(file(graph(text, &[]), 21), &cpu())?;
    assert_eq!(
        numbers(model.run([("x", counting(&[4]))])?.get(0)?),
        [16.0, 36.0]
    );
    assert_eq!(numbers(model.run([("x", counting(&[3]))])?.get(0)?), [16.0]);
    Ok(())
}

#[test]
fn shape_arithmetic_adds_no_node_and_reads_nothing() -> Result<()> {
    let graph = graph(
        "x:f32[batch,seq,8] -> y
         s = Shape x; lead = Slice s [0] [2]; width = Gather s -1
         head = Div width 2; heads = Unsqueeze head [0]; shape = Concat lead [-1] heads axis=0
         f = Cast head to=1; root = Sqrt f; split = Reshape x shape; y = Div split root",
        &[],
    );
    let model = Model::from_bytes(file(graph, 21), &another_cpu())?;
    let (compiled, inputs) = model.segments([("x", counting(&[2, 3, 8]))])?.remove(0);
    let graph = compiled.module(&inputs)?.graph().to_string();
    assert_eq!(graph.lines().count(), 4, "{graph}");
    assert!(graph.contains("batch,seq,2,4,f32 = reshape"), "{graph}");
    assert_eq!(model.device().counters().downloads, 0);
    Ok(())
}

#[test]
fn inputs_come_from_any_device_and_a_small_one_is_read_where_it_is() -> Result<()> {
    let text = "x:f32[n] shape:i64[2] -> y shape; z = Neg x; y = Reshape z shape";
    let model = Model::from_bytes(file(graph(text, &[]), 21), &another_cpu())?;
    let shape = Tensor::from_slice(&[2i64, -1], [2], &cpu())?;
    let outputs = model.run([("x", counting(&[400])), ("shape", shape)])?;
    assert_eq!(model.device().counters().downloads, 0);
    assert_eq!(outputs.get("y")?.shape(), [2, 200]);
    assert!(
        outputs.get("y")?.device() == model.device()
            && outputs.get("shape")?.device() == model.device()
    );
    Ok(())
}

#[test]
fn a_weight_is_dropped_once_it_has_been_folded() -> Result<()> {
    let mut graph = graph("x:f32[n] -> y; a = Neg w; b = Neg a; y = Add x b", &[]);
    graph
        .initializer
        .push(initializer("w", &counting(&[1 << 16])));
    let model = Model::from_bytes(file(graph, 21), &another_cpu())?;
    assert_eq!(model.device().memory().live, 4 << 16);
    Ok(())
}

#[test]
fn a_long_chain_with_many_breaks_runs() -> Result<()> {
    let link = |at: usize| match at % 50 {
        0 => format!("v{} = Reshape v{at} shape", at + 1),
        _ => format!("v{} = Identity v{at}", at + 1),
    };
    let links = Vec::from_iter((0..10_000).map(link)).join(";");
    let model = load(&format!("v0 shape -> v10000; {links}"), &[])?;
    let shape = Tensor::from_slice(&[2i64, 2], [2], &cpu())?;
    assert_eq!(
        model
            .run([("v0", counting(&[4])), ("shape", shape)])?
            .get(0)?
            .shape(),
        [2, 2]
    );
    Ok(())
}

#[test]
fn a_hostile_size_is_an_error() {
    let calls = [
        "ConstantOfShape [4611686018427387904,4611686018427387904]",
        "ConstantOfShape [1000000,1000000,1000]",
        "ConstantOfShape [-1]",
        "Expand x [9223372036854775807,9223372036854775807,1]",
        "Expand x [1000000000,1000000,1]",
        "Range 0 1000000000000000 1",
        "Range -9223372036854775808 9223372036854775807 1",
        "Range 0.0 1e30 1e-30",
        "Range 0.0 NaN 1.0",
        "Range 0 5 0",
        "Tile x [9223372036854775807]",
        "Reshape x [4611686018427387904,4,-1]",
        "Reshape x [-1,-1]",
        "Reshape x [0,0]",
        "Unsqueeze x [9223372036854775807]",
        "Slice x [0] [1] [0] [0]",
        "Split x [9223372036854775807]",
        "Transpose x perm=[0,0]",
    ];
    for call in calls {
        let run = || -> Result<_> {
            let model = load(&format!("x:f32[n] -> y; z = {call}; y = Neg z"), &[])?;
            model.run([("x", counting(&[3]))])?.get(0)?.to_bytes()
        };
        assert!(run().is_err(), "{call}");
    }
}

#[test]
fn a_backward_slice_to_the_largest_number_reaches_the_start() -> Result<()> {
    for end in [i64::MAX, i32::MAX.into(), i64::MIN] {
        let model = load(&format!("x -> y; y = Slice x [-1] [{end}] [0] [-1]"), &[])?;
        let outputs = model.run([("x", counting(&[3]))])?;
        assert_eq!(numbers(outputs.get(0)?), [2.0, 1.0, 0.0]);
    }
    Ok(())
}

#[test]
fn loading_folds_no_more_than_its_limit() -> Result<()> {
    let device = another_cpu();
    let text = "x -> y; wide = ConstantOfShape [300000000]; ones = Exp wide; y = Add x ones";
    let _model = Model::from_bytes(file(graph(text, &[]), 21), &device)?;
    assert!(device.memory().peak < 1 << 20);
    Ok(())
}
