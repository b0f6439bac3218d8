//! Subgraphs, sequences and optionals.

use crate::text::{counting, cpu, file, graph, load, numbers, scalar};
use tensorport_onnx::{Model, Value};
use tensorport_runtime::{Result, Tensor};

#[test]
fn a_condition_on_sizes_is_traced_away() -> Result<()> {
    let branches = [graph("-> a; a = Neg x", &[]), graph("-> x", &[])];
    let text = "x:f32[n] -> y; n = Size x; c = Less n 4
                z = If c then_branch=@0 else_branch=@1; y = Add z 1.0";
    let model = load(text, &branches)?;
    for n in [2, 6, 3, 4, 1, 9] {
        let x = counting(&[n]);
        let expected = x.mul(if n < 4 { -1 } else { 1 })?.add(1)?;
        assert_eq!(numbers(model.run([("x", &x)])?.get(0)?), numbers(&expected));
        assert_eq!(model.segments([("x", x)])?.len(), 1);
    }
    assert_eq!(model.traces(), 2);
    Ok(())
}

#[test]
fn each_branch_of_a_merged_decoder_is_traced_once() -> Result<()> {
    let branches = [
        graph("-> a; j = Concat past x axis=0; a = Mul j two", &[]),
        graph("-> b; b = Mul x two", &[]),
    ];
    let text = "x:f32[n] past:f32[p] cached:bool[1] -> y; two = Constant value=2.0
                y = If cached then_branch=@0 else_branch=@1";
    let model = load(text, &branches)?;
    let mut first = 0;
    for (at, (n, p)) in [(3, 0), (1, 3), (1, 4), (5, 0), (2, 5)]
        .into_iter()
        .enumerate()
    {
        let (x, past) = (counting(&[n]), counting(&[p]));
        let expected = Tensor::cat(&[&past, &x], 0)?.mul(2)?;
        let inputs = [
            ("x", x),
            ("past", past),
            ("cached", scalar(p > 0).reshape([1])?),
        ];
        assert_eq!(numbers(model.run(inputs)?.get(0)?), numbers(&expected));
        if at == 1 {
            first = model.traces();
        }
    }
    assert_eq!(model.traces(), first);
    Ok(())
}

#[test]
fn a_loop_s_body_is_traced_once() -> Result<()> {
    let body = "i go sum -> more next seen:f32[2]
                row = Gather x i; next = Add sum row; seen = Neg next
                total = ReduceSum next keepdims=0; more = Less total 20.0";
    let text = "x:f32[n,2] trips:i64[] -> y all; y all = Loop trips true [0.0,0.0] body=@0";
    let model = load(text, &[graph(body, &[])])?;
    let run = |trips: i64| model.run([("x", counting(&[9, 2])), ("trips", scalar(trips))]);
    let outputs = run(2)?;
    assert_eq!(numbers(outputs.get("y")?), [2.0, 4.0]);
    assert_eq!(numbers(outputs.get("all")?), [0.0, -1.0, -2.0, -4.0]);
    assert_eq!(run(9)?.get("all")?.shape(), [4, 2]);
    assert_eq!(run(0)?.get("all")?.shape(), [0, 2]);
    assert_eq!(model.traces(), 1);
    Ok(())
}

#[test]
fn a_loop_builds_a_sequence_with_no_trace_for_each_length() -> Result<()> {
    let body = "i go list -> go longer; f = Cast i to=1; item = Add x f
                longer = SequenceInsert list item";
    let text = "x:f32[1] trips:i64[] -> y n; empty = SequenceEmpty
                list = Loop trips _ empty body=@0
                y = ConcatFromSequence list axis=0; n = SequenceLength list";
    let model = load(text, &[graph(body, &[])])?;
    let outputs = model.run([("x", counting(&[1])), ("trips", scalar(500i64))])?;
    assert_eq!(numbers(outputs.get("y")?), numbers(&counting(&[500])));
    assert_eq!(outputs.get("n")?.item::<i64>()?, 500);
    assert!(model.traces() < 8, "{}", model.traces());
    Ok(())
}

#[test]
fn an_inner_loop_reads_the_outermost_graph() -> Result<()> {
    let inner = graph("j on b -> on c; c = Add b x", &[]);
    let outer = graph("i go a -> go z; z = Loop i _ a body=@0", &[inner]);
    let model = load("x:f32[n] -> y; y = Loop 4 _ x body=@0", &[outer])?;
    assert_eq!(
        numbers(model.run([("x", counting(&[3]))])?.get(0)?),
        [0.0, 7.0, 14.0]
    );
    Ok(())
}

#[test]
fn a_scan_follows_its_axes_and_directions() -> Result<()> {
    let body = [graph("sum item -> next next; next = Add sum item", &[])];
    let text = "x -> last all; last all = Scan [0.0,0.0] x body=@0 num_scan_inputs=1 \
        scan_input_axes=[-1] scan_input_directions=[1] scan_output_axes=[1] scan_output_directions=[1]";
    let outputs = load(text, &body)?.run([("x", counting(&[2, 3]))])?;
    assert_eq!(numbers(outputs.get("last")?), [3.0, 12.0]);
    assert_eq!(
        numbers(outputs.get("all")?),
        [3.0, 3.0, 2.0, 12.0, 9.0, 5.0]
    );

    let text = "x -> last all; last all = Scan [3,2] [0.0,10.0] x body=@0 num_scan_inputs=1";
    let model = Model::from_bytes(file(graph(text, &body), 8), &cpu())?;
    let outputs = model.run([("x", counting(&[2, 3]))])?;
    assert_eq!(numbers(outputs.get("last")?), [3.0, 17.0]);
    assert_eq!(
        numbers(outputs.get("all")?),
        [0.0, 1.0, 3.0, 13.0, 17.0, 0.0]
    );
    Ok(())
}

#[test]
fn a_sequence_inside_a_model_is_no_graph_break() -> Result<()> {
    let text = "x:f32[n,3] -> y; all = SplitToSequence x axis=1 keepdims=0; y = SequenceAt all -1";
    let model = load(text, &[])?;
    assert_eq!(
        numbers(model.run([("x", counting(&[2, 3]))])?.get(0)?),
        [2.0, 5.0]
    );
    assert_eq!(
        numbers(model.run([("x", counting(&[3, 3]))])?.get(0)?),
        [2.0, 5.0, 8.0]
    );
    assert_eq!(model.traces(), 1);
    Ok(())
}

#[test]
fn sequences_and_optionals_go_in_and_out() -> Result<()> {
    let text = "list:seq:f32 extra:opt:f32 -> doubled has extra
                doubled = SequenceMap list body=@0; has = OptionalHasElement extra";
    let model = load(text, &[graph("a -> b; b = Add a a", &[])])?;
    let list = Value::Sequence(vec![counting(&[2]), counting(&[1, 3])]);
    let outputs = model.run([("list", list.clone())])?;
    let Value::Sequence(doubled) = outputs.value("doubled")? else {
        panic!("{outputs:?}");
    };
    assert_eq!(
        Vec::from_iter(doubled.iter().map(numbers)),
        [vec![0.0, 2.0], vec![0.0, 2.0, 4.0]]
    );
    assert!(!outputs.get("has")?.item::<bool>()?);
    assert!(matches!(outputs.value("extra")?, Value::None));
    assert!(outputs.get("doubled").is_err());

    let outputs = model.run([("list", list), ("extra", counting(&[2]).into())])?;
    assert!(outputs.get("has")?.item::<bool>()?);
    assert_eq!(numbers(outputs.get("extra")?), [0.0, 1.0]);
    Ok(())
}

#[test]
fn a_faulty_branch_matters_only_when_it_is_taken() -> Result<()> {
    let branches = [
        graph("-> a; a = Reshape [1,2] [3]", &[]),
        graph("-> c", &[]),
    ];
    let model = load(
        "c:bool[] -> y; y = If c then_branch=@0 else_branch=@1",
        &branches,
    )?;
    assert!(!model.run([("c", scalar(false))])?.get(0)?.item::<bool>()?);
    let error = model.run([("c", scalar(true))]).unwrap_err().to_string();
    assert!(error.starts_with("Reshape node `a`"), "{error}");
    Ok(())
}
